"""The steps of a checkpoint's plan, as the checkpoint library describes them."""

from dataclasses import dataclass
from typing import Any, NamedTuple


@dataclass(frozen=True)
class Form:
    """Arguments of `narrowcast.quantize`."""

    dtype: str
    rule: str
    block_shape: tuple[int, int]
    scale_dtype: str
    search: bool


class Part(NamedTuple):
    """A window into a stored tensor, whose leading dimensions count as its rows."""

    source: str
    row: int
    rows: int
    column: int
    columns: int
    transposed: bool


class Output(NamedTuple):
    name: str
    dtype: str
    shape: list[int]
    content: str | None
    """What a layout stores in it, if the step quantizes."""


@dataclass(frozen=True, eq=False)
class Step:
    """Writes one weight, which is `matrices` of `rows` by `columns`."""

    index: int
    name: str
    matrices: int
    rows: int
    columns: int
    is_copy: bool
    makes_keys: bool
    """Whether it belongs to an attention whose cache can have scales."""
    parts: list[Part]
    outputs: list[Output]
    form: Form | None
    fused: list[int]
    """The steps that share its global scale, itself too."""
    joint: str
    """What a loader joins it into, all in one scheme."""


def read_steps(described: list[dict[str, Any]]) -> list[Step]:
    def form(dtype: str, rule: str, block: list[int], scale_dtype: str, search: bool) -> Form:
        return Form(dtype, rule, (block[0], block[1]), scale_dtype, search)

    def nested(step: dict[str, Any]) -> dict[str, Any]:
        return {
            "parts": [Part(*part) for part in step["parts"]],
            "outputs": [Output(*output) for output in step["outputs"]],
            "form": step["form"] and form(*step["form"]),
        }

    return [Step(index, **step | nested(step)) for index, step in enumerate(described)]
