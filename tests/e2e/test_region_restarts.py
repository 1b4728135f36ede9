"""Our clients' shared memory, when the server restarts or the client dies."""

import json
import signal
import subprocess

import numpy as np
import pytest

from harness.processes import bench_command, wait_until
from narrowcast import Client

pytestmark = pytest.mark.native


@pytest.fixture
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("r")
    (folder / "files").mkdir()
    return folder / "files"


@pytest.fixture
def start(start_server, folder):
    flags = f"--listen=unix:{folder.parent}/socket", f"--region_dir={folder}", "--device=cpu"
    return lambda: start_server(*flags)


def end(server, how):
    server.child.send_signal(how)
    server.child.wait()


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=lambda how: how.name)
def test_python_shares_its_arrays_and_buffers_with_the_next_server(start, folder, how):
    server = start()
    with Client(server.address, shared_memory=True, max_attempts=60) as client:
        x, y = client.zeros(2**21, "float32"), client.zeros(2**21, "int8")
        for mark in (1, 2, 3):
            x[:] = mark
            if mark > 1:
                end(server, how)
                server = start()
            assert (client.convert(x, "int8", out=y) == mark).all()
            assert client.convert(np.full(3, mark), "int8").tolist() == [mark] * 3
            assert (server.metric("regions"), server.metric("requests_total", code="OK")) == (3, 2)
        del x, y
    wait_until(lambda: not any(folder.iterdir()), "the files are gone")


def test_bench_goes_on_through_a_restart_and_reports_on_sigterm(start, build_dir, folder):
    server = start()
    options = {"size": "64KiB", "concurrency": 4, "calls": 10**12, "attempts": 60}
    command = [*bench_command(build_dir, server.address, **options), "--shared-memory"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as load:
        try:
            wait_until(lambda: server.metric("requests_total", code="OK") > 20, "it has load")
            end(server, signal.SIGKILL)
            fresh = start()
            wait_until(lambda: fresh.metric("requests_total", code="OK") > 20, "it has load again")
            assert fresh.metric("regions") == 1
        finally:
            load.terminate()
        report = json.loads(load.communicate()[0])
    assert (load.returncode, report["failures"]) == (0, 0)
    assert not any(folder.iterdir())


def test_the_server_removes_the_file_of_a_killed_client_and_no_other(start, build_dir, folder):
    server = start()
    (folder / "precious").write_text("data")
    with Client(server.address) as client:
        kept = client.zeros(1, "int8")
        before = set(folder.iterdir())
        command = [*bench_command(build_dir, server.address, duration=60), "--shared-memory"]
        with subprocess.Popen(command) as load:
            wait_until(lambda: server.metric("regions") == 2, "it has shared its file")
            assert len(set(folder.iterdir())) == 3
            load.kill()
        wait_until(lambda: set(folder.iterdir()) == before, "its file is gone")
        del kept
