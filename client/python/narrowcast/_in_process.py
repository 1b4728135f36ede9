"""Converts in this process, on the device that the tensor lies on."""

import math
import os
import sys
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from narrowcast._dtypes import Array, bits_of, byte_size, name_of
from narrowcast._engine import engine
from narrowcast._errors import InvalidArgumentError
from narrowcast._kinds import NUMPY, Kind, kind_of
from narrowcast._operands import Shape, as_numpy, is_torch, shape_of, storage_of
from narrowcast._operations import Operations, Request, Result
from narrowcast._results import Counts, ErrorReport
from narrowcast._scaling import Scaling, as_float32
from narrowcast._wire import DATA_TYPES, SCALE_RULES

if TYPE_CHECKING:
    from narrowcast import _native

# As engine::Purpose numbers them.
_SCALE, _ZERO_POINT, _GLOBAL_SCALE, _COUNTS, _ERROR_SUMS, _IMPORTANCE_FAULT = range(6)
# No smaller tensor is shared among threads, so their limit need not be looked up.
_LEAST_THREADED_ELEMENTS = 1 << 16


class Memory:
    """Keeps alive whatever the engine has been given the address of, until the call is over."""

    __slots__ = ("_held", "_kind", "allocated")

    def __init__(self, kind: Kind) -> None:
        self._kind = kind
        self._held: list[Any] = []
        self.allocated: dict[int, Any] = {}

    def operand(self, x: Any, kind: Kind) -> "tuple[int, Shape, int]":
        dense = kind.dense(storage_of(x))
        self._held.append(dense)
        dtype, address = name_of(x.dtype), kind.address(dense)
        # A misaligned access is a fault that a GPU does not recover from.
        if kind.gpu is not None and address % byte_size(dtype, 1) != 0:
            raise InvalidArgumentError(f"the tensor's address is not aligned for {dtype}")
        return DATA_TYPES.number(dtype), tuple(x.shape), address

    def host_scaling(self, scaling: Scaling, shape: Shape) -> "list[_native.Operand]":
        """The given scale, zero point, global scale and range, in host memory."""
        arrays = map(scaling.on_host(shape).get, ("scale", "zero_point", "global_scale", "range"))
        return [None if array is None else self.operand(array, NUMPY) for array in arrays]

    def allocate(self, purpose: int, dtype: int, shape: Shape) -> int:
        tensor = self.allocated[purpose] = self._kind.empty(shape, DATA_TYPES.names[dtype])
        self._held.append(tensor)
        return self._kind.address(storage_of(tensor))


class InProcess(Operations):
    def _kind_of(self, x: Any) -> Kind:
        return kind_of(x)

    def _run(self, request: Request, out: Any, timeout: float | None) -> Result:
        kind, scaling = request.kind, request.scaling
        memory = Memory(kind)
        source = memory.operand(request.x, kind)
        direct = out is not None and _can_write_directly(request, source, out)
        if direct:
            values, target = out, memory.operand(out, kind_of(out))
        else:
            values = kind.empty(source[1], request.dtype)
            target = DATA_TYPES.number(request.dtype), source[1], kind.address(storage_of(values))
        scaling_on_gpu = scaling is not None and _is_used_where_it_lies(request, scaling)
        arguments = (
            source,
            target,
            *request.modes,
            None if scaling is None else _describe(request, scaling, scaling_on_gpu, memory),
        )
        if kind.gpu is None:
            result = _run_on_cpu(request, arguments, memory)
        else:
            result = self._run_on_gpu(request, arguments, memory, kind.gpu, scaling_on_gpu)

        if out is None:
            result.values = kind.finish(values)
        elif not direct:
            _fill(out, values, kind)
        if is_torch(out):  # So that autograd notices.
            sys.modules["torch"].autograd.graph.increment_version(out)
        if scaling is not None and scaling.quantizes:
            made = map(memory.allocated.get, (_SCALE, _ZERO_POINT, _GLOBAL_SCALE))
            result.scale, result.zero_point, result.global_scale = (
                None if tensor is None else kind.finish(tensor) for tensor in made
            )
        return result

    def _run_on_gpu(
        self,
        request: Request,
        arguments: "_native.Request",
        memory: Memory,
        gpu: int,
        scaling_on_gpu: bool,
    ) -> Result:
        kind, checks = request.kind, request.modes.has("overflow", "error")
        stream, counted = kind.stream(), request.wants_counts or checks
        engine.convert_on_gpu(
            arguments, memory.allocate, gpu, stream, scaling_on_gpu, counted, request.report_error
        )
        if not kind.has_streams:
            engine.await_stream(gpu, stream)
        result = Result(None, partial(_fetch_counts, kind, memory.allocated.get(_COUNTS)))
        fault = memory.allocated.get(_IMPORTANCE_FAULT)
        if (fault is not None and _fetch(kind, fault).any()) or (
            checks and _fetch_counts(kind, memory.allocated[_COUNTS]) != Counts()
        ):
            # The CPU finds the first element that is at fault, and raises the error that names it.
            self._run(replace(request, kind=NUMPY, x=as_numpy(request.x)), None, None)
        if request.report_error:
            sums = _fetch(kind, memory.allocated[_ERROR_SUMS])
            result.error = ErrorReport(*engine.read_error_sums(NUMPY.address(sums)))
        return result


def _run_on_cpu(request: Request, arguments: "_native.Request", memory: Memory) -> Result:
    threads = 0 if math.prod(request.x.shape) < _LEAST_THREADED_ELEMENTS else _thread_limit()
    overflow, nan, largest, snr_db = engine.convert_on_cpu(
        arguments, memory.allocate, request.report_error, threads
    )
    result = Result(None, Counts(overflow, nan) if request.wants_counts else Counts)
    if request.report_error:
        result.error = ErrorReport(largest, snr_db)
    return result


def _thread_limit() -> int:
    """torchrun and its like set this so that their processes do not each take every core."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return min(int(limit), 1024) if limit.isdecimal() else 0


def _fetch(kind: Kind, result: Any) -> Array:
    kind.synchronize()
    return as_numpy(result)


def _fetch_counts(kind: Kind, counts: Any) -> Counts:
    return Counts(*_fetch(kind, counts).view(np.uint64).tolist())


def _is_used_where_it_lies(request: Request, scaling: Scaling) -> bool:
    """Otherwise the scaling's tensors are brought to the host, where their values are checked."""
    gpu = request.kind.gpu
    if gpu is None or scaling.value_range is not None or request.modes.has("overflow", "error"):
        return False
    given = (scaling.scale, scaling.zero_point, scaling.global_scale)
    if not all(tensor is None or kind_of(tensor).gpu == gpu for tensor in given):
        return False
    # Other types are rounded to float32 first.
    return (scaling.scale is None or bits_of(name_of(scaling.scale.dtype)) < 64) and (
        scaling.global_scale is None or name_of(scaling.global_scale.dtype) == "float32"
    )


def _describe(
    request: Request, scaling: Scaling, on_gpu: bool, memory: Memory
) -> "_native.Scaling":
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


def _fill(out: Any, values: Any, kind: Kind) -> None:
    """For an `out` that is strided, or is not packed."""
    if storage_of(out) is not out:
        raise InvalidArgumentError("the data of a Packed out must be contiguous")
    if kind.gpu is None:
        as_numpy(out)[...] = as_numpy(values)
    else:
        out[...] = values


_here = InProcess()
convert, quantize, dequantize = _here.convert, _here.quantize, _here.dequantize
