import tempfile

import pytest

import narrowcast
from tests.conftest import running


@pytest.fixture(scope="module")
def region_server(build_dir):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        flags = f"--listen=unix:{folder}/socket", f"--region_dir={folder}"
        with running(build_dir / "bin/narrowcast-server", *flags) as server:
            yield server


@pytest.fixture(scope="module", params=["in process", "whole", "in pieces", "shared memory"])
def any_way(request, region_server):
    """Something with convert, quantize and dequantize."""
    if request.param == "in process":
        yield narrowcast
        return
    options = {} if request.param == "whole" else {"piece_bytes": 1024}
    shared = request.param == "shared memory"
    with narrowcast.Client(region_server.address, shared_memory=shared, **options) as client:
        yield client
