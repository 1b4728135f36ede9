"""Calls on many tensors give the bits of separate calls."""

import io
import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch

import narrowcast
from narrowcast import SCHEMES
from tests.python.samples import DEVICES, bits, parts

SEEDED = {"rounding": "stochastic", "seed": 7}


def mixed_tensors(device):
    """Some alike and some not, in no order."""
    torch.manual_seed(0)
    shapes = [(130, 256), (3, 33), (130, 256), (5, 4096), (3, 33), (5, 4096), (0, 32), (), ()] * 2
    tensors = [
        torch.randn(shape).mul(i + 1).bfloat16().to(device) for i, shape in enumerate(shapes)
    ]
    tensors[2][7, 9] = torch.nan
    unaligned = torch.randn(1 + 130 * 256).bfloat16().to(device)[1:].view(130, 256)
    others = [tensors[0].T, tensors[0].float(), tensors[9].float(), tensors[0].cpu()]
    return [
        *tensors,
        *others,
        unaligned,
        tensors[0].double(),
        tensors[9].double(),
        np.ones((2, 32)),
    ]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("options", [{}, SEEDED])
@pytest.mark.parametrize("scheme", SCHEMES)
def test_they_quantize_and_dequantize_as_separate_calls_do(scheme, options, device):
    tensors = mixed_tensors(device)
    results = narrowcast.quantize_many(iter(tensors), scheme, **options)
    wanted = [narrowcast.quantize(x, scheme, **options) for x in mixed_tensors("cpu")]

    def described(q):
        return parts(q), q.counts, q.block_shape, q.source_dtype, q.seed

    assert list(map(described, results)) == list(map(described, wanted))
    for dtype in (None, "float16"):
        restored = narrowcast.dequantize_many(results, dtype)
        assert list(map(bits, restored)) == [bits(narrowcast.dequantize(q, dtype)) for q in wanted]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("options", [{}, SEEDED, {"rounding": "floor"}])
@pytest.mark.parametrize("dtype", ["float16", "float8_e4m3fn", "int4", "float6_e2m3fn", "int64"])
def test_they_convert_as_separate_calls_do(dtype, options, device):
    results = narrowcast.convert_many(mixed_tensors(device), dtype, **options)
    wanted = [narrowcast.convert(x, dtype, **options) for x in mixed_tensors("cpu")]
    assert list(map(bits, results)) == list(map(bits, wanted))


@pytest.mark.parametrize("device", DEVICES)
def test_options_that_cannot_be_shared_work_too(device):
    tensors = [torch.ones(8, 32, device=device) * 1.3] * 3
    drawn = narrowcast.convert_many(tensors, "int8", rounding="stochastic")
    assert len(set(map(bits, drawn))) == 3
    for options in ({"search": True}, {"global_scale": 0.5}, {"report_error": True}):
        q = narrowcast.quantize_many(tensors, "nvfp4", **options)[-1]
        wanted = narrowcast.quantize(tensors[0], "nvfp4", **options)
        assert (parts(q), q.error) == (parts(wanted), wanted.error)
    with pytest.raises(narrowcast.OutOfRangeError):
        narrowcast.convert_many([100 * x for x in tensors], "int8", overflow="error")
    results = narrowcast.quantize_many(tensors, "int8")
    with pytest.raises(narrowcast.InvalidArgumentError, match="must be positive"):
        narrowcast.dequantize_many([*results, replace(results[0], scale=-results[0].scale)])
    assert narrowcast.quantize_many([], "nvfp4") == narrowcast.convert_many([], "int8") == []
    with pytest.raises(narrowcast.InvalidArgumentError, match="list of tensors, not a dict"):
        narrowcast.quantize_many({"a": tensors[0]}, "nvfp4")


@pytest.mark.gpu
def test_alike_tensors_share_their_launches_and_a_graph_can_hold_them():
    tensors = list(torch.randn(1100, 16, 64, device="cuda"))

    def calls():
        results = narrowcast.quantize_many(tensors, "nvfp4")
        return narrowcast.dequantize_many(results), narrowcast.convert_many(tensors, "bf16")

    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        calls()
        torch.cuda.synchronize()
    assert 9 <= sum(event.device_type.name == "CUDA" for event in profile.events()) < 60
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        restored, narrowed = calls()
    tensors[-1].normal_()
    graph.replay()
    for i in (0, 511, 512, 1099):
        assert bits(restored[i]) == bits(narrowcast.fake_quantize(tensors[i].cpu(), "nvfp4"))
        assert torch.equal(narrowed[i], tensors[i].bfloat16())


@pytest.mark.parametrize("device", DEVICES)
def test_a_stored_result_holds_nothing_of_the_others(device):
    results = narrowcast.quantize_many(torch.randn(64, 64, 256, device=device), "nvfp4")
    torch.save(results[3], file := io.BytesIO())
    assert file.tell() < 2 * results[3].nbytes
    assert list(map(parts, pickle.loads(pickle.dumps(results)))) == list(map(parts, results))
