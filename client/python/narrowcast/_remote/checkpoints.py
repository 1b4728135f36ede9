"""Has a server do the conversions that writing a checkpoint takes."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from narrowcast._dtypes import from_bytes
from narrowcast._errors import Error
from narrowcast._kinds import NUMPY
from narrowcast._local.memory import Memory
from narrowcast._modes import Modes
from narrowcast._operations import Request
from narrowcast._remote.conversion import Conversion
from narrowcast._results import TENSORS
from narrowcast._scaling import Scaling
from narrowcast._wire import DATA_TYPES, SCALE_RULES

if TYPE_CHECKING:
    from narrowcast import _native

_CAST, _QUANTIZE = 0, 1  # As engine::Operation numbers them.


def _array(stored: "_native.Stored") -> Any:
    return stored and from_bytes(stored[2], DATA_TYPES.names[stored[0]], stored[1])


def _scaling(operation: int, given: tuple[Any, ...]) -> Scaling | None:
    if operation == _CAST:
        return None
    block, rule, scale_type, scale, zero_point, global_scale, search, importance = given
    return Scaling(
        operation == _QUANTIZE,
        block,
        SCALE_RULES.names.get(rule),
        DATA_TYPES.names.get(scale_type),
        _array(scale),
        _array(zero_point),
        _array(global_scale),
        search=bool(search),
        importance=_array(importance),
    )


@contextmanager
def served_by(client: Any) -> "Iterator[tuple[str, _native.Converter]]":
    """Gives a name for the servers, and a function that the library's threads call."""
    failures: list[Exception] = []

    def convert(
        operation: int, x: "_native.Stored", to: int, given: tuple[Any, ...], report_error: bool
    ) -> tuple[Any, ...]:
        try:
            scaling = _scaling(operation, given)
            request = Request(
                NUMPY, _array(x), DATA_TYPES.names[to], Modes(), scaling, True, bool(report_error)
            )
            conversion = Conversion(client._transport, client._call(None), request)
            result, memory = conversion.run(), Memory(NUMPY)
        except Exception as failure:
            failures.append(failure)
            raise
        arrays = (getattr(result, name) for name in TENSORS)
        operands = [None if array is None else memory.operand(array, NUMPY) for array in arrays]
        counts = result.counts.overflow, result.counts.nan
        return memory, *operands, counts, conversion.error_sums()

    try:
        yield ", ".join(client._transport.channels.servers), convert
    except Error:
        if failures:
            raise failures[0] from None
        raise
