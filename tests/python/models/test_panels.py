"""Rounding in panels, against the conditional means and covariances that NumPy finds."""

from dataclasses import asdict

import numpy as np
import pytest
import torch

import narrowcast
from narrowcast._models.compress.panels import quantize_in_panels
from narrowcast._steps import Form
from tests.python.samples import DEVICES

FORMS = {
    "nvfp4": Form("float4_e2m1fn", "nvfp4", (1, 16), "float8_e4m3fn", True),
    "mxfp4": Form("float4_e2m1fn", "mx-even", (1, 32), "float8_e8m0fnu", True),
    "int4": Form("int4", "full-range", (1, 128), "bfloat16", True),
    "asymmetric": Form("int4", "minmax", (1, 64), "bfloat16", True),
}
GLOBAL_SCALES = {"nvfp4": 0.002}


def layer(rows, columns):
    """Weights with a row of zeros, and the damped moments of uneven, correlated inputs."""
    random = np.random.default_rng(columns)
    weights = random.standard_normal((rows, columns))
    weights[1] = 0
    x = random.standard_normal((2 * columns, columns))
    x += x[:, : columns // 4] @ random.standard_normal((columns // 4, columns)) / columns**0.5 * 4
    x *= np.exp(random.standard_normal(columns) / 2)
    moments = x.T @ x / np.square(x).sum(0).mean() + 0.1 * np.eye(columns)
    return torch.tensor(weights).float(), torch.tensor(moments).float()


def restored(q):
    return narrowcast.dequantize(q, "float32").cpu()


def one_panel_at_a_time(weights, moments, form, global_scale):
    """Once some columns are fixed, the best values of the rest follow from the inverse moments."""
    w, h = weights.double().numpy(), moments.double().numpy()
    blocks = np.split(np.arange(len(h)), range(0, len(h), form.block_shape[1])[1:])
    blocks.sort(key=lambda each: (len(each) < form.block_shape[1], h[each, each].sum()))
    order = np.concatenate(blocks)
    for first in reversed(range(0, len(h), 128)):
        left, own = order[: first + 128], order[first : first + 128]
        fixed = order[first + 128 :]
        inverse = np.linalg.inv(h[np.ix_(left, left)])[:, first:]
        missed = weights.numpy()[:, fixed] - w[:, fixed]
        best = w[:, own] + missed @ h[np.ix_(fixed, left)] @ inverse
        best, importance = (np.float32(each) for each in (best, np.linalg.inv(inverse[first:])))
        q = narrowcast.quantize(
            best, importance=importance, global_scale=global_scale, **asdict(form)
        )
        w[:, own] = narrowcast.dequantize(q, "float32")
    return torch.tensor(w).float()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("columns", [48, 384, 424])
@pytest.mark.parametrize("name", FORMS)
def test_each_panel_is_rounded_from_its_best_values_given_the_earlier_ones(name, columns, device):
    weights, moments = layer(41, columns)
    form, global_scale = FORMS[name], GLOBAL_SCALES.get(name)
    matrices = list(weights.to(device).split([7, 34]))
    results = quantize_in_panels(matrices, moments.to(device), form, global_scale)
    wanted = one_panel_at_a_time(weights, moments, form, global_scale)
    # A near tie can fall either way, and the rest of its row then differs.
    assert (torch.cat([restored(q) for q in results]) == wanted).all(1).sum() >= 38
    for q, matrix in zip(results, matrices, strict=True):
        usual = narrowcast.quantize(matrix, global_scale=global_scale, **asdict(form))
        for part in ("values", "scale", "zero_point", "global_scale"):
            tensors = getattr(q, part), getattr(usual, part)
            assert (
                len({each if each is None else (each.dtype, each.shape) for each in tensors}) == 1
            )


def test_it_is_closer_than_one_call_for_the_whole_row():
    weights, moments = layer(64, 1024)
    (in_panels,) = quantize_in_panels([weights], moments, FORMS["nvfp4"], 0.002)
    at_once = narrowcast.quantize(weights, "nvfp4", importance=moments, global_scale=0.002)
    ours, theirs = (
        ((restored(q) - weights) @ moments * (restored(q) - weights)).sum()
        for q in (in_panels, at_once)
    )
    assert ours < 0.98 * theirs
