"""Scales at the top of the input type's range, and the shapes that given ones may have."""

import ml_dtypes
import numpy as np
import pytest
import torch

import narrowcast
from narrowcast._kinds import kind_of
from tests.python.samples import WIDE_FLOATS, near_the_top, parts

INTEGERS = ["int2", "int4", "int8", "int16"]
FLOATS = ["float4_e2m1fn", "float6_e2m3fn", "float6_e3m2fn", "float8_e4m3fn", "float8_e5m2"]
TARGETS = {
    "absmax": INTEGERS + FLOATS,
    "full-range": INTEGERS,
    "minmax": [*INTEGERS, "uint4", "uint8"],
    "mx-floor": FLOATS,
    "mx-rceil": FLOATS,
    "mx-even": FLOATS,
    "nvfp4": FLOATS[:1],
}


def ways_to_quantize(rule, source):
    moments = (0.9 ** np.abs(np.arange(64) - np.arange(64)[:, None])).astype(np.float32)
    for dtype in TARGETS[rule]:
        ways = [{}, {"rounding": "away-from-zero"}, {"rounding": "stochastic", "seed": 1}]
        if (dtype == FLOATS[0] and rule != "absmax") or (dtype not in FLOATS and dtype != "int16"):
            ways += [{"search": True}, {"importance": moments[None]}]
        scales = [{"scale_dtype": each} for each in ("float32", "bfloat16", "float16")]
        if rule == "nvfp4":
            scales = [{}, {"global_scale": float(ml_dtypes.finfo(source).max) / 655}]
        for scale in [{}] if rule.startswith("mx") else scales:
            for way in ways:
                yield {"dtype": dtype, "rule": rule, "block_shape": (1, 32)} | scale | way


@pytest.mark.parametrize("source", WIDE_FLOATS)
@pytest.mark.parametrize("rule", TARGETS)
def test_finite_inputs_dequantize_to_finite_values(rule, source):
    x = near_the_top(source, (100, 64), np.random.default_rng(0)).astype(source)
    for options in ways_to_quantize(rule, source):
        q = narrowcast.quantize(x, report_error=True, **options)
        assert np.isfinite(narrowcast.dequantize(q).astype(np.float32)).all(), options
        errors = narrowcast.dequantize(q, "float32").astype(np.float64) - x.astype(np.float64)
        assert q.error.max_abs_error == pytest.approx(np.abs(errors).max()), options


@pytest.mark.gpu
@pytest.mark.parametrize("source", WIDE_FLOATS)
@pytest.mark.parametrize("rule", TARGETS)
def test_the_gpu_lowers_the_same_scales(rule, source):
    x = near_the_top(source, (100, 64), np.random.default_rng(0)).astype(source)
    on_gpu = kind_of(torch.empty(0, device="cuda")).wrap(x)
    for options in ways_to_quantize(rule, source):
        q, wanted = (narrowcast.quantize(t, report_error=True, **options) for t in (on_gpu, x))
        assert (parts(q), q.counts, q.error) == (parts(wanted), wanted.counts, wanted.error), (
            options
        )


@pytest.mark.parametrize(
    ("options", "restored"),
    [
        ({"scheme": "int4-group32"}, [65504, -65504]),
        ({"scheme": "int4-group32", "search": True}, [65504, -65504]),
        ({"scheme": "int4-group32", "scale_dtype": "float16"}, [65472, -65472]),  # 7 x 9352
        ({"scheme": "int4-group32", "rule": "full-range"}, [57344, -65504]),
        ({"scheme": "mxfp4", "rule": "mx-even"}, [49152, -49152]),
        ({"scheme": "mxfp4", "search": True}, [49152, -49152]),
    ],
)
def test_a_scale_is_lowered_no_further_than_it_must_be(any_way, options, restored):
    q = any_way.quantize(np.float16([[65504, -65504] * 16]), **options)
    assert any_way.dequantize(q).tolist() == [restored * 16]


@pytest.mark.parametrize(
    ("shape", "given", "fits"),
    [
        ((4, 4), (4, 1), True),
        ((4, 4), (4,), True),
        ((4, 4), (4, 1, 1), True),
        ((4, 4), (1, 4), False),
        ((4, 4), (1, 1, 4), False),
        ((4, 4), (2, 2), False),
        ((4, 4, 4), (4, 1), True),
        ((4, 4, 4), (1, 4), False),
        ((4, 4, 4), (1, 4, 1), False),
    ],
)
def test_what_is_given_for_each_row_cannot_have_the_shape_of_columns(any_way, shape, given, fits):
    x, each = np.full(shape, 24, np.float32), np.float32([1, 2, 3, 4]).reshape(given)

    def quantize(**options):
        return any_way.quantize(x, "int8-channel", **options)

    if fits:
        assert quantize(scale=each).values.reshape(4, -1)[:, 0].tolist() == [24, 12, 8, 6]
        return
    for options in (
        {"scale": each},
        {"scale": np.ones(4), "zero_point": each.astype(np.int8)},
        {"value_range": (-each, each)},
    ):
        with pytest.raises(narrowcast.InvalidArgumentError, match=r"but needs \[4, 1"):
            quantize(**options)


def test_an_empty_tensor_cannot_ask_for_endless_scales():
    with pytest.raises(narrowcast.InvalidArgumentError, match="the most for an empty tensor"):
        narrowcast.quantize(np.ones((2**25, 0), np.float32), "int8-channel")
