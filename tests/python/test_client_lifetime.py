"""A client that is forked, pickled, interrupted or closed, or whose server freezes."""

import pickle
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

import narrowcast
from harness.processes import wait_until
from narrowcast import AsyncClient, Client, Tls

LARGE = np.ones(20_000_000, np.float32)


def start_script(root, script, *arguments):
    command = [sys.executable, "-W", "ignore", "-c", script, *map(str, arguments)]
    return subprocess.Popen(command, cwd=root / "client/python", stdout=subprocess.PIPE, text=True)


def output_of(child):
    with child:
        try:
            return child.communicate(timeout=120)[0].split("\n")[:-1]
        finally:
            child.kill()


@contextmanager
def frozen(server):
    server.child.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        server.child.send_signal(signal.SIGCONT)


FORKING = """
import os, signal, sys, threading, numpy as np, narrowcast
client = narrowcast.Client(sys.argv[1], shared_memory=sys.argv[2] == "True", timeout=30)
def wrong_results(value):
    sizes = [1000] * 100 + [5_000_000]
    results = (client.convert(np.full(n, value, np.float32), "int8") for n in sizes)
    return sum((result != value).any() for result in results)
def in_child():
    signal.alarm(60)
    try:
        print("child", wrong_results(2), flush=True)
    except narrowcast.Error as error:
        print("child", error, flush=True)
    os._exit(0)
"""


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("used_before", [False, True])
def test_both_sides_of_a_fork_get_their_own_results(root, region_server, shared, used_before):
    script = f"""{FORKING}
if {used_before}:
    wrong_results(3)
if os.fork() == 0:
    in_child()
wrong = wrong_results(1)
os.wait()
print("parent", wrong + wrong_results(4))
"""
    child = start_script(root, script, region_server.address, shared)
    assert output_of(child) == ["child 0", "parent 0"]


def test_shared_memory_that_is_held_across_a_fork_harms_neither_side(root, region_server):
    script = f"""{FORKING}
held, out = client.zeros(10, "float32"), client.zeros(10, "int8")
for value in 1, 2, 3:
    if os.fork() == 0:
        in_child()
    held[:] = value
    print("parent", os.wait()[1], client.convert(held, "int8", out=out).sum(), flush=True)
"""
    lines = output_of(start_script(root, script, region_server.address, True))
    assert lines == [line for total in (10, 20, 30) for line in ("child 0", f"parent 0 {total}")]


def test_a_child_that_was_forked_during_a_call_is_told_why_it_cannot_call(root, region_server):
    """An interceptor forks, so the call is sure to be under way, but not yet inside gRPC."""
    script = f"""{FORKING}
import grpc
class Forking(grpc.UnaryUnaryClientInterceptor):
    def intercept_unary_unary(self, proceed, details, request):
        if os.fork() == 0:
            in_child()
        os.wait()
        return proceed(details, request)
print("parent", *narrowcast.Client(sys.argv[1], interceptors=[Forking()]).convert([7], "int8"))
"""
    child, parent = output_of(start_script(root, script, region_server.address, False))
    assert child.startswith("child this process was forked while its parent had a call in flight")
    assert parent == "parent 7"


def test_a_data_loaders_workers_can_use_a_client_that_has_been_used(root, server):
    script = """
import sys, numpy as np, torch, narrowcast
client = narrowcast.Client(sys.argv[1], timeout=30)
def batch(values):
    return int(client.convert(np.full(4_000_000, values[0], np.float32), "int8").max())
batch([9])
print(*torch.utils.data.DataLoader(range(4), num_workers=2, collate_fn=batch, timeout=60))
"""
    assert output_of(start_script(root, script, server.address)) == ["0 1 2 3"]


def test_a_pickled_client_keeps_its_settings(server):
    with Client([server.address], timeout=0) as client:
        client.info(timeout=30)
        copy = pickle.loads(pickle.dumps(client))
    assert copy.convert([300], "int8", timeout=30).tolist() == [127]
    with pytest.raises(TimeoutError) as caught:
        copy.info()
    again = pickle.loads(pickle.dumps(caught.value))
    assert (type(again), str(again)) == (type(caught.value), str(caught.value))
    secure = AsyncClient(server.address, tls=Tls(), max_attempts=1)
    with pytest.raises(narrowcast.UnavailableError):
        pickle.loads(pickle.dumps(secure)).blocking.info()


@pytest.mark.parametrize("shared", [False, True])
def test_ctrl_c_ends_a_large_call_to_a_frozen_server(root, start_server, tmp_path, shared):
    """A call that waited for the server would outlast the test, since its retries take minutes."""
    script = """
import os, signal, sys, threading, time, numpy as np, narrowcast
client = narrowcast.Client(sys.argv[1], shared_memory=sys.argv[2] == "True", max_attempts=1000)
client.info()
os.kill(int(sys.argv[3]), signal.SIGSTOP)
def interrupt():
    while client._transport._slots._value > 0:  # Until every thread has a piece.
        time.sleep(0.01)
    time.sleep(0.5)
    os.kill(os.getpid(), signal.SIGINT)
threading.Thread(target=interrupt).start()
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    client.convert(np.ones(50_000_000, np.float32), "int8")
except KeyboardInterrupt:
    ours = [thread for thread in threading.enumerate() if "narrowcast" in thread.name]
    left = sum(thread.join(5) or thread.is_alive() for thread in ours)
    print("interrupted, with", left, "threads")
"""
    server = start_server(f"--listen=unix:{tmp_path}/socket", f"--region_dir={tmp_path}")
    try:
        child = start_script(root, script, server.address, shared, server.child.pid)
        assert output_of(child) == ["interrupted, with 0 threads"]
    finally:
        server.child.send_signal(signal.SIGCONT)


@pytest.mark.parametrize("shared", [False, True])
def test_a_timeout_holds_beside_a_stuck_call_and_closing_ends_that_call(
    start_server, tmp_path, shared
):
    server = start_server(f"--listen=unix:{tmp_path}/socket", f"--region_dir={tmp_path}")
    client = Client(server.address, shared_memory=shared, piece_bytes=2**20, max_attempts=1000)
    client.info()
    with frozen(server), ThreadPoolExecutor() as threads, client:
        stuck = threads.submit(client.convert, LARGE, "int8")
        wait_until(lambda: client._transport._slots._value == 0, "it has every slot")
        with pytest.raises(narrowcast.DeadlineExceededError):
            threads.submit(client.convert, LARGE, "int8", timeout=0.2).result(60)
        assert not stuck.done()
    with pytest.raises(narrowcast.Error, match="the client is closed"):
        stuck.result()


def test_opening_shared_memory_on_a_frozen_server_honours_the_timeout(start_server, tmp_path):
    server = start_server(f"--listen=unix:{tmp_path}/socket", f"--region_dir={tmp_path}")
    with Client(server.address) as client:
        client.info()
        with frozen(server), pytest.raises(narrowcast.DeadlineExceededError):
            client._transport.regions.allocate(str(tmp_path), 100, client._call(0.2))
