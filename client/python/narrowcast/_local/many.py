"""Converts many tensors at once. CUDA tensors of one type and shape share each launch.

The work for each tensor is done natively, or by `map` over whole lists: a GPU takes about a
microsecond for a matrix of a million elements, which is less than a Python function's call.
"""

import math
import operator
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, overload

from narrowcast._dtypes import bits_of, is_paired, name_of
from narrowcast._engine import engine
from narrowcast._errors import InvalidArgumentError
from narrowcast._local import calls, checked_scales
from narrowcast._local.run import Group, run
from narrowcast._modes import Modes, mode_numbers
from narrowcast._operands import has_memory, storage_of
from narrowcast._operations import Request, Result
from narrowcast._packed import Packed
from narrowcast._results import Quantized
from narrowcast._scaling import find_scheme
from narrowcast._torch.tracing import is_watched, needs_gradient
from narrowcast._wire import MODES

# The GPU works on so many while the next are looked at.
_AT_ONCE = 512
_BEYOND_ANY_OFFSET = 1 << 42
_REQUIRES_GRAD = operator.attrgetter("requires_grad")
_SHARED_OPTIONS = {*MODES, "seed", "first_index", "dtype", "rule", "block_shape", "scale_dtype"}


class _Grouped(calls.InProcess):
    """Is called with the first member of a group, and converts them all."""

    def __init__(self, group: Group, global_scales: Any = None) -> None:
        self._group, self._global_scales = group, global_scales

    def _cast_quickly(self, x: Any, dtype: Any) -> None:
        return None

    def _run(self, request: Request, out: Any, timeout: float | None) -> Result:
        if request.scaling is not None and self._global_scales is not None:
            request.scaling.global_scale = self._global_scales[:1]  # The others follow it.
        return run(request, None, self._group)


def _listed(tensors: Iterable[Any]) -> list[Any]:
    if hasattr(tensors, "keys") or isinstance(tensors, (Quantized, Packed)):
        raise InvalidArgumentError(f"give a list of tensors, not a {type(tensors).__name__}")
    return list(tensors)


def _can_share(options: dict[str, Any]) -> bool:
    """The others are particular to a tensor, or make each call wait, or draw a seed for each."""
    torch = sys.modules.get("torch")
    if torch is None or is_watched(torch) or not options.keys() <= _SHARED_OPTIONS:
        return False
    if not hasattr(torch.Tensor, "__dlpack_c_exchange_api__"):  # Before torch 2.10.
        return False
    modes = Modes(mode_numbers(**{key: options.get(key) for key in MODES}))
    draws = modes.has("rounding", "stochastic") and options.get("seed") is None
    dtype = options.get("dtype")
    paired = dtype is not None and name_of(dtype) == "float4_e2m1fn" and is_paired(dtype)
    return not (draws or paired or modes.has("overflow", "error"))


def _addresses(tensors: list[Any]) -> list[int] | None:
    """If they are all plain and dense CUDA tensors of one type and shape, on one device."""
    torch = sys.modules["torch"]
    tensor = torch.Tensor
    if not set(map(type, tensors)) <= {tensor, torch.nn.Parameter} or not tensors[0].is_cuda:
        return None
    if any(map(tensor.is_neg, tensors)):
        return None
    if torch.is_grad_enabled() and any(map(_REQUIRES_GRAD, tensors)):
        return None
    addresses = engine.addresses_if_alike(tensor.__dlpack_c_exchange_api__, tensors)
    # One whose storage has been freed has a mere offset for its address.
    if addresses and min(addresses) < _BEYOND_ANY_OFFSET and not all(map(has_memory, tensors)):
        return None
    return None if is_paired(tensors[0].dtype) else addresses


def _likeness(x: Any) -> object:
    """Tensors that can share a launch are alike in this."""
    torch = sys.modules["torch"]
    dense = isinstance(x, torch.Tensor) and x.layout is torch.strided and not x.is_nested
    if not dense or needs_gradient(x) or not x.is_contiguous():
        return id(x)
    return x.shape, x.dtype, x.device


