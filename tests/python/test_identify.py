"""vectors and identify. tests/reference has the sweep over every rule that they know."""

import ml_dtypes
import numpy as np
import pytest

import narrowcast
from harness.converters import CONVERTERS, PAIRS, describe
from narrowcast import InvalidArgumentError, identify, vectors
from tests.python.samples import bits

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def parts_of(found, *names):
    return {tuple(match[name] for name in names) for match in found.matches}


@pytest.mark.parametrize(
    ("function", "source", "target", "rule"),
    [
        (
            lambda x: np.nan_to_num(np.floor(x + np.float32(0.5))).clip(-128, 127).astype("i1"),
            "float32",
            "int8",
            ("add-half-floor", "saturate", "none"),
        ),
        (
            lambda x: np.nan_to_num(np.rint(x)).clip(0, 255).astype("u1"),
            "float64",
            "uint8",
            ("half-even", "saturate", "none"),
        ),
        (
            lambda x: x.astype("f2").astype(ml_dtypes.float8_e5m2),
            "float32",
            "float8_e5m2",
            ("half-even", "nonfinite", "float16"),
        ),
        (
            lambda x: x.astype("f4").astype("f2"),
            "float64",
            "float16",
            ("half-even", "nonfinite", "float32"),
        ),
        (
            lambda x: x.clip(-448, 448).astype(ml_dtypes.float8_e4m3fn),
            "float32",
            "float8_e4m3fn",
            ("half-even", "saturate", "none"),
        ),
    ],
    ids=range(5),
)
def test_converters_written_in_numpy_are_named(function, source, target, rule):
    found = identify(function, source, target)
    assert parts_of(found, "rounding", "overflow", "via") == {rule}
    assert found.separating_inputs == []


@pytest.mark.parametrize(
    "converter",
    [pytest.param(name, marks=[pytest.mark.gpu] * ("GPU" in name)) for name in CONVERTERS],
)
def test_real_converters_are_described(converter):
    rules = {pair: describe(converter, *pair) for pair in PAIRS}
    assert not any(rule.startswith("no rule") for rule in rules.values()), rules
    assert rules["float32", "float16"].startswith("rounding half-even; overflow nonfinite; sub")
    for pair in [("float64", "bfloat16"), ("int32", "bfloat16")]:
        # ml_dtypes did so too before its release 0.7.
        twice = "PyTorch" in converter or ml_dtypes.__version__.startswith(("0.5.", "0.6."))
        assert rules[pair].endswith("via float32") == twice
    assert "via" not in rules["float32", "bfloat16"]
    overflow = "saturate" if "GPU" in converter else "wrap-lowest-int32"
    assert rules["float32", "int32"].startswith(f"rounding toward-zero; overflow {overflow};")


def test_too_few_inputs_leave_several_rules_and_the_inputs_that_separate_them():
    inputs = np.float32([0.25, 1.75, -3.1])
    found = identify(inputs, np.int8([0, 2, -3]))
    assert {("half-even",), ("half-away",), ("half-up",)} <= parts_of(found, "rounding")
    more = np.uint32([int(each["bits"], 16) for each in found.separating_inputs]).view("f4")
    inputs = np.concatenate([inputs, more])
    found = identify(inputs, narrowcast.convert(inputs, "int8", rounding="half-down"))
    assert parts_of(found, "rounding", "overflow", "group") == {("half-down", "saturate", 0)}


def test_a_single_wrong_output_shows_beside_the_nearest_rule():
    inputs, outputs = vectors("bfloat16", "float8_e4m3fn", rounding="half-away")
    outputs[0x3FC0] = 2
    found = identify(inputs, outputs)
    assert (found.matches, found.nearest["rounding"]) == ([], "half-away")
    assert "at 16320, 1.5 (0x3fc0) gave 2 (0x40), not 1.5 (0x3c)" in str(found)


def test_stochastic_rounding_is_hinted_at():
    found = identify(*vectors("float32", "bfloat16", rounding="stochastic", seed=1))
    assert "as with stochastic rounding" in str(found)


def test_a_small_type_gets_every_input():
    assert bits(vectors("float16", "int8")) == bits(np.arange(2**16, dtype="u2").view("f2"))
    assert sorted(vectors("int4", "bool").tolist()) == list(range(-8, 8))


def test_mistakes_are_named():
    with pytest.raises(InvalidArgumentError, match="returned float32, not float16"):
        identify(lambda x: x, "float32", "float16")
    with pytest.raises(InvalidArgumentError, match="2 inputs and 1 outputs"):
        identify(np.float32([1, 2]), np.int8([1]))
