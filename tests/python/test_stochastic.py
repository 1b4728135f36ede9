"""Stochastic rounding, round-to-odd and flushing, through every way in from Python."""

import gfloat
import ml_dtypes
import numpy as np
import pytest
import torch

import narrowcast
from narrowcast import InvalidArgumentError
from tests.e2e.test_casts import GFLOAT_FORMATS, WITHOUT_NAN, assert_same_floats, hard_inputs
from tests.python.samples import bits, parts

SEED = 0x9E3779B97F4A7C15
STOCHASTIC = {"rounding": "stochastic", "seed": SEED}

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def random_words(seed, count):
    """Philox4x32-10, from the paper."""
    counter = np.zeros((4, -(-count // 4)), np.uint64)
    counter[0] = np.arange(counter.shape[1])
    low = 2**32 - 1
    for turn in range(10):
        keys = (seed + turn * 0x9E3779B9) & low, ((seed >> 32) + turn * 0xBB67AE85) & low
        p, q = counter[0] * 0xD2511F53, counter[2] * 0xCD9E8D57
        counter = np.stack(
            [q >> 32 ^ counter[1] ^ keys[0], q & low, p >> 32 ^ counter[3] ^ keys[1], p & low]
        )
    return counter.T.ravel()[:count].astype(np.int64)


def by_gfloat(x, name, saturate):
    words = random_words(SEED, x.size).reshape(x.shape)
    mode = gfloat.RoundMode.StochasticFastest
    return gfloat.round_ndarray(GFLOAT_FORMATS[name], np.float64(x), mode, saturate, words, 32)


def inputs_for(name, source):
    """Any fraction of a gap, all over the range."""
    random = np.random.default_rng(1)
    points = random.choice(hard_inputs(name, source), 5003)
    return points * random.choice([1, 1, 0.7, 1.013, 1 + 2**-20], points.size).astype(source)


def test_the_tests_own_generator_gives_the_published_words():
    assert random_words(0, 4).tolist() == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]


@pytest.mark.parametrize("source", [np.float32, np.float64])
@pytest.mark.parametrize("name", GFLOAT_FORMATS)
def test_results_equal_gfloats_with_the_same_words(any_way, name, source):
    x = inputs_for(name, source)
    for rule in ["saturate"] if name in WITHOUT_NAN else ["saturate", "nonfinite"]:
        actual = any_way.convert(x, name, overflow=rule, **STOCHASTIC)
        assert_same_floats(actual, by_gfloat(x, name, rule == "saturate"))


@pytest.mark.gpu
@pytest.mark.parametrize("name", GFLOAT_FORMATS)
def test_cuda_tensors_equal_gfloats_too(name):
    x = inputs_for(name, np.float32)
    wanted = by_gfloat(x, name, "16" not in name).astype(getattr(ml_dtypes, name, name))
    assert bits(narrowcast.convert(torch.from_numpy(x).cuda(), name, **STOCHASTIC)) == bits(wanted)


@pytest.mark.parametrize("scheme", ["mxfp4", "nvfp4"])
def test_a_quantize_keeps_its_scales_and_rounds_the_quotients(any_way, scheme):
    x = np.random.default_rng(2).standard_normal((9, 672)).astype(np.float32)
    q, plain = any_way.quantize(x, scheme, **STOCHASTIC), any_way.quantize(x, scheme)
    assert (parts(q)[1:], q.seed, plain.seed) == (parts(plain)[1:], SEED, None)
    scale = np.float32(q.scale) * (1 if q.global_scale is None else q.global_scale)
    quotients = x / scale.repeat(q.block_shape[-1], -1)
    assert_same_floats(q.values, by_gfloat(quotients, "float4_e2m1fn", True))


@pytest.mark.parametrize(
    ("name", "value", "gap"),
    [("bfloat16", 1.001, 2**-7), ("float8_e4m3fn", -0.0007, 2**-9), ("int8", -2.3, 1)],
)
def test_there_is_no_bias_and_neighbours_are_independent(name, value, gap):
    x = np.full(1 << 22, value, np.float32)
    errors = np.float64(narrowcast.convert(x, name, **STOCHASTIC)) - x
    assert np.ptp(errors) == gap
    assert abs(errors.mean()) < 4 * errors.std() / x.size**0.5
    for lag in (1, 4):
        assert abs(np.corrcoef(errors[lag:], errors[:-lag])[0, 1]) < 4 / x.size**0.5


def test_a_seed_is_drawn_and_reported(any_way):
    x = np.full(2000, 0.5, np.float32)
    (first, counts), (second, _) = (
        any_way.convert(x, "int8", rounding="stochastic", return_counts=True) for _ in range(2)
    )
    assert bits(first) != bits(second)
    assert bits(first) == bits(narrowcast.convert(x, "int8", **STOCHASTIC | {"seed": counts.seed}))


@pytest.mark.parametrize("seed", [-1, 2**64, 1.5, "7"])
def test_a_bad_seed_is_refused(seed):
    with pytest.raises(InvalidArgumentError, match="must be an integer from 0 to"):
        narrowcast.convert([1.0], "int8", rounding="stochastic", seed=seed)


def test_a_seed_without_stochastic_rounding_is_refused(any_way):
    with pytest.raises(InvalidArgumentError, match="seed is for rounding stochastic only"):
        any_way.convert([1.0], "int8", seed=1)


def test_rounding_to_odd_first_makes_a_second_rounding_harmless(any_way):
    x = hard_inputs("float8_e4m3fn", np.float64)
    twice = any_way.convert(any_way.convert(x, "float16", rounding="to-odd"), "float8_e4m3fn")
    assert bits(twice) == bits(any_way.convert(x, "float8_e4m3fn"))


@pytest.mark.parametrize(
    ("subnormals", "wanted"),
    [
        ("keep", [2**-24, -(2**-15), 2**-14]),
        ("flush-inputs", [0, -(2**-15), 2**-14]),
        ("flush-outputs", [0, -0.0, 2**-14]),
    ],
)
def test_subnormals_are_flushed_on_the_side_that_is_named(any_way, subnormals, wanted):
    x = np.float32([1e-40, -(2**-15), 2**-14 - 2**-30])
    actual = any_way.convert(x, "float16", rounding="ceil", subnormals=subnormals)
    assert_same_floats(actual, np.float64(wanted))
