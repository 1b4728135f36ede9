"""convert, quantize and dequantize: their arguments and results, in this process or by a server."""

import math
import sys
import warnings
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from narrowcast._dtypes import is_paired, name_of
from narrowcast._errors import InvalidArgumentError
from narrowcast._kinds import Kind
from narrowcast._modes import Modes, checked_modes, mode_numbers
from narrowcast._operands import (
    as_numpy,
    checked_torch,
    fill,
    is_torch,
    shape_of,
    storage_of,
    unpaired,
)
from narrowcast._packed import Packed
from narrowcast._results import TENSORS, Counts, ErrorReport, Quantized, fetch_counts, fetch_seed
from narrowcast._scaling import Scaling, resolve_block, scale_shape, scheme_defaults
from narrowcast._torch.tracing import needs_gradient

NO_GRADIENT_FOR_SCALES = "quantize has no gradient for a scale; detach it"
_NONE_GIVEN = (None,) * 4


@dataclass(slots=True)
class Request:
    kind: Kind
    x: Any
    """Adopted by `kind`."""
    dtype: str
    modes: Modes
    scaling: Scaling | None = None
    wants_counts: bool = True
    report_error: bool = False
    restores: bool = False
    """Has a quantize give the dequantized values as its values."""
    origin: Any = None
    """What a dequantize passes its gradient on to."""


@dataclass(slots=True)
class Result:
    """Its tensors are of the request's kind."""

    values: Any
    counts: Any
    """Counts, or a tensor of their bytes. It may be None if they are not wanted."""
    scale: Any = None
    zero_point: Any = None
    global_scale: Any = None
    error: ErrorReport | None = None


