"""Tensors that lie on a GPU, in this process."""

import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import narrowcast
from narrowcast import SCHEMES, Counts
from narrowcast._kinds import kind_of
from narrowcast._local import run
from narrowcast._wire import DATA_TYPES
from tests.python.samples import X, bits, parts, quantize_cases, reference

pytestmark = pytest.mark.gpu

SLEEP_CYCLES = 200_000_000  # A tenth of a second.
NOT_IN_TORCH = ("float8_e4m3", "float8_e3m4", "float8_e4m3b11fnuz")


def on_gpu(array):
    return kind_of(torch.empty(0, device="cuda")).wrap(np.ascontiguousarray(array))


@settings(max_examples=300)
@given(quantize_cases(), st.booleans())
def test_a_cuda_tensor_gives_the_servers_bits(client, case, transposed):
    x, options = case
    wanted = client.quantize(x, report_error=True, **options)
    tensor = on_gpu(x.T).permute(*reversed(range(x.ndim))) if transposed else on_gpu(x)
    q = narrowcast.quantize(tensor, report_error=True, **options)
    assert (parts(q), q.counts, q.error) == (parts(wanted), wanted.counts, wanted.error)
    assert q.scale.is_cuda
    assert bits(narrowcast.dequantize(q)) == bits(client.dequantize(wanted))


@pytest.mark.parametrize("scheme", SCHEMES)
def test_every_scheme_gives_the_cpus_bits_on_its_tuned_kernel(scheme):
    x = torch.randn(1024, 2048, dtype=torch.bfloat16)
    q, wanted = (narrowcast.quantize(t, scheme) for t in (x.cuda(), x))
    assert (parts(q), q.counts) == (parts(wanted), wanted.counts)
    assert bits(narrowcast.dequantize(q)) == bits(narrowcast.dequantize(wanted))


@pytest.mark.parametrize("dtype", [n for n in DATA_TYPES.names.values() if n not in NOT_IN_TORCH])
def test_every_type_goes_there_and_back(dtype):
    x = torch.from_numpy(X)
    for view in (lambda t: t, lambda t: t[1:, ::3, 1:], lambda t: t[1, 2, 3], lambda t: t[:0]):
        (ours, counts), wanted = (
            narrowcast.convert(view(t), dtype, return_counts=True) for t in (x.cuda(), x)
        )
        assert (bits(ours), counts) == (bits(wanted[0]), wanted[1])
        assert bits(narrowcast.convert(ours, "f32")) == bits(narrowcast.convert(wanted[0], "f32"))


@pytest.mark.parametrize(
    "given_scaling",
    [
        {
            "dtype": "uint4",
            "block_shape": [1, 1, 1],
            "scale": np.abs(X) + 1,
            "zero_point": np.int8(X > 0),
        },
        {"dtype": "e4m3", "scale": np.float16([0.5]), "global_scale": np.float32([3])},
        {"dtype": "int8", "scale": np.float64([0.1])},
        {"scheme": "nvfp4", "global_scale": np.float32([0.25])},
        {"scheme": "nvfp4", "value_range": (-100, 50)},
        {"dtype": "uint8", "rule": "minmax", "block_shape": [1, 1, 1], "value_range": (-9, 5)},
    ],
)
@pytest.mark.parametrize("place", [np.asarray, on_gpu])
def test_given_scales_may_lie_on_either_device(given_scaling, place):
    wanted = narrowcast.quantize(X, **given_scaling)
    moved = {k: place(v) if isinstance(v, np.ndarray) else v for k, v in given_scaling.items()}
    q = narrowcast.quantize(on_gpu(X), **moved)
    assert parts(q) == parts(wanted)
    for twin in (q, replace(wanted, values=q.values)):
        assert bits(narrowcast.dequantize(twin)) == bits(narrowcast.dequantize(wanted))


def test_errors_are_those_of_the_cpu():
    x = torch.zeros(5000, device="cuda")
    narrowcast.convert(x, "int8", overflow="error")
    x[1107] = 500
    with pytest.raises(narrowcast.OutOfRangeError, match="input element 1107 is 500"):
        narrowcast.convert(x, "int8", overflow="error")
    with pytest.raises(ValueError, match="must be positive"):
        narrowcast.quantize(x, "int8", scale=0)
    with pytest.raises(ValueError, match="must be positive"):
        narrowcast.quantize(x, "int8", scale=x[:1], overflow="error")
    with pytest.raises(ValueError, match="not on the input's device"):
        narrowcast.convert(x, "int8", out=np.zeros(5000, np.int8))
    with pytest.raises(ValueError, match="not aligned"):
        narrowcast.quantize(narrowcast.Packed(x.view(torch.uint8)[1:5], "f32", (1,)), "int8")
    out = torch.zeros(5000, 2, device="cuda", dtype=torch.int8)[:, 1]
    assert narrowcast.convert(x, "int8", out=out)[1107] == 127


@pytest.mark.parametrize("bad", [0, -1, torch.nan, torch.inf])
def test_a_scale_on_the_gpu_is_checked_when_it_is_new_or_has_been_written(bad):
    x, scale = torch.ones(4, 32, device="cuda"), torch.ones(1, device="cuda")
    q = narrowcast.quantize(x, "int8", scale=scale)
    calls = (
        lambda: narrowcast.quantize(x, "int8", scale=scale),
        lambda: narrowcast.fake_quantize(x, "nvfp4", global_scale=scale),
        lambda: narrowcast.dequantize(q),
    )
    for call in calls:
        call()
    scale.fill_(bad)
    q.scale.fill_(bad)
    for call in calls:
        with pytest.raises(narrowcast.InvalidArgumentError, match=r"scale .*must be"):
            call()
    with pytest.raises(narrowcast.InvalidArgumentError, match="zero_point element 0 is 300"):
        narrowcast.quantize(x, "int8", scale=x[0, :1], zero_point=(x[0, :1] * 300).int())


