"""Has the engine run one request, on tensors whose memory can be read."""

import math
import os
import sys
from dataclasses import dataclass, field, replace
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from narrowcast._dtypes import bits_of, byte_size, name_of
from narrowcast._engine import engine
from narrowcast._errors import InvalidArgumentError
from narrowcast._kinds import NUMPY, Kind, kind_of
from narrowcast._local import checked_scales
from narrowcast._local import memory as purposes
from narrowcast._local.memory import Memory
from narrowcast._modes import Modes
from narrowcast._operands import Shape, as_numpy, fill, is_torch, shape_of, storage_of
from narrowcast._operations import Request, Result
from narrowcast._packed import Packed
from narrowcast._results import Counts, ErrorReport, Quantized, fetch_counts, fetch_seed
from narrowcast._scaling import Scaling, as_float32
from narrowcast._wire import DATA_TYPES, SCALE_RULES

if TYPE_CHECKING:
    from narrowcast import _native

# No smaller tensor is shared among threads, so their limit need not be looked up.
_LEAST_THREADED_ELEMENTS = 1 << 16
# The CPU searches so many for a fault sooner than a GPU could halve them again.
_SEARCHED_ON_HOST = 1 << 16


@dataclass
class Group:
    """The addresses of CUDA tensors like a request's, as engine::StreamWork takes them. The results
    are stacks, and one of packed elements has a row of bytes for each member."""

    inputs: list[int]
    scales: list[int] = field(default_factory=list)
    global_scales: list[int] = field(default_factory=list)


def run(request: Request, out: Any = None, group: Group | None = None) -> Result:
    """`out` is None, or has the result's type and shape and can be written."""
    kind, scaling = request.kind, request.scaling
    memory = Memory(kind)
    source = memory.operand(request.x, kind)
    direct = out is not None and _can_write_directly(request, source, out)
    if direct:
        values, target = out, memory.operand(out, kind_of(out))
    else:
        values = _empty(kind, source[1], request.dtype, group)
        target = DATA_TYPES.number(request.dtype), source[1], kind.address(storage_of(values))
    if kind.gpu is None:
        result = _run_on_cpu(request, source, target, memory)
    else:
        result = _run_on_gpu(request, source, target, memory, group)

    if out is not None and not direct:
        fill(out, values)
    if is_torch(out):  # So that autograd notices.
        sys.modules["torch"].autograd.graph.increment_version(out)
    if result.values is not None:  # They are restored already.
        return result
    result.values = out if out is not None else kind.finish(values)
    if scaling is None or not scaling.quantizes:
        return result
    made = map(memory.allocated.get, (purposes.SCALE, purposes.ZERO_POINT, purposes.GLOBAL_SCALE))
    result.scale, result.zero_point, result.global_scale = (
        None if tensor is None else kind.finish(tensor) for tensor in made
    )
    if request.restores:
        return _restored(request, result)
    if kind.gpu is not None:
        checked_scales.remember(result, request.dtype)
    return result


def _empty(kind: Kind, shape: Shape, dtype: str, group: Group | None) -> Any:
    if group is None:
        return kind.empty(shape, dtype)
    if bits_of(dtype) >= 8:
        return kind.empty((len(group.inputs), *shape), dtype)
    return kind.empty((len(group.inputs), byte_size(dtype, math.prod(shape))), "uint8")


def _restored(request: Request, result: Result) -> Result:
    assert request.scaling is not None
    q = Quantized(
        result.values, result.scale, request.scaling.block, result.zero_point, result.global_scale
    )
    scaling = Scaling.of_quantized(q, shape_of(request.x))
    values = request.kind.adopt(q.values)
    back = run(Request(request.kind, values, name_of(request.x.dtype), Modes(), scaling, False))
    return Result(back.values, result.counts)


def _run_on_cpu(
    request: Request, source: "_native.Operand", target: "_native.Operand", memory: Memory
) -> Result:
    numbers, seed, first_index = request.modes
    scaling = _describe(request, False, memory)
    threads = 0 if math.prod(request.x.shape) < _LEAST_THREADED_ELEMENTS else _thread_limit()
    overflow, nan, largest, snr_db = engine.convert_on_cpu(
        (source, target, numbers, fetch_seed(seed), first_index, scaling),
        memory.allocate,
        request.report_error,
        threads,
    )
    result = Result(None, Counts(overflow, nan))
    if request.report_error:
        result.error = ErrorReport(largest, snr_db)
    return result


def _run_on_gpu(
    request: Request,
    source: "_native.Operand",
    target: "_native.Operand",
    memory: Memory,
    group: Group | None,
) -> Result:
    """The result has values only if they are restored."""
    result = _launch(request, source, target, memory, group)
    fault = memory.allocated.get(purposes.IMPORTANCE_FAULT)
    if fault is not None and as_numpy(fault).any():
        _run_on_host(request)
    if request.modes.has("overflow", "error") and _is_out_of_range(request, result):
        _run_on_host(_narrowed_to_the_fault(request))
    if request.report_error:
        sums = as_numpy(memory.allocated[purposes.ERROR_SUMS])
        result.error = ErrorReport(*engine.read_error_sums(NUMPY.address(sums)))
    return result


