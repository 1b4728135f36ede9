"""The Python package, installed into fresh environments outside the checkout."""

import os
import re
import shutil
import sys
import zipfile

import numpy as np
import pytest
from safetensors.numpy import save_file

import narrowcast
from tests.conftest import running
from tests.deploy.commands import run

ENV = {"PATH": os.defpath, "CC": "false", "CXX": "false"}


def install(folder, wanted, base=sys.executable, **env):
    run(base, "-m", "venv", "--without-pip", folder / "venv")
    python = folder / "venv/bin/python"
    pip = sys.executable, "-m", "pip", f"--python={python}"
    outside = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}
    run(
        *pip,
        "install",
        "--no-compile",
        wanted,
        env={**outside, "CC": "false", "CXX": "false", **env},
    )
    return python


def git_url(root, folder):
    source = folder / "source"
    shutil.copytree(
        root, source, ignore=shutil.ignore_patterns(".git", ".toolchain", "build*"), symlinks=True
    )
    for step in (
        "init",
        "add .",
        "-c user.name=test -c user.email=test@example.com commit -m test",
    ):
        run("git", *step.split(), cwd=source)
    return f"git+file://{source}"


@pytest.fixture(scope="module", params=["wheel", pytest.param("git", marks=pytest.mark.exhaustive)])
def python(request, root, packages, tmp_path_factory):
    """The system's Python where there is one, since its C++ runtime is older than ours."""
    folder = tmp_path_factory.mktemp("installed")
    wanted = packages.wheel if request.param == "wheel" else git_url(root, folder)
    return install(folder, wanted, shutil.which("python3", path=os.defpath) or sys.executable)


def test_it_converts_quantizes_and_saves_with_no_server(python, tmp_path):
    script = """
import narrowcast
narrowcast.save("q", {"q": narrowcast.quantize([6, -3], "mxfp4")})
print(narrowcast.convert([300], "int8"), narrowcast.dequantize(narrowcast.load("q")["q"]))
"""
    assert run(python, "-c", script, cwd=tmp_path, env=ENV) == "[127] [ 6. -3.]"


def test_its_commands_shrink_a_model_and_serve(python, tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "model/config.json").write_text("{}")
    save_file({"fc.weight": np.ones((256, 256), np.float32)}, tmp_path / "model/model.safetensors")
    cli = python.with_name("narrowcast")
    run(cli, "quantize", "model", "-o", "small", "--scheme=nvfp4", cwd=tmp_path, env=ENV)
    assert (tmp_path / "small/model.safetensors").stat().st_size < 256 * 256
    assert run(cli, "compress", "--help", env=ENV).startswith("usage: narrowcast compress")
    script = "import sys, narrowcast; print(narrowcast.Client(sys.argv[1]).convert([300], 'int8'))"
    with running(python.with_name("narrowcast-server")) as server:
        assert run(python, "-c", script, server.address, cwd="/", env=ENV) == "[127]"


@pytest.mark.parametrize("order", ["ours, torch, grpc", "torch, grpc, ours"])
def test_the_module_loads_before_and_after_torch_and_grpcio(packages, server, tmp_path, order):
    zipfile.ZipFile(packages.wheel).extractall(tmp_path)
    script = f"""
import ctypes, importlib, sys
for name in {order.split(", ")}:
    ctypes.CDLL("narrowcast/_native.abi3.so") if name == "ours" else importlib.import_module(name)
import narrowcast, torch
x = torch.linspace(-9, 9, 3_000_000)
here, there = (way.quantize(x, "fp8") for way in (narrowcast, narrowcast.Client(sys.argv[1])))
print(narrowcast.__file__, torch.equal(here.values.float(), there.values.float()))
try:
    x.view(7)  # Its message goes through the C++ runtime's streams.
except RuntimeError as error:
    print(error)
"""
    lines = run(sys.executable, "-c", script, server.address, cwd=tmp_path, env=ENV).splitlines()
    assert lines[0] == f"{tmp_path}/narrowcast/__init__.py True"
    assert "3000000" in lines[1]


def test_the_wheel_needs_only_glibc_2_28_and_its_module_shares_no_symbol(packages, tmp_path):
    zipfile.ZipFile(packages.wheel).extractall(tmp_path)
    module, libraries = (
        tmp_path / "narrowcast/_native.abi3.so",
        [*tmp_path.glob("narrowcast/_libs/*")],
    )
    binaries = [module, *libraries, *tmp_path.glob("narrowcast_programs/[bl]i[nb]/*")]
    needed = re.findall(r"GLIBC_2\.(\d+)", run("x86_64-conda-linux-gnu-objdump", "-p", *binaries))
    assert max(map(int, needed)) <= 28

    def exported(*files):
        listing = run("x86_64-conda-linux-gnu-nm", "-D", "--defined-only", *files)
        return set(re.findall(r"^\w+ [^A] (\w+)", listing, re.MULTILINE))

    assert exported(module) == {"PyInit__native"}
    assert all(name.startswith("narrowcast_") for name in exported(*libraries))
    assert not re.search("grpc|protobuf|jemalloc", " ".join(path.name for path in libraries))


def test_the_pure_client_installs_with_no_compiler_and_says_what_it_lacks(root, server, tmp_path):
    python = install(tmp_path, git_url(root, tmp_path), NARROWCAST_PURE="1")
    script = """
import sys, narrowcast
print(narrowcast.Client(sys.argv[1]).quantize([6, 3], "mxfp4").values)
try:
    narrowcast.convert([300], "int8")
except narrowcast.Error as error:
    print(error)
"""
    lines = run(python, "-c", script, server.address, cwd="/", env=ENV).splitlines()
    assert lines[0] == "[6 3]"
    assert "needs Narrowcast's native module" in lines[1]
    assert list((tmp_path / "venv").glob("**/narrowcast/py.typed"))
    assert not python.with_name("narrowcast").exists()


def test_the_released_client_works_against_this_server(first_release, server, tmp_path):
    shutil.copytree(first_release / "client/python", tmp_path, dirs_exist_ok=True)
    x = np.random.default_rng(4).standard_normal((3000, 4096), np.float32)
    np.save(tmp_path / "x.npy", x)
    script = """
import sys, numpy as np, narrowcast
assert not hasattr(narrowcast, "convert")
client, x = narrowcast.Client(sys.argv[1]), np.load("x.npy")
np.save("back.npy", client.dequantize(client.quantize(x, "nvfp4")))
print(client.convert([300], "int8"))
"""
    assert run(sys.executable, "-c", script, server.address, cwd=tmp_path, env=ENV) == "[127]"
    wanted = narrowcast.dequantize(narrowcast.quantize(x, "nvfp4"))
    assert np.array_equal(np.load(tmp_path / "back.npy"), wanted)
