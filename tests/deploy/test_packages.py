"""What users install, used from outside the checkout."""

import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from tests.conftest import running


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


@pytest.fixture(scope="module")
def released_server(root, build_dir, tmp_path_factory):
    folder = tmp_path_factory.mktemp("a folder with spaces")
    with tarfile.open(run("scripts/package.sh", build_dir, folder, cwd=root)) as tarball:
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


def test_an_outside_cmake_project_links_both_libraries(root, build_dir, released_server, tmp_path):
    run("cmake", "--install", build_dir, "--component=development", f"--prefix={tmp_path}/prefix")
    source = shutil.copytree(root / "tests/deploy/consumer", tmp_path / "source")
    run(
        "cmake",
        "-S",
        source,
        "-B",
        tmp_path / "build",
        "-GNinja",
        f"-DCMAKE_PREFIX_PATH={tmp_path}/prefix;{sys.prefix}",
    )
    run("cmake", "--build", tmp_path / "build")
    assert run(tmp_path / "build/consumer", released_server.address) == "2 127 1 2 127"


@pytest.mark.parametrize("kind", ["wheel", "git"])
def test_the_python_package_installs_with_no_compiler(root, released_server, tmp_path, kind):
    source = tmp_path / "source"
    shutil.copytree(root, source, ignore=shutil.ignore_patterns(".git", ".toolchain", "build*"))
    env = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"} | {
        "CC": "false",
        "CXX": "false",
    }
    pip = sys.executable, "-m", "pip"
    if kind == "wheel":
        run(*pip, "wheel", "--no-deps", f"--wheel-dir={tmp_path}", source, env=env)
        [wanted] = tmp_path.glob("narrowcast-*-py3-none-any.whl")
    else:
        for step in (
            "init",
            "add .",
            "-c user.name=test -c user.email=test@example.com commit -m test",
        ):
            run("git", *step.split(), cwd=source)
        wanted = f"git+file://{source}"
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    python = tmp_path / "venv/bin/python"
    run(*pip, f"--python={python}", "install", "--no-compile", wanted, env=env)
    script = "import sys, narrowcast; print(narrowcast.Client(sys.argv[1]).convert([300], 'int8'))"
    assert run(python, "-c", script, released_server.address, cwd="/", env=env) == "[127]"
    assert list((tmp_path / "venv").glob("**/narrowcast/py.typed"))


def test_configuring_again_changes_no_command_and_so_rebuilds_nothing(root, tmp_path):
    def configure():
        options = "-GNinja", "-DNARROWCAST_CUDA=OFF", f"-DCMAKE_PREFIX_PATH={sys.prefix}"
        run("cmake", "-S", root, "-B", tmp_path, *options)
        return (tmp_path / "compile_commands.json").read_text()

    assert configure() == configure()


def test_every_version_is_the_programs(root, cli):
    version = cli("--version").stdout.split()[1].decode()
    for name in ("pyproject.toml", "kernels/triton/pyproject.toml"):
        assert f'version = "{version}"' in (root / name).read_text()
    assert f"appVersion: {version}" in (root / "deploy/helm/narrowcast/Chart.yaml").read_text()


def test_the_demo_runs(root):
    output = run("scripts/demo.sh", cwd=root)
    assert "0 3 -2 127 0" in output
    assert "0 failed" in output
    assert (
        'narrowcast_requests_total{code="OK",input_dtype="float32",output_dtype="int32"}' in output
    )
