"""narrowcast::convert, quantize, dequantize and fake_quantize, as torch's dispatcher knows them.

All four take the fields of `Arguments`. They return a list: the values, any counts, and from a
quantize the scale and any zero point and global scale. Packed elements go in and out as bytes.
"""

import math
import warnings
from functools import cache, partial
from typing import Any, NamedTuple

import torch

from narrowcast._dtypes import bits_of, byte_size, name_of
from narrowcast._engine import engine
from narrowcast._kinds import torch_kind
from narrowcast._local.run import run
from narrowcast._modes import Modes
from narrowcast._operands import storage_of, torch_type
from narrowcast._operations import NO_GRADIENT_FOR_SCALES, Request
from narrowcast._packed import Packed
from narrowcast._results import Counts
from narrowcast._scaling import Scaling, scale_shape
from narrowcast._wire import DATA_TYPES, SCALE_RULES

Tensor = torch.Tensor

_SCHEMA = (
    "(Tensor x, str source, Tensor? extents, str dtype, int[] modes, SymInt? seed, "
    "Tensor? drawn_seed, SymInt first_index, bool counts, int[] block, str? rule, "
    "str? scale_dtype, bool search, Tensor? scale, Tensor? zero_point, str? zero_point_dtype, "
    "Tensor? global_scale, Tensor? lowest, Tensor? highest, Tensor? importance, Tensor? origin) "
    "-> Tensor[]"
)
_COUNTS_BYTES = 16


class Arguments(NamedTuple):
    x: Tensor
    source: str
    extents: Tensor | None
    """If `x` is bytes, an empty tensor of shape [0, *shape]. A tracer follows its sizes."""
    dtype: str
    modes: list[int]
    seed: int | None
    """As a signed number."""
    drawn_seed: Tensor | None
    first_index: int
    counts: bool
    block: list[int]
    rule: str | None
    scale_dtype: str | None
    search: bool
    scale: Tensor | None
    zero_point: Tensor | None
    zero_point_dtype: str | None
    global_scale: Tensor | None
    lowest: Tensor | None
    highest: Tensor | None
    importance: Tensor | None
    origin: Tensor | None


def _shape_in(given: Arguments) -> tuple[int, ...]:
    return tuple(given.x.shape if given.extents is None else given.extents.shape[1:])


def as_tensor_of(data: Any, dtype: str | None, shape: Any) -> Any:
    """An operator's tensor as the package has it."""
    return data if dtype is None or bits_of(dtype) >= 8 else Packed(data, dtype, shape)


@cache
def _scales_of(
    source: str, dtype: str, rule: str | None, scale_dtype: str | None, *given: str | None
) -> tuple[str, bool, bool]:
    """`given` has the types of the scale, the zero point and the global scale that it is given."""

    def operand(name: str | None) -> Any:
        return name and (DATA_TYPES.number(name), (1,), 0)

    scale, zero_point, global_scale = given
    scale = "float32" if scale and bits_of(scale) == 64 else scale
    operands = operand(scale), operand(zero_point), operand(global_scale and "float32"), None
    numbers = SCALE_RULES.number(rule), DATA_TYPES.number(scale_dtype)
    scaling = True, (), *numbers, *operands, False, None
    request = operand(source), operand(dtype), Modes().numbers, None, 0, scaling
    number, has_zero_points, has_global_scale = engine.describe_scales(request)
    return DATA_TYPES.names[number], bool(has_zero_points), bool(has_global_scale)


def _scales_for(given: Arguments) -> tuple[str, bool, bool]:
    """The type of a quantize's scales, and whether it has zero points and a global scale."""
    scale, global_scale = (
        None if each is None else name_of(each.dtype) for each in (given.scale, given.global_scale)
    )
    types = scale, given.zero_point_dtype, global_scale
    return _scales_of(given.source, given.dtype, given.rule, given.scale_dtype, *types)


def _blocks_of(given: Arguments) -> tuple[int, ...]:
    return scale_shape(_shape_in(given) or (1,), tuple(given.block))


def _scaling(name: str, given: Arguments) -> Scaling | None:
    if name == "convert":
        return None
    return Scaling(
        name != "dequantize",
        tuple(given.block),
        given.rule,
        given.scale_dtype,
        given.scale,
        as_tensor_of(given.zero_point, given.zero_point_dtype, _blocks_of(given)),
        given.global_scale,
        None if given.lowest is None else (given.lowest, given.highest),
        given.search,
        given.importance,
    )


