"""What users install, used from outside the checkout."""

import os
import shutil
import sys
import tarfile
from pathlib import Path

import pytest

import narrowcast
from tests.conftest import running
from tests.deploy.commands import run


@pytest.fixture(scope="module")
def released_server(root, packages, tmp_path_factory):
    folder = tmp_path_factory.mktemp("a folder with spaces")
    with tarfile.open(packages.tarball) as tarball:
        tarball.extractall(folder, filter="data")
    [program] = folder.glob("*/bin/narrowcast-server")
    assert str(root) not in run("ldd", program)
    with running(program) as server:
        assert (
            run(
                program.with_name("narrowcast"),
                "convert",
                300,
                "--to=int8",
                f"--server={server.address}",
            )
            == "127"
        )
        yield server


def test_the_tarball_has_the_licences_of_its_libraries(released_server):
    licences = Path(released_server.child.args[0]).parents[1] / "licences"
    assert "libgrpc 1.83.1: Apache-2.0" in (licences / "PACKAGES").read_text()
    assert "Apache License" in (licences / "libgrpc/LICENSE").read_text()


@pytest.fixture(scope="module")
def installed(build_dir, tmp_path_factory):
    prefix = tmp_path_factory.mktemp("prefix")
    run("cmake", "--install", build_dir, "--component=development", f"--prefix={prefix}")
    return prefix


def build_outside(project, prefix, folder, *options, cmake="cmake"):
    source = shutil.copytree(project, folder / "source")
    paths = f"-DCMAKE_PREFIX_PATH={prefix};{sys.prefix}"
    run(cmake, "-S", source, "-B", folder / "build", "-GNinja", paths, *options)
    run(cmake, "--build", folder / "build")
    return folder / "build/consumer"


def test_an_outside_cmake_project_links_both_libraries(root, installed, released_server, tmp_path):
    program = build_outside(root / "tests/deploy/consumer", installed, tmp_path)
    assert run(program, released_server.address) == "2 127 1 2 127"


@pytest.mark.parametrize(
    ("library", "components", "missing"),
    [
        ("cpu", "", "gRPC Protobuf CUDAToolkit"),
        ("engine", "engine", "gRPC Protobuf"),
        ("client", "client", "CUDAToolkit"),
    ],
)
def test_a_library_needs_only_its_own_dependencies(
    root, installed, tmp_path, library, components, missing
):
    program = build_outside(
        root / "tests/deploy/layered_consumer",
        installed,
        tmp_path,
        f"-DLIBRARY={library}",
        f"-DCOMPONENTS={components}",
        *(f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in missing.split()),
        # The system's, where there is one, is nearer the oldest release that we support.
        cmake=shutil.which("cmake", path=os.defpath) or "cmake",
    )
    assert run(program) == "127"
    assert ("grpc" in run("ldd", program)) == (library == "client")


def test_the_engine_configures_with_neither_grpc_nor_cuda(root, tmp_path):
    missing = (f"-DCMAKE_DISABLE_FIND_PACKAGE_{n}=ON" for n in ("gRPC", "Protobuf", "CUDAToolkit"))
    options = "-DNARROWCAST_GRPC=OFF", "-DNARROWCAST_CUDA=OFF", f"-DCMAKE_PREFIX_PATH={sys.prefix}"
    run("cmake", "-S", root, "-B", tmp_path, "-GNinja", *options, *missing)
    assert "libnarrowcast_engine.a" in run("ninja", "-C", tmp_path, "-n")


def test_configuring_again_changes_no_command_and_so_rebuilds_nothing(root, tmp_path):
    def configure():
        options = "-GNinja", "-DNARROWCAST_CUDA=OFF", f"-DCMAKE_PREFIX_PATH={sys.prefix}"
        run("cmake", "-S", root, "-B", tmp_path, *options)
        return (tmp_path / "compile_commands.json").read_text()

    assert configure() == configure()


def test_every_version_is_the_programs(root, cli):
    version = cli("--version").stdout.split()[1].decode()
    assert narrowcast.__version__ == version
    assert f'version = "{version}"' in (root / "kernels/triton/pyproject.toml").read_text()
    assert f"appVersion: {version}" in (root / "deploy/helm/narrowcast/Chart.yaml").read_text()


def test_the_demo_runs(root):
    output = run("scripts/demo.sh", cwd=root)
    assert "0 3 -2 127 0" in output
    assert "0 failed" in output
    assert (
        'narrowcast_requests_total{code="OK",input_dtype="float32",output_dtype="int32"}' in output
    )