def _groups(tensors: list[Any]) -> Iterator[tuple[Sequence[int], list[int] | None]]:
    """The places of some of them, and their addresses if they share a launch."""
    for start in range(0, len(tensors), _AT_ONCE):
        places = range(start, min(start + _AT_ONCE, len(tensors)))
        if addresses := _addresses(tensors[start : places.stop]):
            yield places, addresses
            continue
        alike = defaultdict(list)
        for place in places:
            alike[_likeness(tensors[place])].append(place)
        for some in alike.values():
            yield some, _addresses([tensors[place] for place in some]) if len(some) > 1 else None


def _members(stack: Any, dtype: str, shape: tuple[int, ...]) -> Sequence[Any]:
    if bits_of(dtype) >= 8:
        return stack.unbind()  # type: ignore[no-any-return]
    return [_made(Packed, data=row, dtype=dtype, shape=shape) for row in stack.unbind()]


def _made(kind: type, **fields: Any) -> Any:
    """With none of the checks, which take longer than the GPU does."""
    made: Any = object.__new__(kind)
    vars(made).update(fields)
    return made


class _Stack:
    """A group's results. Each tensor of `whole` has a first dimension for the members."""

    def __init__(self, whole: Quantized, dtype: str, shape: tuple[int, ...]) -> None:
        self._whole, self._dtype, self._shape = whole, dtype, shape

    @cached_property
    def members(self) -> list[Quantized]:
        fields = vars(self._whole)
        count = len(fields["values"])
        columns = {"values": _members(fields["values"], self._dtype, self._shape)}
        if isinstance(zero_point := fields["zero_point"], Packed):
            rows = zero_point.data.view(count, -1)
            columns["zero_point"] = _members(rows, zero_point.dtype, zero_point.shape[1:])
        for name in ("scale", "zero_point", "global_scale", "counts"):
            if name not in columns and fields[name] is not None:
                columns[name] = fields[name].unbind()
        return [
            _made(Quantized, **fields | dict(zip(columns, own, strict=True)))
            for own in zip(*columns.values(), strict=True)
        ]


class Results(Sequence[Quantized]):
    """A read-only list. Its entries are made when they are first asked for, which takes Python
    several times as long as the GPU takes to fill them."""

    def __init__(self, count: int, groups: list[tuple[Sequence[int], Any]]) -> None:
        self._count, self._groups = count, groups

    @cached_property
    def _all(self) -> list[Quantized]:
        return _in_order(
            self._count,
            ((p, made.members if isinstance(made, _Stack) else made) for p, made in self._groups),
        )

    def __len__(self) -> int:
        return self._count

    @overload
    def __getitem__(self, index: int) -> Quantized: ...
    @overload
    def __getitem__(self, index: slice) -> list[Quantized]: ...
    def __getitem__(self, index: int | slice) -> Quantized | list[Quantized]:
        return self._all[index]

    def __iter__(self) -> Iterator[Quantized]:
        return iter(self._all)

    def __reduce__(self) -> tuple[type, tuple[list[Quantized]]]:
        return list, (self._all,)

    def __repr__(self) -> str:
        return repr(self._all)


def _in_order(count: int, groups: Iterable[tuple[Sequence[int], Sequence[Any]]]) -> list[Any]:
    results: list[Any] = [None] * count
    for places, members in groups:
        for place, member in zip(places, members, strict=True):
            results[place] = member
    return results


def _each_group(
    tensors: list[Any],
    together: Callable[[Sequence[int], list[int]], Any],
    alone: Callable[[int], Any],
) -> list[tuple[Sequence[int], Any]]:
    """`together` may return None, for a group that cannot share a launch after all."""
    return [
        (places, (addresses and together(places, addresses)) or list(map(alone, places)))
        for places, addresses in _groups(tensors)
    ]


