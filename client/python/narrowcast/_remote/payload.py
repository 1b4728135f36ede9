"""Serializes a request with one copy of its input, where protobuf would make four under the GIL.

A parser merges messages that follow one another. So the input's data goes after the rest, as a
second request that has nothing else.
"""

from narrowcast._dtypes import Array
from narrowcast._wire import ConvertRequest, Message

_INPUT = ConvertRequest.DESCRIPTOR.fields_by_name["input"]
_DATA = _INPUT.message_type.fields_by_name["data"]
_LENGTH_DELIMITED = 2


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + _varint(number >> 7)


def _heading(field: int, size: int) -> bytes:
    return _varint(field << 3 | _LENGTH_DELIMITED) + _varint(size)


def serialize(request: Message, data: Array | None) -> bytes:
    """`data` is flat bytes."""
    rest: bytes = request.SerializeToString()
    if data is None:
        return rest
    inner = _heading(_DATA.number, data.size)
    return b"".join([rest, _heading(_INPUT.number, len(inner) + data.size), inner, data.data])
