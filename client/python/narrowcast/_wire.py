"""The service's messages.

They are built from converter.binpb, which `./dev generate` compiles from the proto. Unlike
generated code, that works with whichever protobuf release the user has.
"""

import ctypes
from collections.abc import Iterator
from importlib import resources
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from numpy.typing import NDArray

from narrowcast._errors import InvalidArgumentError

Message = Any

SERVICE = "/narrowcast.v1.ConverterService/"

_pool = descriptor_pool.DescriptorPool()
_compiled = resources.files(__package__).joinpath("converter.binpb").read_bytes()
_pool.Add(descriptor_pb2.FileDescriptorSet.FromString(_compiled).file[0])


def message_class(name: str) -> Any:
    return message_factory.GetMessageClass(_pool.FindMessageTypeByName(f"narrowcast.v1.{name}"))


ConvertRequest = message_class("ConvertRequest")
ConvertResponse = message_class("ConvertResponse")
RegionSpan = message_class("RegionSpan")
ShareRegionRequest = message_class("ShareRegionRequest")
ShareRegionResponse = message_class("ShareRegionResponse")
GetServerInfoResponse = message_class("GetServerInfoResponse")


class Enum:
    """Translates between an enum's numbers and its names, as people spell them."""

    def __init__(self, name: str, label: str, separator: str) -> None:
        unspecified, *values = _pool.FindEnumTypeByName(f"narrowcast.v1.{name}").values
        prefix = unspecified.name.removesuffix("UNSPECIFIED")
        self._label, self._separator = label, separator
        self.names = {v.number: self._spell(v.name.removeprefix(prefix)) for v in values}
        self._numbers = {name: number for number, name in self.names.items()}

    def _spell(self, name: str) -> str:
        return name.lower().replace("-", "_").replace("_", self._separator)

    def number(self, name: str | None) -> int:
        if name is None:
            return 0
        if (number := self._numbers.get(self._spell(str(name)))) is None:
            known = ", ".join(self._numbers)
            raise InvalidArgumentError(f"{self._label} {name!r} is unknown; use one of {known}")
        return int(number)


DATA_TYPES = Enum("DataType", "dtype", "_")
ROUNDINGS = Enum("Rounding", "rounding", "-")
OVERFLOWS = Enum("Overflow", "overflow", "-")
SCALE_RULES = Enum("ScaleRule", "rule", "-")

# The protobuf library would copy a tensor's data twice each way, so what follows goes around it. It
# relies on a message being the same as its parts in a row.
_TENSOR_TAG = 1 << 3 | 2
_DATA_TAG = 3 << 3 | 2


def _varint(number: int) -> bytes:
    groups = bytearray()
    while number > 0x7F:
        groups.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*groups, number])


# The C API's way to make bytes that are to be filled in.
_blank_bytes = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_char_p, ctypes.c_ssize_t)(
    ("PyBytes_FromStringAndSize", ctypes.pythonapi)
)


def request_prefix(request: Message, data_size: int) -> bytes:
    """All that comes before its input's data."""
    field = _varint(_DATA_TAG) + _varint(data_size)
    tensor = _varint(_TENSOR_TAG) + _varint(len(field) + data_size)
    return b"".join([request.SerializeToString(), tensor, field])


def serialize_request(request: Message, data: NDArray[np.uint8]) -> bytes:
    """With `data`, which is contiguous, as its input's."""
    prefix = request_prefix(request, data.size)
    if data.size < 1 << 16:
        return prefix + data.tobytes()
    # gRPC takes only bytes, and every ordinary way to make them copies under the GIL.
    message: bytes = _blank_bytes(None, len(prefix) + data.size)
    address = np.frombuffer(message, np.uint8).ctypes.data
    (ctypes.c_char * len(prefix)).from_address(address).raw = prefix
    ctypes.memmove(address + len(prefix), data.ctypes.data, data.size)
    return message


def _read_varint(view: memoryview, at: int) -> tuple[int, int]:
    number = shift = 0
    while view[at] & 0x80:
        number |= (view[at] & 0x7F) << shift
        at, shift = at + 1, shift + 7
    return number | view[at] << shift, at + 1


def _fields(view: memoryview) -> Iterator[tuple[int, memoryview, memoryview]]:
    """Each field's tag, all its bytes, and its payload."""
    start = 0
    while start < len(view):
        tag, body = _read_varint(view, start)
        if tag & 7 == 2:
            size, body = _read_varint(view, body)
        else:
            size = {1: 8, 5: 4}.get(tag & 7) or _read_varint(view, body)[1] - body
        yield tag, view[start : body + size], view[body : body + size]
        start = body + size


def parse_response(raw: bytes | memoryview) -> tuple[Message, memoryview]:
    """The response without its output, and the output's data."""
    response, data = ConvertResponse(), memoryview(b"")
    for tag, whole, payload in _fields(memoryview(raw)):
        if tag == _TENSOR_TAG:
            data = next((body for inner, _, body in _fields(payload) if inner == _DATA_TAG), data)
        else:
            response.MergeFromString(bytes(whole))
    return response, data
