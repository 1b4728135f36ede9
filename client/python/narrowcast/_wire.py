"""The service's messages.

They are built from converter.binpb, which `./dev generate` compiles from the proto. Unlike
generated code, that works with whichever protobuf release the user has.
"""

from collections.abc import Mapping
from importlib import resources
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from narrowcast._errors import unknown_name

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

    def __init__(self, name: str, label: str, separator: str, aliases: Mapping[str, str]) -> None:
        unspecified, *values = _pool.FindEnumTypeByName(f"narrowcast.v1.{name}").values
        prefix = unspecified.name.removesuffix("UNSPECIFIED")
        self._label, self._separator = label, separator
        self.names = {v.number: self._spell(v.name.removeprefix(prefix)) for v in values}
        self._numbers = {name: number for number, name in self.names.items()}
        for meaning, others in aliases.items():
            self._numbers.update(dict.fromkeys(others.split(), self._numbers[meaning]))

    def _spell(self, name: str) -> str:
        return name.lower().replace("-", "_").replace("_", self._separator)

    def number(self, name: str | None) -> int:
        if name is None:
            return 0
        name = str(name)
        if number := self._numbers.get(name) or self._numbers.get(self._spell(name)):
            return int(number)
        raise unknown_name(self._label, name, self.names.values())


# The same as in kernels/names.cc, which a test checks.
TYPE_ALIASES = {
    "float64": "fp64 f64 double",
    "float32": "fp32 f32",
    "float16": "fp16 f16 half",
    "bfloat16": "bf16",
    "float8_e4m3fn": "fp8_e4m3 fp8_e4m3fn e4m3",
    "float8_e5m2": "fp8_e5m2 e5m2",
    "float8_e8m0fnu": "fp8_e8m0 e8m0",
    "float6_e2m3fn": "fp6_e2m3 e2m3",
    "float6_e3m2fn": "fp6_e3m2 e3m2",
    "float4_e2m1fn": "fp4_e2m1 e2m1",
    "float8_e3m4": "e3m4",
}
ROUNDING_ALIASES = {
    "half-even": "rne nearest-even",
    "half-away": "rna",
    "toward-zero": "rtz trunc truncate",
    "to-odd": "odd round-to-odd",
}

DATA_TYPES = Enum("DataType", "dtype", "_", TYPE_ALIASES)
ROUNDINGS = Enum("Rounding", "rounding", "-", ROUNDING_ALIASES)
OVERFLOWS = Enum("Overflow", "overflow", "-", {})
SUBNORMALS = Enum("Subnormals", "subnormals", "-", {})
SCALE_RULES = Enum("ScaleRule", "rule", "-", {})