def test_a_fault_is_found_without_bringing_the_tensor_to_the_host(monkeypatch):
    x, usual, sizes = torch.zeros(3001, 1001, device="cuda"), run.as_numpy, []
    monkeypatch.setattr(run, "as_numpy", lambda t: sizes.append(t.numel()) or usual(t))
    x[2000, 7] = torch.nan
    assert narrowcast.convert(x, "e4m3", overflow="error").float().isnan().sum() == 1
    x[2500, 0] = x[3000, 1000] = 500
    for dtype, first in (("int8", "2002007 is nan"), ("e4m3", "2502500 is 500")):
        with pytest.raises(narrowcast.OutOfRangeError, match=f"(?i)input element {first}"):
            narrowcast.convert(x, dtype, overflow="error")
    assert max(sizes) <= 2**16


def every_call(x):
    by_hand = narrowcast.quantize(x, dtype="uint8", scale=0.5, zero_point=3)
    computed = [narrowcast.quantize(x, scheme) for scheme in ("int8", "mxfp4", "nvfp4")]
    return [narrowcast.convert(x, "bf16"), *map(narrowcast.dequantize, [by_hand, *computed])]


def test_work_is_queued_on_the_callers_stream_and_is_not_waited_for():
    x = torch.zeros(512, 512, device="cuda")
    with torch.cuda.stream(side := torch.cuda.Stream()):
        every_call(x)  # Loading a kernel, or allocating, may wait for the GPU.
        torch.cuda.synchronize()
        # On any other stream, the calls would run during the sleep and read zeros.
        torch.cuda._sleep(5 * SLEEP_CYCLES)
        x.fill_(6)
        results = every_call(x)
        assert not side.query()
    side.synchronize()
    assert [(result.float() - 6).abs().max().item() < 1e-5 for result in results] == [True] * 5


def test_a_cuda_graph_replays_the_calls_and_their_counts():
    x, graph = torch.zeros(512, 512, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = every_call(x)
        q = narrowcast.quantize(x, "int8", scale=1.0)
    for spread in (1, 100):
        x.normal_(0, spread)
        graph.replay()
        assert list(map(bits, results)) == list(map(bits, every_call(x.cpu())))
        assert q.counts == Counts(overflow=((x.round() > 127) | (x.round() < -128)).sum().item())


def test_a_graph_can_be_captured_with_no_call_before_it(root):
    script = """
import torch, narrowcast
x, graph = torch.full((64, 64), 6.0, device="cuda"), torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    y = narrowcast.dequantize(narrowcast.quantize(x, "mxfp4"))
graph.replay()
assert torch.equal(x, y)
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=root / "client/python")


def test_cupy_gets_its_own_arrays_back_on_its_own_stream():
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x = cupy.zeros(X.shape, "float32")
        source = cupy.asarray(X)
        narrowcast.convert(x.T, "int8", rounding="half-up")
        with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
            torch.cuda._sleep(SLEEP_CYCLES)
        x[...] = source
        result = narrowcast.convert(x.T, "int8", rounding="half-up")
        assert isinstance(result, cupy.ndarray)
        assert np.array_equal(result.get(), reference(X.T))
        assert bits(narrowcast.convert(x, "bf16")) == bits(narrowcast.convert(X, "bf16"))
        rows = X.reshape(-1, 60)
        q, wanted = (
            narrowcast.quantize(t, "nvfp4", importance=rows[-1]) for t in (cupy.asarray(rows), rows)
        )
        assert parts(q) == parts(wanted)
        for scheme in SCHEMES:
            q, wanted = (narrowcast.quantize(t, scheme) for t in (x, X))
            assert (parts(q), q.counts) == (parts(wanted), wanted.counts)
            assert np.array_equal(narrowcast.dequantize(q).get(), narrowcast.dequantize(wanted))


@pytest.mark.parametrize("platform", ["cpu", "gpu"])
def test_jax_gets_its_own_arrays_back_on_the_same_device(platform):
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    device = jax.devices(platform)[0]
    x = jax.device_put(X, device) * 1
    for dtype in ("int8", "bfloat16", "float8_e4m3fn"):
        result = narrowcast.convert(x, dtype)
        assert isinstance(result, jax.Array)
        assert (result.device, bits(result)) == (device, bits(narrowcast.convert(X, dtype)))
    for scheme in SCHEMES:
        q, wanted = (narrowcast.quantize(t, scheme) for t in (x, X))
        assert (parts(q), q.counts) == (parts(wanted), wanted.counts)
        assert np.array_equal(narrowcast.dequantize(q), narrowcast.dequantize(wanted))
    nibbles = jax.device_put(narrowcast.convert(X, "e2m1"), device)
    assert np.array_equal(narrowcast.convert(nibbles, "f32"), np.float32(nibbles))
    with pytest.raises(ValueError, match="cannot hold float64"):
        narrowcast.convert(x, "float64")
    with pytest.raises(ValueError, match="read-only"):
        narrowcast.convert(x, "float32", out=x + 1)
