"""What a layer is rounded towards, against NumPy's least squares."""

import numpy as np
import pytest
import torch

import narrowcast
from narrowcast._models.compress.aim import Aim

TOKENS, COLUMNS, OUTPUTS = 3000, 24, 5
SINKS = np.arange(TOKENS) % 100 == 0


@pytest.fixture
def layer():
    """Its weights, its inputs in both models, and both streams. Each token's original stream has
    the size 100, so that a layer's output hardly changes that."""
    random = np.random.default_rng(0)
    shapes = (OUTPUTS, COLUMNS), (TOKENS, COLUMNS), (TOKENS, OUTPUTS)
    w, x, stream = map(random.standard_normal, shapes)
    stream *= 100 / np.linalg.norm(stream, axis=1, keepdims=True)
    y, got = (each + 0.3 * random.standard_normal(each.shape) for each in (x, stream))
    return w, x, y, stream, got


def aimed(w, *given):
    w = torch.tensor(w).float()
    aim = Aim("layer", w, quantizes_inputs=False)
    tensors = [torch.tensor(each).float() for each in given]
    if len(given) == 4:
        aim.add_with_stream(*tensors, factor=0.5)
    else:
        aim.add(*tensors)
    return [each.numpy() for each in aim.solve(w)]


def least_squares(w, y, outputs, shares):
    y, outputs = y * shares, outputs * shares
    mean = np.square(y).sum(0).mean()
    ridge = np.sqrt(max(0.1, 12 * COLUMNS / len(y)) * mean) * np.eye(COLUMNS)
    solution = np.linalg.lstsq(np.vstack([y, ridge]), np.vstack([outputs, ridge @ w.T]))[0].T
    return solution, y.T @ y / mean + 0.1 * np.eye(COLUMNS)


def assert_same(got, wanted):
    for each in zip(got, wanted, strict=True):
        np.testing.assert_allclose(*each, atol=1e-4)


def test_it_is_the_damped_solution_over_all_batches(layer):
    w, x, y, _, _ = layer
    shares = np.linspace(0, 2, TOKENS)[:, None]
    aim = Aim("layer", torch.tensor(w), quantizes_inputs=False)
    for rows in (slice(1000), slice(1000, None)):
        aim.add(*(torch.tensor(each[rows]).float() for each in (x, y, shares)))
    assert_same(aim.solve(torch.tensor(w).float()), least_squares(w, y, x @ w.T, shares))


def test_with_4_bit_activations_it_is_the_solution_for_the_rounded_inputs(layer):
    w, x, y = (each.astype(np.float32) for each in layer[:3])
    aim = Aim("layer", torch.tensor(w), quantizes_inputs=True)
    aim.add(torch.tensor(x), torch.tensor(y))
    rounded = narrowcast.dequantize(narrowcast.quantize(y, "nvfp4"), "float32")
    assert_same(aim.solve(torch.tensor(w)), least_squares(w, rounded, x @ w.T, 1))
    assert aim.largest_input == np.abs(y).max()


def test_a_layer_that_is_wide_for_its_tokens_does_not_fit_their_noise(layer):
    w, x, _, stream, got = layer
    few = [each[:48] for each in (x, x, stream, got)]
    noise = (stream - got)[:48] / 0.5
    fitted_to_noise = np.linalg.lstsq(x[:48], noise)[0]
    assert np.linalg.norm(aimed(w, *few)[0] - w) < 0.15 * np.linalg.norm(fitted_to_noise)
    y = layer[2][:48]
    assert_same(aimed(w, x[:48], y), least_squares(w, y, x[:48] @ w.T, 1))


def test_a_token_counts_by_the_smaller_of_its_streams_before_and_after(layer):
    w, x, y, stream, got = layer
    stream[SINKS] *= 500
    got[SINKS] *= 500
    after = stream + 0.5 * x @ w.T
    size = np.minimum(*(np.linalg.norm(each, axis=1, keepdims=True) for each in (stream, after)))
    shares = np.minimum(1, np.quantile(size, 0.5, method="lower") / size)
    wanted = least_squares(w, y, x @ w.T + (stream - got) / 0.5, shares)
    assert_same(aimed(w, x, y, stream, got), wanted)


def test_a_layer_that_cancels_a_huge_stream_also_cancels_its_error(layer):
    w, x, y, stream, got = layer
    w[:, 0], x[:, 0], y[:, 0] = 100, 50 * SINKS, 50 * SINKS
    stream[SINKS] -= 2500
    got[SINKS] -= 2495
    after = got + 0.5 * y @ aimed(w, x, y, stream, got)[0].T
    assert abs((after - stream - 0.5 * x @ w.T)[SINKS].mean()) < 0.5


@pytest.mark.parametrize("broken", ["stream", "input"])
def test_one_token_that_is_a_sink_in_only_one_model_moves_it_little(layer, broken):
    w, x, y, stream, got = layer
    given = (x, y, stream, got) if broken == "stream" else (x, y)
    usual = aimed(w, *given)[0]
    (got if broken == "stream" else x)[7] += 1e5
    assert np.linalg.norm(aimed(w, *given)[0] - usual) < 0.1 * np.linalg.norm(usual - w)


def test_huge_inputs_of_a_few_tokens_do_not_damp_the_others_correction(layer):
    w, x, y, _, _ = layer
    usual = aimed(w, x, y)[0]
    x[SINKS, 0] = y[SINKS, 0] = 1e4
    assert np.linalg.norm((aimed(w, x, y)[0] - usual)[:, 1:]) < 0.4 * np.linalg.norm(usual - w)


def test_inputs_that_are_mostly_exact_are_still_corrected(layer):
    w, x, y, _, _ = layer
    y[:2000] = x[:2000]
    assert_same(aimed(w, x, y), least_squares(w, y, x @ w.T, 1))
