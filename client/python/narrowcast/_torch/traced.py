"""Runs a request through the operators. torch.compile traces all that is here."""

from typing import Any

import torch
from torch.utils import _pytree as pytree

from narrowcast import _dtypes
from narrowcast._dtypes import name_of
from narrowcast._errors import InvalidArgumentError
from narrowcast._kinds import Kind, draw_in_torch
from narrowcast._operands import storage_of, unpaired
from narrowcast._operations import Request, Result
from narrowcast._packed import Packed
from narrowcast._results import TENSORS, Quantized
from narrowcast._scaling import Scaling
from narrowcast._torch import operators, shards
from narrowcast._torch.operators import Arguments, as_tensor_of
from narrowcast._torch.tracing import is_distributed

# These only look names up, in tables and caches that the compiler need not follow.
for _function in (_dtypes.bits_of, _dtypes.is_paired, _dtypes.name_of):
    torch.compiler.assume_constant_result(_function)


class _TracedKind(Kind):
    is_traced = True

    def adopt(self, x: Any) -> Any:
        return x if isinstance(x, Packed) else unpaired(x)

    def draw_seed(self, x: Any) -> Any:
        return draw_in_torch(x)


KIND = _TracedKind()
_NO_SCALING = Scaling(False, (), None, None, None, None, None)


def _tensor(given: Any, detached: bool) -> Any:
    if given is None:
        return None
    given = storage_of(given)
    if not isinstance(given, torch.Tensor):
        return torch.tensor(given, device="cpu")
    return given.detach() if detached else given


def _arguments(request: Request, detached: bool) -> Arguments:
    x, scaling, seed = request.x, request.scaling or _NO_SCALING, request.modes.seed
    drawn = isinstance(seed, torch.Tensor)
    lowest, highest = (None, None) if scaling.value_range is None else scaling.value_range
    zero_point = scaling.zero_point
    if not isinstance(zero_point, Packed):
        zero_point = _tensor(zero_point, detached)
    return Arguments(
        _tensor(request.x, detached),
        name_of(request.x.dtype),
        x.data.new_empty((0, *x.shape)) if isinstance(x, Packed) else None,
        request.dtype,
        list(request.modes.numbers),
        None if drawn or seed is None else seed - 2**64 if seed >= 2**63 else seed,
        seed if drawn else None,
        request.modes.first_index,
        request.wants_counts,
        list(scaling.block),
        scaling.rule,
        scaling.scale_dtype,
        scaling.search,
        _tensor(scaling.scale, False),
        _tensor(zero_point, detached),
        None if zero_point is None else name_of(zero_point.dtype),
        _tensor(scaling.global_scale, False),
        _tensor(lowest, detached),
        _tensor(highest, detached),
        _tensor(scaling.importance, True),
        request.origin,
    )


def run(request: Request) -> Result:
    if is_distributed(request.x):
        return shards.run(request, run)
    if request.report_error:
        raise InvalidArgumentError("report_error gives Python's numbers, so it cannot be traced")
    scaling = request.scaling
    quantizes = scaling is not None and scaling.quantizes and not request.restores
    given = _arguments(request, detached=quantizes)
    if scaling is None:
        made = operators.CONVERT(*given)
    elif request.restores:
        return Result(operators.FAKE_QUANTIZE(*given)[0], None)
    else:
        made = (operators.QUANTIZE if quantizes else operators.DEQUANTIZE)(*given)
    values = as_tensor_of(made[0], given.dtype, request.x.shape)
    result = Result(values, made[1] if given.counts else None)
    if quantizes:
        result.scale, rest = made[2], made[3:]
        # No zero point is float32.
        if rest and rest[-1].dtype == torch.float32:
            result.global_scale, rest = rest[-1], rest[:-1]
        if rest:
            result.zero_point = as_tensor_of(rest[0], given.dtype, result.scale.shape)
    return result


def _register_container(kind: type, tensors: tuple[str, ...], settings: tuple[str, ...]) -> None:
    """So that an exported program can take it and return it."""

    def flatten(value: Any) -> tuple[list[Any], list[Any]]:
        return [getattr(value, n) for n in tensors], [getattr(value, n) for n in settings]

    def unflatten(children: Any, context: Any) -> Any:
        fixed = [tuple(each) if isinstance(each, list) else each for each in context]
        value: Any = object.__new__(kind)  # The children may be placeholders.
        vars(value).update(zip(tensors + settings, [*children, *fixed], strict=True))
        return value

    def with_keys(value: Any) -> tuple[list[tuple[Any, Any]], list[Any]]:
        children, context = flatten(value)
        return list(zip(map(pytree.GetAttrKey, tensors), children, strict=True)), context

    pytree.register_pytree_node(
        kind,
        flatten,
        unflatten,
        serialized_type_name=f"narrowcast.{kind.__name__}",
        flatten_with_keys_fn=with_keys,
    )


_register_container(Packed, ("data",), ("dtype", "shape"))
_register_container(Quantized, TENSORS, ("block_shape", "source_dtype"))