def convert_many(tensors: Iterable[Any], dtype: Any, **options: Any) -> list[Any]:
    """What `convert` gives for each. Results that shared a launch are views of one tensor."""
    given = _listed(tensors)
    if not _can_share(options | {"dtype": dtype}):
        return [calls.convert(x, dtype, **options) for x in given]

    def together(places: Sequence[int], addresses: list[int]) -> Sequence[Any]:
        first = given[places[0]]
        stack = _Grouped(Group(addresses)).convert(first, dtype, **options)
        return _members(stack, name_of(dtype), tuple(first.shape))

    groups = _each_group(given, together, lambda i: calls.convert(given[i], dtype, **options))
    return _in_order(len(given), groups)


def quantize_many(
    tensors: Iterable[Any], scheme: str | None = None, **options: Any
) -> Sequence[Quantized]:
    """What `quantize` gives for each. Results that shared a launch are views of one tensor."""
    return quantize_each(_listed(tensors), scheme, options)


def quantize_each(
    given: list[Any], scheme: str | None, options: dict[str, Any], global_scales: Any = None
) -> Sequence[Quantized]:
    """`global_scales` is a float32 tensor with a valid one for each, on their device."""

    def alone(place: int) -> Quantized:
        own = {} if global_scales is None else {"global_scale": global_scales[place : place + 1]}
        return calls.quantize(given[place], scheme, **options, **own)

    if not given or not _can_share(options):
        return [alone(place) for place in range(len(given))]

    def together(places: Sequence[int], addresses: list[int]) -> _Stack | None:
        first = given[places[0]]
        if first.itemsize == 8:  # Each is first rounded to float32.
            return None
        own = None if global_scales is None else global_scales[list(places)]
        whole = _Grouped(Group(addresses), own).quantize(first, scheme, **options)
        zero_point = whole.zero_point
        if isinstance(zero_point, Packed) and not _has_whole_bytes_for_each(zero_point):
            return None
        return _Stack(whole, _narrow_type(scheme, options), tuple(first.shape))

    return Results(len(given), _each_group(given, together, alone))


def _has_whole_bytes_for_each(stack: Packed) -> bool:
    return math.prod(stack.shape[1:]) * bits_of(stack.dtype) % 8 == 0


def _narrow_type(scheme: str | None, options: dict[str, Any]) -> str:
    dtype = options.get("dtype")
    return find_scheme(str(scheme)).dtype if dtype is None else name_of(dtype)


def _form(q: Any) -> tuple[Any, ...]:
    return q.values.dtype, q.values.shape, q.block_shape, q.source_dtype, q.global_scale is None


def dequantize_many(results: Iterable[Quantized], dtype: Any = None, **options: Any) -> list[Any]:
    """What `dequantize` gives for each. Results that shared a launch are views of one tensor."""
    given = _listed(results)

    def alone(place: int) -> Any:
        return calls.dequantize(given[place], dtype, **options)

    if not _can_share(options) or not all(isinstance(q, Quantized) for q in given):
        return [alone(place) for place in range(len(given))]

    def together(places: Sequence[int], addresses: list[int]) -> Sequence[Any] | None:
        members = [given[place] for place in places]
        first = members[0]
        narrow, form = name_of(first.values.dtype), _form(first)
        # A separate call checks a member's scales, which are known from then on.
        if not all(
            _form(q) == form
            and q.zero_point is q.origin is None
            and hasattr(q.scale, "is_cuda")
            and checked_scales.are_known(q, narrow)
            for q in members
        ):
            return None
        scales = _addresses([q.scale for q in members])
        global_scales = [] if form[-1] else _addresses([q.global_scale for q in members])
        if (
            scales is None
            or global_scales is None
            or first.scale.device != storage_of(first.values).device
        ):
            return None
        stack = _Grouped(Group(addresses, scales, global_scales)).dequantize(
            first, dtype, **options
        )
        return stack.unbind()  # type: ignore[no-any-return]

    values = [storage_of(q.values) for q in given]
    return _in_order(len(given), _each_group(values, together, alone))