class Operations(ABC):
    @abstractmethod
    def _kind_of(self, x: Any, differentiable: bool) -> Kind:
        """`differentiable` says that the result is to have a gradient."""

    @abstractmethod
    def _run(self, request: Request, out: Any, timeout: float | None) -> Result:
        """`out` is None, or has the result's type and shape and can be written."""

    def _cast_quickly(self, x: Any, dtype: Any) -> Any:
        """`convert` with no options, or None to leave it to the usual way."""
        return None

    def _have_filled(self, q: Quantized) -> None:  # noqa: B027
        """Its scales have just been overwritten with computed ones."""

    def convert(
        self,
        x: Any,
        dtype: Any,
        *,
        rounding: str | None = None,
        overflow: str | None = None,
        subnormals: str | None = None,
        seed: int | None = None,
        first_index: int = 0,
        out: Any = None,
        return_counts: bool = False,
        timeout: float | None = None,
    ) -> Any:
        """Casts `x` with one rounding. With `return_counts`, returns (result, Counts).

        Stochastic rounding draws a seed unless it is given one, and Counts reports it. If `x` is a
        shard, `first_index` is where it starts in the whole, flattened tensor.
        """
        given: tuple[Any, ...] = rounding, overflow, subnormals, seed
        plain = out is None and given == _NONE_GIVEN and not (first_index or return_counts)
        if plain and (quick := self._cast_quickly(x, dtype)) is not None:
            return quick
        kind = self._kind_of(x, needs_gradient(x))
        x = kind.adopt(x)
        numbers = mode_numbers(rounding=rounding, overflow=overflow, subnormals=subnormals)
        modes = _with_seed(checked_modes(numbers, seed, first_index), kind, x)
        request = Request(kind, x, name_of(dtype), modes, None, return_counts)
        result = self._deliver(request, is_paired(dtype), out, timeout)
        return (result.values, _report(result, request.modes)) if return_counts else result.values

    def quantize(
        self,
        x: Any,
        scheme: str | None = None,
        *,
        dtype: Any = None,
        rule: str | None = None,
        block_shape: Sequence[int] | None = None,
        scale: Any = None,
        zero_point: Any = None,
        global_scale: Any = None,
        value_range: Sequence[Any] | None = None,
        scale_dtype: Any = None,
        search: bool = False,
        importance: Any = None,
        rounding: str | None = None,
        overflow: str | None = None,
        subnormals: str | None = None,
        seed: int | None = None,
        first_index: int = 0,
        report_error: bool = False,
        out: Quantized | None = None,
        timeout: float | None = None,
    ) -> Quantized:
        """Quantizes by a named scheme, or to `dtype` by a `rule` or with a given `scale`.

        The other arguments override the scheme's. `value_range` is (lowest, highest), as two
        numbers or with an entry for each block, for the rule to use in place of the input's own.
        `search` tries several scales for each block. `importance` implies it, and is either the
        mean square of each column's activation, or their second moments, whole or in windows, with
        which rounding errors are fed back too.
        float64 and Python's own numbers are first rounded to float32, half to even. `out` is an
        earlier result of the same form, which is overwritten and returned.
        """
        origin = x if needs_gradient(x) else None
        kind = self._kind_of(x, False)
        x = _as_wide_float(kind.adopt(x), typed=hasattr(x, "dtype"))
        shape = shape_of(x)
        if scheme is not None:
            named_dtype, named_rule, named_block = scheme_defaults(scheme, len(shape))
            dtype, rule = named_dtype if dtype is None else dtype, rule or named_rule
            block_shape = named_block if block_shape is None else block_shape
        if dtype is None:
            raise InvalidArgumentError("give a scheme, or else a dtype with a rule or a scale")
        block = resolve_block(shape, () if block_shape is None else block_shape)
        scale_type = None if scale_dtype is None else name_of(scale_dtype)
        scaling = Scaling(
            True, block, rule, scale_type, scale, zero_point, global_scale, value_range
        )
        scaling.search, scaling.importance = bool(search) or importance is not None, importance
        numbers = mode_numbers(rounding=rounding, overflow=overflow, subnormals=subnormals)
        modes = _with_seed(checked_modes(numbers, seed, first_index), kind, x)
        request = Request(kind, x, name_of(dtype), modes, scaling, True, report_error)
        if out is not None:
            _check_quantized_out(out, shape, block)
        result = self._deliver(request, is_paired(dtype), out and out.values, timeout)
        q = Quantized(
            result.values,
            result.scale,
            block,
            result.zero_point,
            result.global_scale,
            name_of(x.dtype),
            result.counts,
            result.error,
            request.modes.seed,
            origin,
        )
        if out is None:
            return q
        _overwrite(out, q)
        self._have_filled(out)
        return out

    def dequantize(
        self,
        q: Quantized,
        dtype: Any = None,
        *,
        rounding: str | None = None,
        overflow: str | None = None,
        subnormals: str | None = None,
        seed: int | None = None,
        first_index: int = 0,
        out: Any = None,
        return_counts: bool = False,
        timeout: float | None = None,
    ) -> Any:
        """(values - zero_point) * scale, in the type that was quantized unless `dtype` is given."""
        if not hasattr(q, "block_shape"):
            raise InvalidArgumentError(
                f"dequantize takes a Quantized, not a {type(q).__name__}; build one with "
                "narrowcast.Quantized(values, scale)"
            )
        origin = getattr(q, "origin", None)
        inputs = origin, q.values, q.scale, q.global_scale
        kind = self._kind_of(q.values, any(map(needs_gradient, inputs)))
        x = kind.adopt(q.values)
        scaling = Scaling.of_quantized(q, shape_of(x))
        to = name_of(q.source_dtype if dtype is None else dtype)
        numbers = mode_numbers(rounding=rounding, overflow=overflow, subnormals=subnormals)
        modes = _with_seed(checked_modes(numbers, seed, first_index), kind, x)
        request = Request(kind, x, to, modes, scaling, return_counts, origin=origin)
        result = self._deliver(request, False, out, timeout)
        return (result.values, _report(result, request.modes)) if return_counts else result.values

    def _deliver(self, request: Request, paired: bool, out: Any, timeout: float | None) -> Result:
        """`paired` asks for torch's float4_e2m1fn_x2."""
        scaling = request.scaling
        if scaling and scaling.quantizes and not request.kind.is_traced:
            _warn_if_learned(scaling.scale, scaling.global_scale)
        if out is None and not paired:
            return self._run(request, None, timeout)
        if out is not None:
            _check_out(request, out)
            paired = is_paired(out.dtype)
        if paired and not (is_torch(storage_of(request.x)) and shape_of(request.x)[-1] % 2 == 0):
            raise InvalidArgumentError(
                "float4_e2m1fn_x2 needs a torch tensor whose last dimension is even; ask for "
                "float4_e2m1fn"
            )
        # The memory of these does not hold their elements one for one, so torch fills them.
        through_torch = paired or request.kind.is_traced or (is_torch(out) and out.is_neg())
        result = self._run(request, None if through_torch else out, timeout)
        if paired:
            *outer, last = request.x.shape
            pairs = result.values.data.view(*outer, last // 2)
            result.values = pairs.view(sys.modules["torch"].float4_e2m1fn_x2)
            if out is not None:
                out.view(pairs.dtype).copy_(pairs)
        elif through_torch:
            storage_of(out).copy_(sys.modules["torch"].as_tensor(storage_of(result.values)))
        if out is not None:
            result.values = out
        return result


def _report(result: Result, modes: Modes) -> Counts:
    return replace(fetch_counts(result.counts), seed=fetch_seed(modes.seed))


def _warn_if_learned(scale: Any, global_scale: Any) -> None:
    if needs_gradient(scale) or needs_gradient(global_scale):
        warnings.warn(NO_GRADIENT_FOR_SCALES, stacklevel=4)


def _with_seed(modes: Modes, kind: Kind, x: Any) -> Modes:
    if modes.seed is None and modes.has("rounding", "stochastic"):
        return Modes(modes.numbers, kind.draw_seed(x), modes.first_index)
    return modes


def _as_wide_float(x: Any, typed: bool) -> Any:
    """`typed` is false for Python's own numbers, whose type is only NumPy's guess."""
    if typed and name_of(x.dtype) != "float64":
        return x
    if is_torch(x):
        return x.float()
    with np.errstate(over="ignore"):
        return (as_numpy(x) if isinstance(x, Packed) else x).astype(np.float32)


def _check_quantized_out(out: Any, shape: tuple[int, ...], block: tuple[int, ...]) -> None:
    if not isinstance(out, Quantized):
        raise InvalidArgumentError(f"out must be a Quantized, not a {type(out).__name__}")
    wanted = scale_shape(shape, block)
    if math.prod(getattr(out.scale, "shape", ())) != math.prod(wanted):
        raise InvalidArgumentError(f"out.scale must be a tensor of shape {list(wanted)}")


def _overwrite(out: Quantized, q: Quantized) -> None:
    """Its values have been written already."""
    for name in TENSORS[1:]:
        target, made = getattr(out, name), getattr(q, name)
        if _form_of(target) != _form_of(made):
            raise InvalidArgumentError(f"out.{name} must be {_form_of(made)}")
        if made is not None:
            fill(target, made)
    vars(out).update({name: value for name, value in vars(q).items() if name not in TENSORS})


def _form_of(tensor: Any) -> str:
    if not hasattr(tensor, "dtype"):
        return repr(tensor)
    return f"{name_of(tensor.dtype)} of shape {list(tensor.shape)}"


def _check_out(request: Request, out: Any) -> None:
    target = unpaired(out) if is_torch(out) else out
    shape = tuple(request.x.shape)
    if not hasattr(target, "dtype") or (name_of(target.dtype), tuple(target.shape)) != (
        request.dtype,
        shape,
    ):
        raise InvalidArgumentError(f"out must be {request.dtype} of shape {list(shape)}")
    storage = storage_of(out)
    if is_torch(storage):
        if not request.kind.is_traced:
            checked_torch(storage)
        repeats = zip(storage.shape, storage.stride(), strict=True)
        writable = not any(size > 1 and stride == 0 for size, stride in repeats)
    else:
        writable = getattr(getattr(storage, "flags", None), "writeable", hasattr(storage, "flags"))
    if not writable:
        raise InvalidArgumentError("out is read-only, or its elements share memory")
