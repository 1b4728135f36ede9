"""The service's messages, and the engine's tables of names.

`./dev generate` writes the two files that they are read from. Unlike generated code,
converter.binpb works with whichever protobuf release the user has.
"""

import json
from collections.abc import Mapping
from importlib import resources
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from narrowcast._errors import unknown_name

Message = Any

SERVICE = "/narrowcast.v1.ConverterService/"

TABLES = json.loads(resources.files(__package__).joinpath("tables.json").read_bytes())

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

    def __init__(self, field: Any, label: str, separator: str, aliases: Mapping[str, str]) -> None:
        unspecified, *values = field.enum_type.values
        prefix = unspecified.name.removesuffix("UNSPECIFIED")
        self._label, self._separator = label, separator
        self.names = {v.number: self._spell(v.name.removeprefix(prefix)) for v in values}
        self._numbers = {name: number for number, name in self.names.items()}
        self._numbers |= {alias: self._numbers[meaning] for alias, meaning in aliases.items()}

    def _spell(self, name: str) -> str:
        return name.lower().replace("-", "_").replace("_", self._separator)

    def number(self, name: str | None) -> int:
        if name is None:
            return 0
        name = str(name)
        if number := self._numbers.get(name) or self._numbers.get(self._spell(name)):
            return int(number)
        raise unknown_name(self._label, name, self.names.values())


_FIELDS = ConvertRequest.DESCRIPTOR.fields_by_name
DATA_TYPES = Enum(_FIELDS["output_dtype"], "dtype", "_", TABLES["type_aliases"])
SCALE_RULES = Enum(_FIELDS["quantize"].message_type.fields_by_name["rule"], "rule", "-", {})
MODES = {m["key"]: Enum(_FIELDS[m["key"]], m["key"], "-", m["aliases"]) for m in TABLES["modes"]}
