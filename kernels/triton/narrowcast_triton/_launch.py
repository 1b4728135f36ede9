"""Checks the tensors, simplifies their layout and launches the kernel."""

from typing import NamedTuple

import torch
import triton

from narrowcast_triton._kernel import float_to_int_kernel

_OUTPUT_TYPES = (torch.int8, torch.uint8, torch.int16, torch.int32)
_BLOCK = 2048
_WARPS = 4


class _Axis(NamedTuple):
    size: int
    input_stride: int
    output_stride: int


def _merged_axes(input: torch.Tensor, output: torch.Tensor) -> list[_Axis]:
    """The axes in the output's memory order, innermost first, joined where both tensors allow."""
    axes = map(_Axis, input.shape, input.stride(), output.stride())
    merged: list[_Axis] = []
    for axis in sorted((a for a in axes if a.size > 1), key=lambda a: a.output_stride):
        if merged and axis[1:] == tuple(merged[-1].size * stride for stride in merged[-1][1:]):
            merged[-1] = merged[-1]._replace(size=merged[-1].size * axis.size)
        else:
            merged.append(axis)
    return merged or [_Axis(1, 1, 1)]


def _check(input: torch.Tensor, output: torch.Tensor) -> None:
    if input.dtype != torch.float32:
        raise TypeError(f"input is {input.dtype}, but must be torch.float32")
    if output.dtype not in _OUTPUT_TYPES:
        raise TypeError(f"output is {output.dtype}, but must be one of {_OUTPUT_TYPES}")
    if input.shape != output.shape:
        raise ValueError(f"input has shape {[*input.shape]}, but output has {[*output.shape]}")
    if input.device != output.device:
        raise ValueError(f"input is on {input.device}, but output is on {output.device}")
    if not input.is_cuda and isinstance(float_to_int_kernel, triton.JITFunction):
        raise ValueError(f"the tensors are on {input.device}; move them to a GPU")


def float_to_int(input: torch.Tensor, output: torch.Tensor, rounding_up: bool) -> torch.Tensor:
    """Converts float32 `input` into `output`, on the current stream, and returns `output`.

    `rounding_up` selects floor(x + 0.5) evaluated in float32; otherwise the fraction is cut off.
    Values out of range saturate, and NaN gives 0. `output` is int8, uint8, int16 or int32. Both
    tensors may have any strides.
    """
    # Any mode's name would count as true, and so silently round up.
    if rounding_up not in (True, False):
        raise TypeError(f"rounding_up is {rounding_up!r}, but must be True or False")
    _check(input, output)
    count = input.numel()
    if count == 0:
        return output
    sizes, input_strides, output_strides = zip(*_merged_axes(input, output), strict=True)
    if 0 in output_strides:
        raise ValueError(f"output has strides {output.stride()}, so its elements share memory")
    limits = torch.iinfo(output.dtype)
    with torch.cuda.device_of(input):
        float_to_int_kernel[(triton.cdiv(count, _BLOCK),)](
            input.resolve_neg(),
            output,
            count,
            sizes,
            input_strides,
            output_strides,
            lowest=limits.min,
            highest=limits.max,
            rounding_up=bool(rounding_up),
            block=_BLOCK,
            num_warps=_WARPS,
        )
    return output
