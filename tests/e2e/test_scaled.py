"""Quantizing through the running server, against torchao and plain NumPy."""

import ml_dtypes
import numpy as np
import pytest
import torch
from torchao.prototype.mx_formats.config import ScaleCalculationMode
from torchao.prototype.mx_formats.mx_tensor import to_mx
from torchao.prototype.mx_formats.nvfp4_tensor import nvfp4_quantize, per_tensor_amax_to_scale

from narrowcast import SCHEMES, Packed, Quantized, pack

E4M3, E2M1 = ml_dtypes.float8_e4m3fn, ml_dtypes.float4_e2m1fn


@pytest.fixture(scope="module", params=["random", "real"])
def matrix(request):
    if request.param == "real":
        weights = request.getfixturevalue("real_weights")
        return np.concatenate(
            [
                w.reshape(-1, 384)
                for name, w in sorted(weights.items())
                if "layer.0" in name and w.ndim == 2
            ]
        )
    random = np.random.default_rng(1)
    return (random.standard_normal((2048, 512)) * 2.0 ** random.integers(-8, 8, (2048, 1))).astype(
        np.float32
    )


def bytes_of(x):
    return (x.data if isinstance(x, Packed) else x).view(torch.uint8).flatten().numpy()


@pytest.mark.parametrize("source", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("rule", ["floor", "rceil", "even"])
@pytest.mark.parametrize(
    ("scheme", "element"),
    [("mxfp8", torch.float8_e4m3fn), ("mxfp4", torch.float4_e2m1fn_x2)],
    ids=["mxfp8", "mxfp4"],
)
def test_mx_matches_torchao_byte_for_byte(client, matrix, scheme, element, rule, source):
    x = torch.from_numpy(matrix).to(source)
    scale, values = to_mx(x, element, 32, ScaleCalculationMode[rule.upper()])
    q = client.quantize(x, scheme, rule=f"mx-{rule}")
    np.testing.assert_array_equal(bytes_of(q.scale), bytes_of(scale))
    np.testing.assert_array_equal(bytes_of(q.values), bytes_of(values))


def test_nvfp4_matches_numpy(client, matrix):
    blocks = matrix.reshape(len(matrix), -1, 16)
    d = np.abs(matrix).max() / np.float32(2688)
    s = (np.abs(blocks).max(-1) / (np.float32(6) * d)).clip(2**-9, 448).astype(E4M3)
    values = (blocks / (s.astype(np.float32) * d)[..., None]).astype(E2M1)
    q = client.quantize(matrix, "nvfp4")
    assert q.global_scale == d
    assert q.scale.tobytes() == s.tobytes()
    assert q.values.tobytes() == values.tobytes()
    back = values.astype(np.float32) * (s.astype(np.float32) * d)[..., None]
    assert client.dequantize(q).tobytes() == back.tobytes()


@pytest.mark.parametrize("source", [torch.float32, torch.bfloat16], ids=str)
def test_nvfp4_differs_from_torchao_only_as_documented(client, matrix, source):
    x = torch.from_numpy(matrix).to(source)
    scale, values = nvfp4_quantize(x, 16, per_tensor_amax_to_scale(x.abs().max()))
    q = client.quantize(x, "nvfp4")
    ours, theirs = bytes_of(q.scale).astype(int), bytes_of(scale).astype(int)
    subnormal = ours < 8  # torchao stops at 2^-6, whose code this is.
    assert (theirs[subnormal] == 8).all()
    assert np.abs(ours - theirs)[~subnormal].max() <= 1
    moved = (ours != theirs) & ~subnormal
    unlike = (bytes_of(q.values) != bytes_of(values)).reshape(-1, 8)[ours == theirs]
    print(f"scales: {subnormal.mean():.3%} clamped, {moved.mean():.3%} one step off")
    print(f"bytes that differ under equal scales: {unlike.mean():.3%}")
    assert moved.mean() < 0.01
    assert unlike.mean() < 0.01


def test_the_quotient_is_a_division_and_reaches_the_lowest_integer(client):
    assert client.quantize(np.float32(-128), dtype="int8", scale=1).values == -128
    assert client.quantize(np.float32(45.5), dtype="int8", scale=7).values == 6


@pytest.mark.parametrize("scheme", SCHEMES)
def test_blocks_of_zeros_give_no_nan(client, scheme):
    x = np.zeros((256, 256), np.float32)
    x[3, 5] = 1
    q = client.quantize(x, scheme)
    assert (q.scale.astype(np.float32) > 0).all()
    np.testing.assert_allclose(client.dequantize(q), x, rtol=1e-6)


def test_the_lowest_mx_scale_is_not_zero_and_a_nan_scale_spoils_its_block(client):
    scale = np.uint8([0, 255]).view(ml_dtypes.float8_e8m0fnu)
    back = client.dequantize(Quantized(np.ones(64, E4M3), scale, (32,)))
    np.testing.assert_array_equal(back, [2.0**-127] * 32 + [np.nan] * 32)


@pytest.mark.parametrize(
    ("scheme", "amax", "wanted"),
    [
        ("mxfp4", 5, [127, 127, 127]),
        ("mxfp4", 6.5, [127, 128, 127]),
        ("mxfp4", 7, [127, 128, 128]),
        ("mxfp4", 7.9999995, [127, 128, 128]),
        ("mxfp8", 460, [127, 128, 127]),
        ("mxfp8", 496, [127, 128, 128]),
        ("mxfp8", 0, [0, 0, 0]),
    ],
)
def test_the_three_mx_rules(client, scheme, amax, wanted):
    scales = [
        client.quantize(np.float32([amax]), scheme, rule=f"mx-{rule}").scale
        for rule in ("floor", "rceil", "even")
    ]
    assert [pack(scale).data[0] for scale in scales] == wanted


@pytest.mark.parametrize("scheme", SCHEMES)
def test_the_reported_error_is_that_of_the_round_trip(client, matrix, scheme):
    q = client.quantize(matrix, scheme, report_error=True)
    noise = (client.dequantize(q) - matrix).astype(np.float64)
    assert q.error.max_abs_error == np.abs(noise).max()
    snr = 10 * np.log10(np.square(matrix, dtype=np.float64).sum() / np.square(noise).sum())
    assert q.error.snr_db == pytest.approx(snr, abs=1e-6)


def test_a_given_range_stands_in_for_the_inputs_own(client):
    x = np.float32([[-5, 0.5], [1, 9]])
    q = client.quantize(
        x, dtype="uint8", rule="minmax", block_shape=(-1, 1), value_range=([-1, 0], [1.55, 2.55])
    )
    np.testing.assert_allclose(q.scale, [[0.01, 0.01]], rtol=1e-6)
    assert q.zero_point.tolist() == [[100, 0]]
    assert (q.values.tolist(), q.counts.overflow) == ([[0, 50], [200, 255]], 2)
