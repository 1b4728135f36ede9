"""ONNX's own test cases, from the installed package, through the running server."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from narrowcast import Quantized

CASES = Path(onnx.__file__).parent / "backend/test/data/node"


def cases(prefix, least):
    names = sorted(p.name for p in CASES.glob(f"test_{prefix}*") if "expanded" not in p.name)
    assert len(names) >= least
    return pytest.mark.parametrize("name", names)


def load(name):
    node = onnx.load(CASES / name / "model.onnx").graph.node[0]
    inputs, outputs = (
        [
            numpy_helper.to_array(onnx.load_tensor(p))
            for p in sorted(CASES.glob(f"{name}/*_0/{kind}_*"))
        ]
        for kind in ("input", "output")
    )
    return {a.name: helper.get_attribute_value(a) for a in node.attribute}, inputs, outputs


def assert_same(actual, wanted):
    assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape)
    numbers = ~np.isnan(wanted.astype(np.float64))
    np.testing.assert_array_equal(np.isnan(actual.astype(np.float64)), ~numbers)
    assert actual[numbers].tobytes() == wanted[numbers].tobytes()


def block_shape(attributes, x, scale):
    if scale.size == 1:
        return ()
    size = attributes.get("block_size", 0)
    block = [1 if size else -1] * x.ndim
    block[attributes.get("axis", 1)] = size or 1
    return block


@cases("cast_", 60)
def test_cast(client, name):
    attributes, [x], [wanted] = load(name)
    target, options = wanted.dtype.name, {}
    if target.startswith("float8"):
        options["overflow"] = "saturate" if attributes.get("saturate", 1) else "nonfinite"
    if target == "float8_e8m0fnu":
        modes = {b"up": "ceil", b"down": "floor", b"nearest": "half-even"}
        options["rounding"] = modes[attributes.get("round_mode", b"up")]
    if target in ("int4", "uint4", "int2", "uint2"):
        options["overflow"] = "wrap"
    if target == "float4_e2m1fn":
        # A deliberate difference: ONNX turns NaN into -0 here, and we into +0 everywhere.
        wanted = wanted.copy()
        wanted[np.isnan(x)] = 0
    assert_same(client.convert(x, target, **options), wanted)


@cases("quantizelinear", 13)
def test_quantize_linear(client, name):
    attributes, [x, scale, *zero_point], [wanted] = load(name)
    zero_point = zero_point[0] if zero_point else None
    block = block_shape(attributes, x, scale)
    q = client.quantize(
        x, dtype=wanted.dtype, scale=scale, zero_point=zero_point, block_shape=block
    )
    if wanted.dtype.name == "float4_e2m1fn":
        # A deliberate difference: ONNX adds a zero point of +0 to -0, and we keep the sign.
        wanted = np.where(x == 0, x.astype(wanted.dtype), wanted)
    assert_same(q.values, wanted)


@cases("dequantizelinear", 14)
def test_dequantize_linear(client, name):
    attributes, [x, scale, *zero_point], [wanted] = load(name)
    q = Quantized(x, scale, block_shape(attributes, x, scale), *zero_point)
    assert_same(client.dequantize(q, wanted.dtype), wanted)


@cases("dynamicquantizelinear", 3)
def test_dynamic_quantize_linear(client, name):
    _, [x], wanted = load(name)
    q = client.quantize(x, dtype="uint8", rule="minmax")
    for actual, expected in zip(
        [q.values, q.scale.reshape(()), q.zero_point.reshape(())], wanted, strict=True
    ):
        assert_same(actual, expected)