def _compute(name: str, *arguments: Any) -> list[Tensor]:
    given = Arguments(*arguments)
    kind = torch_kind(given.x.device)
    seed = given.drawn_seed if given.seed is None else given.seed % 2**64
    x = given.x if given.extents is None else Packed(given.x, given.source, _shape_in(given))
    request = Request(
        kind,
        kind.adopt(x),
        given.dtype,
        Modes(tuple(given.modes), seed, given.first_index),
        _scaling(name, given),
        given.counts,
        restores=name == "fake_quantize",
    )
    result = run(request)
    counts = result.counts if given.counts else None
    if isinstance(counts, Counts):
        counts = torch.tensor([counts.overflow, counts.nan], device="cpu").view(torch.uint8)
    made = result.values, counts, result.scale, result.zero_point, result.global_scale
    return [storage_of(tensor) for tensor in made if tensor is not None]


def _allocate(name: str, *arguments: Any) -> list[Tensor]:
    given = Arguments(*arguments)

    def empty(shape: Any, dtype: str) -> Tensor:
        if bits_of(dtype) < 8:
            shape, dtype = [byte_size(dtype, math.prod(shape))], "uint8"
        return given.x.new_empty(shape, dtype=torch_type(dtype))

    made = [empty(_shape_in(given), given.source if name == "fake_quantize" else given.dtype)]
    if given.counts:
        made.append(empty([_COUNTS_BYTES], "uint8"))
    if name == "quantize":
        scale_type, has_zero_points, has_global_scale = _scales_for(given)
        made.append(empty(_blocks_of(given), scale_type))
        made += [empty(_blocks_of(given), given.dtype)] if has_zero_points else []
        made += [empty([1], "float32")] if has_global_scale else []
    return made


def _note_inputs(name: str, ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    given = Arguments(*inputs)
    if name == "quantize":  # `x` comes detached, and keeps its gradient as an origin.
        ctx.mark_non_differentiable(*output)
        warnings.warn(NO_GRADIENT_FOR_SCALES, stacklevel=1)
        return
    ctx.mark_non_differentiable(*output[1:])
    # A dequantize stands for its origin. Its own input is codes.
    ctx.taker = "origin" if name == "dequantize" else "x"
    taker = getattr(given, ctx.taker)
    ctx.dtype = None if taker is None else taker.dtype
    # torch takes an empty list for one of tensors, and wants the same back.
    ctx.nothing = {
        field: []
        for field, value in given._asdict().items()
        if isinstance(value, list) and not value
    }
    ctx.others = [
        field
        for field, tensor in given._asdict().items()
        if field != ctx.taker and isinstance(tensor, Tensor) and tensor.requires_grad
    ]
    if not output[0].is_floating_point():
        warnings.warn(
            f"a cast to {given.dtype} has no gradient; detach its input, or use fake_quantize",
            stacklevel=1,
        )


def _pass_straight_through(name: str, ctx: Any, gradients: list[Tensor]) -> tuple[Any, ...]:
    if ctx.others:
        what = "values" if ctx.others[0] == "x" else ctx.others[0]
        raise RuntimeError(f"narrowcast.{name} has no gradient for its {what}; detach that")
    by_field = ctx.nothing | {ctx.taker: gradients[0].to(ctx.dtype)}
    return tuple(map(by_field.get, Arguments._fields))


def _one_by_one(name: str, info: Any, axes: Any, *arguments: Any) -> tuple[list[Tensor], list[int]]:
    """For vmap."""

    def slice_of(index: int) -> list[Any]:
        return [
            argument.select(axis, index) if isinstance(axis, int) else argument
            for argument, axis in zip(arguments, axes, strict=True)
        ]

    operator = getattr(torch.ops.narrowcast, name)
    results = [operator(*slice_of(index)) for index in range(info.batch_size)]
    return list(map(torch.stack, zip(*results, strict=True))), [0] * len(results[0])


def _define(name: str) -> Any:
    operator = torch.library.custom_op(
        f"narrowcast::{name}", partial(_compute, name), mutates_args=(), schema=_SCHEMA
    )
    operator.register_fake(partial(_allocate, name))
    operator.register_vmap(partial(_one_by_one, name))
    operator.register_autograd(
        partial(_pass_straight_through, name), setup_context=partial(_note_inputs, name)
    )
    return getattr(torch.ops.narrowcast, name).default


CONVERT, QUANTIZE, DEQUANTIZE, FAKE_QUANTIZE = map(
    _define, ("convert", "quantize", "dequantize", "fake_quantize")
)
