"""The Triton kernel: compiled where there is a GPU, and in Triton's interpreter elsewhere."""

import os

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import narrowcast

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
if DEVICE == "cpu":
    os.environ["TRITON_INTERPRET"] = "1"

from narrowcast_triton import float_to_int  # noqa: E402

TYPES = [torch.int8, torch.uint8, torch.int16, torch.int32]


def expected(x, dtype, rounding_up):
    with np.errstate(all="ignore"):
        values = x.cpu().numpy()
        whole = np.floor(values + np.float32(0.5)) if rounding_up else np.trunc(values)
        limits = torch.iinfo(dtype)
        return np.clip(np.nan_to_num(whole.astype(np.float64)), limits.min, limits.max)


def boundaries_and_sample():
    marks = np.array([0, 0.5, 1.5, 2.5, 8388609, np.inf, np.nan], np.float32)
    ends = np.array([2.0**n + d for n in (7, 8, 15, 31) for d in (-1, -0.5, 0, 0.5)], np.float32)
    codes = np.concatenate([marks, ends, -marks, -ends]).view(np.uint32)
    random = np.random.default_rng(1)
    sample = random.integers(0, 2**32, 5000, np.uint32)
    near = np.concatenate([codes - 1, codes, codes + 1, sample]).view(np.float32)
    return torch.from_numpy(np.concatenate([near, random.normal(0, 150, 5000).astype(np.float32)]))


@pytest.mark.parametrize("rounding_up", [False, True])
@pytest.mark.parametrize("dtype", TYPES)
def test_boundaries_and_a_sample(dtype, rounding_up):
    x = boundaries_and_sample().to(DEVICE)
    output = float_to_int(x, torch.empty_like(x, dtype=dtype), rounding_up)
    np.testing.assert_array_equal(output.cpu(), expected(x, dtype, rounding_up))


@given(st.data())
def test_any_shape_and_strides_write_the_view_and_nothing_else(data):
    shape = data.draw(st.lists(st.integers(0, 7), max_size=4))

    def layout():
        order = data.draw(st.permutations(range(len(shape))))
        steps = [data.draw(st.integers(1, 2)) for _ in shape]
        stored = [shape[axis] * steps[axis] for axis in order]
        back = [order.index(axis) for axis in range(len(shape))]
        return stored, lambda t: t.permute(back)[tuple(slice(None, None, s) for s in steps)]

    (input_shape, input_view), (output_shape, output_view) = layout(), layout()
    torch.manual_seed(0)
    x = input_view(torch.randn(input_shape, device=DEVICE) * 100)
    storage = torch.full(output_shape, 77, dtype=torch.int8, device=DEVICE)
    wanted = storage.cpu().clone()
    output_view(wanted).copy_(torch.as_tensor(expected(x, torch.int8, True)))
    float_to_int(x, output_view(storage), True)
    assert torch.equal(storage.cpu(), wanted)


def test_refusals_name_the_cause():
    x = torch.zeros(4, device=DEVICE)
    output = torch.zeros(4, dtype=torch.int8, device=DEVICE)
    with pytest.raises(TypeError, match=r"input is torch\.float16"):
        float_to_int(x.half(), output, False)
    with pytest.raises(TypeError, match="rounding_up is 'toward-zero', but must be True or False"):
        float_to_int(x, output, "toward-zero")
    with pytest.raises(TypeError, match=r"output is torch\.int64"):
        float_to_int(x, output.long(), False)
    with pytest.raises(ValueError, match=r"shape \[4\], but output has \[3\]"):
        float_to_int(x, output[:3], False)
    with pytest.raises(ValueError, match="share memory"):
        float_to_int(x, output[:1].expand(4), False)


@pytest.mark.gpu
@pytest.mark.exhaustive
@pytest.mark.parametrize("dtype", TYPES)
def test_every_float32_gives_the_bits_of_the_cuda_kernels(dtype):
    x = torch.empty(2**32, dtype=torch.int32, device="cuda")
    for part, first in zip(x.split(2**28), range(-(2**31), 2**31, 2**28), strict=True):
        part.copy_(torch.arange(first, first + 2**28, device="cuda"))
    x = x.view(torch.float32)
    ours, theirs = torch.empty_like(x, dtype=dtype), torch.empty_like(x, dtype=dtype)
    for rounding_up, mode in [(False, "toward-zero"), (True, "add-half-floor")]:
        float_to_int(x, ours, rounding_up)
        narrowcast.convert(x, dtype, rounding=mode, out=theirs)
        assert torch.equal(ours, theirs)
