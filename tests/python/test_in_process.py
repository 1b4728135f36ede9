"""What is particular to calls in this process, on the CPU."""

import os
import signal
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import array_api_strict
import ml_dtypes
import numpy as np
import pandas
import pytest
import torch

import narrowcast
from narrowcast import SCHEMES
from narrowcast._engine import engine
from tests.python.samples import X, parts, reference

LARGE = np.random.default_rng(3).standard_normal((2051, 3001), np.float32)


def run_script(root, script, **env):
    done = subprocess.run(
        [sys.executable, "-c", script],
        cwd=root / "client/python",
        env={**os.environ, **env},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.mark.parametrize("name", ["bfloat16", "float8_e5m2", "float4_e2m1fn", "float6_e2m3fn"])
def test_a_large_cast_agrees_with_ml_dtypes(name):
    wanted = LARGE.astype(getattr(ml_dtypes, name))
    assert narrowcast.convert(LARGE, name).tobytes() == wanted.tobytes()
    assert np.array_equal(narrowcast.convert(wanted, "float32"), wanted.astype(np.float32))


@pytest.mark.parametrize("scheme", SCHEMES)
def test_threads_give_the_servers_bits(client, monkeypatch, scheme):
    wanted = client.quantize(LARGE, scheme)
    for threads in ("1", "5"):
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        assert parts(narrowcast.quantize(LARGE, scheme)) == parts(wanted)


def test_a_contiguous_array_is_not_copied():
    out = np.empty(LARGE.shape, np.int8)
    tracemalloc.start()
    for x in (LARGE, array_api_strict.asarray(LARGE)):
        narrowcast.convert(x, "int8", out=out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < out.nbytes / 10


def test_another_thread_runs_during_a_call():
    """It can see the output half written only if the call has let go of the GIL."""
    x, out, done = np.ones(30_000_000), np.zeros(30_000_000, np.int16), threading.Event()

    def watch():
        while not done.is_set():
            if out[:: out.size - 1].tobytes() == b"\1\0\0\0":
                return True
        return False

    with ThreadPoolExecutor() as threads:
        seen = threads.submit(watch)
        narrowcast.convert(x, "int16", rounding="half-odd", out=out)
        done.set()
    assert seen.result()


def test_an_array_api_library_gets_its_own_arrays_back():
    x = array_api_strict.asarray(X)
    result = narrowcast.convert(x, "int8", rounding="half-up")
    assert type(result) is type(x)
    assert np.array_equal(np.from_dlpack(result), reference(X))
    q = narrowcast.quantize(x, "int8-channel")
    assert type(q.scale) is type(narrowcast.dequantize(q)) is type(x)
    with pytest.raises(narrowcast.InvalidArgumentError, match="cannot hold bfloat16"):
        narrowcast.convert(x, "bfloat16")


def test_an_object_with_only_dlpack_is_read():
    class Bare:
        def __dlpack__(self, **options):
            return X.__dlpack__(**options)

        def __dlpack_device__(self):
            return X.__dlpack_device__()

    assert np.array_equal(narrowcast.convert(Bare(), "int8", rounding="half-up"), reference(X))


def test_autograd_notices_that_out_was_written():
    weight, factor = torch.ones(3, requires_grad=True), torch.ones(3)
    loss = (weight * factor).sum()
    narrowcast.convert(torch.zeros(3).half(), "float32", out=factor)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_it_works_after_a_fork(root):
    script = """
import multiprocessing, numpy as np, narrowcast
def total(n):
    return int(narrowcast.convert(np.full(5_000_000, n, np.float32), "int8").sum())
total(1)
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(pool.map(total, [1, 2]))
"""
    assert run_script(root, script, OMP_NUM_THREADS="4") == "[5000000, 10000000]"


def test_it_starts_neither_cuda_nor_any_thread_nor_torch(root):
    script = """
import os, sys, narrowcast
narrowcast.quantize([1.0], "int8")
print("libcuda.so" in open("/proc/self/maps").read(), end=" ")
print(len(os.listdir("/proc/self/task")), "torch" in sys.modules)
"""
    assert run_script(root, script, OPENBLAS_NUM_THREADS="1") == "False 1 False"


def test_pandas_nullable_columns_are_numbers():
    frame = pandas.DataFrame({"a": [1, 2], "b": [0.5, None]}).convert_dtypes()
    np.testing.assert_array_equal(narrowcast.convert(frame, "float16"), [[1, 0.5], [2, np.nan]])
    assert narrowcast.convert(frame["a"] * 2**60 + 1, "int64").tolist() == [2**60 + 1, 2**61 + 1]
    with pytest.raises(narrowcast.InvalidArgumentError, match="call fillna"):
        narrowcast.convert(pandas.Series([1, None], dtype="Int64"), "int8")


@pytest.mark.parametrize("threads", ["1", "2"])
@pytest.mark.parametrize("work", ["a cast", "a factor"])
def test_a_signal_stops_a_long_call_before_its_end(monkeypatch, threads, work):
    monkeypatch.setenv("OMP_NUM_THREADS", threads)
    out = np.zeros(2**28, np.int8)  # Of a pair that has no SIMD code.
    calls = {
        "a cast": lambda: narrowcast.convert(np.ones(2**28, np.uint8), "int8", out=out),
        "a factor": lambda: narrowcast.quantize(
            np.ones((1, 8192)), "nvfp4", importance=np.eye(8192, dtype=np.float32), out=q
        ),
    }
    q = narrowcast.quantize(np.zeros((1, 8192)), "nvfp4")
    usual = engine.convert_on_cpu

    def after_a_signal(*arguments):
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)
        return usual(*arguments)

    monkeypatch.setattr(engine, "convert_on_cpu", after_a_signal)
    before = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            calls[work]()
    finally:
        signal.signal(signal.SIGVTALRM, before)
    assert (out[-1], q.values.astype(np.float32).max()) == (0, 0)


def test_running_out_of_memory_on_any_thread_is_an_exception(root):
    script = """
import resource, numpy as np, narrowcast, psutil
x, moments = np.ones((4096, 2048), np.float32), np.eye(2048, dtype=np.float32)
narrowcast.convert(x[0], "int8")
outcomes = set()
for spare in range(0, 96 << 20, 1 << 20):
    limit = psutil.Process().memory_info().vms + spare
    resource.setrlimit(resource.RLIMIT_AS, (limit, resource.RLIM_INFINITY))
    try:
        narrowcast.quantize(x[:256], "nvfp4", importance=moments)
        outcomes.add("done")
        break
    except MemoryError:
        outcomes.add("refused")
    finally:
        resource.setrlimit(resource.RLIMIT_AS, (resource.RLIM_INFINITY,) * 2)
assert outcomes == {"done", "refused"}, outcomes
"""
    environment = os.environ | {"OMP_NUM_THREADS": "8"}
    subprocess.run(
        [sys.executable, "-c", script], check=True, cwd=root / "client/python", env=environment
    )