def _launch(
    request: Request,
    source: "_native.Operand",
    target: "_native.Operand",
    memory: Memory,
    group: Group | None = None,
) -> Result:
    kind, (numbers, seed, first_index) = request.kind, request.modes
    assert kind.gpu is not None
    on_gpu = request.scaling is not None and _is_used_where_it_lies(request, request.scaling)
    if on_gpu and group is None:
        _check_scales(request, source, target)
    restored, extras = None, None
    drawn = is_torch(seed)
    if drawn or group is not None or request.restores:
        if request.restores:
            restored = kind.empty(tuple(request.x.shape), name_of(request.x.dtype))
        group = group or Group([])
        extras = (
            seed.data_ptr() if drawn else 0,
            0 if restored is None else kind.address(restored),
            group.inputs,
            group.scales,
            group.global_scales,
        )
    scaling, stream = _describe(request, on_gpu, memory), kind.stream()
    engine.convert_on_gpu(
        (source, target, numbers, 0 if drawn else seed, first_index, scaling),
        memory.allocate,
        kind.gpu,
        stream,
        on_gpu,
        request.wants_counts or request.modes.has("overflow", "error"),
        request.report_error,
        extras,
    )
    if not kind.has_streams:
        engine.await_stream(kind.gpu, stream)
    return Result(restored, memory.allocated.get(purposes.COUNTS))


def _check_scales(request: Request, source: "_native.Operand", target: "_native.Operand") -> None:
    """A graph that is being captured cannot wait for them."""
    scaling = request.scaling
    assert scaling is not None
    narrow = request.dtype if scaling.quantizes else name_of(request.x.dtype)
    if checked_scales.are_known(scaling, narrow, scaling.quantizes) or request.kind.is_capturing():
        return
    memory = Memory(NUMPY)
    alone = replace(request, scaling=replace(scaling, search=False, importance=None))
    engine.check_scaling(
        (source, target, Modes().numbers, None, 0, _describe(alone, False, memory))
    )
    checked_scales.remember(scaling, narrow, scaling.quantizes)


def _run_on_host(request: Request) -> None:
    """The CPU finds the first element that is at fault, and raises the error that names it."""
    run(replace(request, kind=NUMPY, x=as_numpy(request.x)))


@cache
def _holds_nan(dtype: str) -> bool:
    cast = run(Request(NUMPY, np.full(1, np.nan, np.float32), dtype, Modes())).values
    return bool(np.isnan(cast.astype(np.float32)).all())


def _is_out_of_range(request: Request, result: Result) -> bool:
    counts = fetch_counts(result.counts)
    return counts.overflow > 0 or (counts.nan > 0 and not _holds_nan(request.dtype))


def _narrowed_to_the_fault(request: Request) -> Request:
    """Halves a cast on the GPU, keeping the part that has the first element out of range."""
    if request.scaling is not None or isinstance(request.x, Packed):
        return request
    kind, modes = request.kind, request.modes
    rest, first = request.x.reshape(-1), modes.first_index
    scratch = kind.empty((len(rest) // 2,), request.dtype)
    while len(rest) > _SEARCHED_ON_HOST:
        half = len(rest) // 2
        part = replace(request, x=rest[:half], modes=modes._replace(first_index=first))
        memory = Memory(kind)
        target = DATA_TYPES.number(request.dtype), (half,), kind.address(storage_of(scratch))
        if _is_out_of_range(part, _launch(part, memory.operand(part.x, kind), target, memory)):
            rest = part.x
        else:
            rest, first = rest[half:], first + half
    return replace(request, x=rest, modes=modes._replace(first_index=first))


def _thread_limit() -> int:
    """torchrun and its like set this so that their processes do not each take every core."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return min(int(limit), 1024) if limit.isdecimal() else 0


def _is_used_where_it_lies(request: Request, scaling: Scaling) -> bool:
    """Otherwise the scaling's tensors are brought to the host, where their values are checked."""
    gpu = request.kind.gpu
    if gpu is None or scaling.value_range is not None:
        return False
    given = (scaling.scale, scaling.zero_point, scaling.global_scale)
    if not all(tensor is None or kind_of(tensor).gpu == gpu for tensor in given):
        return False
    # Other types are rounded to float32 first.
    return (scaling.scale is None or bits_of(name_of(scaling.scale.dtype)) < 64) and (
        scaling.global_scale is None or name_of(scaling.global_scale.dtype) == "float32"
    )


def _describe(request: Request, on_gpu: bool, memory: Memory) -> "_native.Scaling | None":
    if (scaling := request.scaling) is None:
        return None
    if on_gpu:
        given = (scaling.scale, scaling.zero_point, scaling.global_scale, None)
        operands = [
            None if t is None else memory.operand(kind_of(t).adopt(t), kind_of(t)) for t in given
        ]
    else:
        operands = memory.host_scaling(scaling, shape_of(request.x))
    scale, zero_point, global_scale, ranges = operands
    return (
        scaling.quantizes,
        scaling.block,
        SCALE_RULES.number(scaling.rule),
        DATA_TYPES.number(scaling.scale_dtype),
        scale,
        zero_point,
        global_scale,
        ranges,
        scaling.search,
        None
        if scaling.importance is None
        else _importance(request.kind, scaling.importance, memory),
    )


def _importance(kind: Kind, given: Any, memory: Memory) -> "_native.Operand":
    """As float32, on the input's device."""
    own = kind_of(given)
    if kind.gpu is None:
        return memory.operand(as_float32(given), NUMPY)
    if own.gpu == kind.gpu and name_of(given.dtype) == "float32":
        return memory.operand(own.adopt(given), own)
    return memory.operand(kind.wrap(as_float32(given)), kind)


def _can_write_directly(request: Request, source: tuple[int, Shape, int], out: Any) -> bool:
    kind, storage = kind_of(out), storage_of(out)
    if kind.gpu != request.kind.gpu:
        raise InvalidArgumentError("out is not on the input's device")
    if kind.dense(storage) is not storage:
        return False
    count, start, target = math.prod(source[1]), source[2], kind.address(storage)
    ends = (
        start + byte_size(name_of(request.x.dtype), count),
        target + byte_size(request.dtype, count),
    )
    if max(start, target) < min(ends):
        raise InvalidArgumentError("out overlaps the input")
    return True
