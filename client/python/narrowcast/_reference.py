"""Test vectors for a device, and the rule that it follows."""

import json
from dataclasses import dataclass, field
from typing import Any

from narrowcast._dtypes import Array, from_bytes, name_of
from narrowcast._engine import engine
from narrowcast._errors import InvalidArgumentError
from narrowcast._kinds import NUMPY
from narrowcast._local.calls import convert
from narrowcast._local.memory import Memory
from narrowcast._operands import as_numpy
from narrowcast._wire import DATA_TYPES


@dataclass(frozen=True)
class Identification:
    """What `narrowcast identify --json` prints. `str` gives it in words."""

    matches: list[dict[str, Any]]
    """Every rule that explains the outputs. Those of one "group" are alike for every input."""
    separating_inputs: list[dict[str, str]]
    """If there are several groups, the "value" and "bits" of inputs that tell them apart."""
    text: str = field(repr=False)
    nearest: dict[str, str] | None = None
    """This and the next are only for when there are no matches."""
    misses: list[dict[str, Any]] = field(default_factory=list)

    def __str__(self) -> str:
        return self.text


def vectors(source: Any, target: Any, **rule: Any) -> Any:
    """The inputs that tell apart all rules for converting `source` to `target`, in NumPy.

    Given any of `convert`'s rounding, overflow, subnormals and seed, it returns those inputs and
    their expected outputs.
    """
    name = name_of(source)
    count, data = engine.make_vectors(DATA_TYPES.number(name), DATA_TYPES.number(name_of(target)))
    inputs: Array = from_bytes(data, name, (count,))
    return (inputs, convert(inputs, target, **rule)) if rule else inputs


def identify(given: Any, /, *others: Any) -> Identification:
    """Names the rules that explain a device's outputs.

    Call it as `identify(inputs, outputs)`, or as `identify(function, source, target)` with a
    function that takes a NumPy array of `source` and returns any tensor of `target`.
    """
    if len(others) != (2 if callable(given) else 1):
        raise InvalidArgumentError("give (inputs, outputs), or (function, source, target)")
    if callable(given):
        inputs = vectors(*others)
        outputs = as_numpy(given(inputs.copy()))
        if (got := name_of(outputs.dtype)) != (wanted := name_of(others[1])):
            raise InvalidArgumentError(f"the function returned {got}, not {wanted}")
    else:
        inputs, outputs = as_numpy(given), as_numpy(others[0])
    memory = Memory(NUMPY)
    report = json.loads(engine.identify(*(memory.operand(x, NUMPY) for x in (inputs, outputs))))
    names = Identification.__dataclass_fields__
    return Identification(**{name: value for name, value in report.items() if name in names})
