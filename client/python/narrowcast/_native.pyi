"""The engine. Types, modes and rules go by their numbers in the proto, and 0 is the default."""

from collections.abc import Callable
from typing import Any, TypeAlias

Shape: TypeAlias = tuple[int, ...]
# A type, a shape, and the address of the packed elements.
Operand: TypeAlias = tuple[int, Shape, int] | None
# Whether to quantize, the block shape, the rule, the scale's type, and then the given scale, zero
# point, global scale and range; whether to search; and the importance, on the input's device.
Scaling: TypeAlias = tuple[bool, Shape, int, int, Operand, Operand, Operand, Operand, bool, Operand]
# The input, the output, the modes in the order of their table, the seed and the first index.
Request: TypeAlias = tuple[Operand, Operand, tuple[int, ...], int | None, int, Scaling | None]
# The addresses of a seed and of the restored values, or 0, and a group's three lists.
Extras: TypeAlias = tuple[int, int, list[int], list[int], list[int]]
# Takes an engine::Purpose, a type and a shape, and returns the address of such a tensor.
Allocator: TypeAlias = Callable[[int, int, Shape], int]
Stored: TypeAlias = tuple[int, Shape, bytearray] | None
# Takes an engine::Operation, the input, the output's type, a scaling, and whether to report the
# error. The scaling is the block shape, the rule, the scale's type, the scale, the zero point, the
# global scale, whether to search, and the importance. It returns what keeps the results alive; the
# output, the scale, the zero point and the global scale; the two counts; and the error's sums.
Converter: TypeAlias = Callable[[int, Stored, int, tuple[Any, ...], bool], tuple[Any, ...]]

def convert_on_cpu(
    request: Request, allocate: Allocator, report_error: bool, threads: int, /
) -> tuple[int, int, float, float]:
    """Returns the overflow count, the NaN count, the largest error and the SNR."""

def convert_on_gpu(
    request: Request,
    allocate: Allocator | None,
    ordinal: int,
    stream: int,
    scaling_on_gpu: bool,
    counts: bool,
    report_error: bool,
    extras: Extras | None,
    /,
) -> None: ...
def check_scaling(request: Request, /) -> None:
    """It reads only the given scales, which are in host memory."""

def describe_scales(request: Request, /) -> tuple[int, int, int]:
    """It reads no tensor. Returns the scales' type, and whether there are zero points and a global
    scale."""

def read_error_sums(address: int, /) -> tuple[float, float]:
    """Returns the largest error and the SNR."""

def await_stream(ordinal: int, stream: int, /) -> None: ...
def address_of(contiguous_array: Any, /) -> int: ...
def addresses_if_alike(exchange_api: object, tensors: list[Any], /) -> list[int] | None:
    """If they are dense, aligned and not empty, and of one type and shape on one device. They must
    be of the class whose DLPack interface that is."""

def read_dlpack(capsule: object, /) -> tuple[int, Shape]:
    """Returns the address and the strides, which are empty if the tensor does not state them."""

def write_file(
    path: bytes, entries: list[tuple[str, Operand, int, Shape, Operand, Operand, Operand]], /
) -> None:
    """An entry is a name, the values, the type that they were quantized from or 0, the block
    shape, the scale, the zero point and the global scale."""

def read_file(path: bytes, /) -> list[tuple[str, Stored, int, Shape, Stored, Stored, Stored]]: ...
def plan_checkpoint(
    model: bytes, output: bytes, options: str, spell: Callable[[str], str], /
) -> object:
    """The options are JSON, and with "to" the plan dequantizes. `spell` is given other options that
    a refusal proposes, as JSON, and says how the user would give them."""

def plan_weights(model: str, options: str, spell: Callable[[str], str], /) -> str:
    """For tensors that the caller holds. All but `spell` are JSON."""

def describe_plan(plan: object, /) -> str:
    """Returns JSON."""

def read_planned_input(plan: object, step: int, row: int, rows: int, columns: int, /) -> Stored:
    """The first columns of some rows, which must lie in one of the step's matrices."""

def planned_global_scale(plan: object, step: int, /) -> float | None: ...
def write_checkpoint(
    plan: object, options: str, on_progress: Callable[[float], object], convert: Converter | None, /
) -> str:
    """The options and the summary that it returns are JSON."""

def make_vectors(source: int, target: int, /) -> tuple[int, bytearray]:
    """Returns their count, and their packed bytes."""

def identify(inputs: Operand, outputs: Operand, /) -> str:
    """Returns the report as JSON."""

def dump_tables() -> str:
    """Returns what tables.json has."""
