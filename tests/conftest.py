import os
import shutil
import subprocess
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from harness.processes import Server
from narrowcast import Client
from tests.support.wire import Stub

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


def has_gpu():
    smi = shutil.which("nvidia-smi")
    return smi is not None and subprocess.run([smi, "-L"], capture_output=True).returncode == 0


def pytest_runtest_setup(item):
    if item.get_closest_marker("exhaustive") and "NARROWCAST_EXHAUSTIVE" not in os.environ:
        pytest.skip("set NARROWCAST_EXHAUSTIVE=1")
    if item.get_closest_marker("gpu") and not has_gpu():
        if "NARROWCAST_REQUIRE_GPU" in os.environ:
            pytest.fail("no GPU, and one is required")
        pytest.skip("no GPU")


@pytest.fixture(scope="session")
def root():
    return Path(__file__).parent.parent


@pytest.fixture(scope="session")
def build_dir(root):
    return Path(os.environ.get("NARROWCAST_BUILD_DIR", root / "build")).resolve()


@contextmanager
def running(program, *flags, **options):
    """A server that the test leaves running must stop cleanly, and no sanitizer may object."""
    device = "gpu" if "NARROWCAST_REQUIRE_GPU" in os.environ else "auto"
    with Server(program, f"--device={device}", *flags, **options) as server:
        yield server
        if server.child.returncode is None:
            assert server.stop() == 0, server.log()
        assert "Sanitizer" not in server.log()


@pytest.fixture(scope="session")
def transport():
    """tests/e2e/conftest.py runs its tests on both."""
    return "native"


@pytest.fixture
def start_server(build_dir, transport):
    def start(*flags, program="narrowcast-server", **options):
        flags = f"--transport={transport}", *flags
        return stack.enter_context(running(build_dir / "bin" / program, *flags, **options))

    with ExitStack() as stack:
        yield start


@pytest.fixture(scope="session")
def server_on(build_dir):
    """The one shared server of a transport."""
    with ExitStack() as stack:
        program = build_dir / "bin/narrowcast-server"
        yield cache(lambda name: stack.enter_context(running(program, f"--transport={name}")))


@pytest.fixture(scope="module")
def server(server_on, transport):
    return server_on(transport)


@pytest.fixture(scope="module")
def stub(server):
    return Stub(server.address)


@pytest.fixture(scope="module")
def client(server):
    with Client(server.address) as client:
        yield client


@pytest.fixture
def cli(build_dir, tmp_path):
    """Runs the CLI in the test's folder. It must exit with `status`, unless that is None."""

    def run(*arguments, status=0, stdin=b""):
        command = [build_dir / "bin/narrowcast", *map(str, arguments)]
        done = subprocess.run(command, cwd=tmp_path, input=stdin, capture_output=True, timeout=300)
        done.stderr = done.stderr.decode(errors="replace")
        assert status in (None, done.returncode), done.stderr
        return done

    return run


@pytest.fixture(scope="session")
def real_weights():
    """The float32 tensors of all-MiniLM-L6-v2, or of the file that NARROWCAST_WEIGHTS names."""
    from safetensors.numpy import load_file

    from harness.models import EMBEDDER, download

    path = os.getenv("NARROWCAST_WEIGHTS") or download(EMBEDDER) / "model.safetensors"
    return {name: w for name, w in load_file(path).items() if w.dtype == "float32"}
