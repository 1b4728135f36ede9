"""How a conversion rounds, and what it does at the ends of the range."""

import operator
from typing import Any, NamedTuple

from narrowcast._errors import InvalidArgumentError
from narrowcast._wire import MODES

_DEFAULT_NUMBERS = (0,) * len(MODES)


class Modes(NamedTuple):
    numbers: tuple[int, ...] = _DEFAULT_NUMBERS
    """As in the proto, for each of MODES."""
    seed: Any = None
    """An integer, or one that torch has drawn: a tensor on the input's device."""
    first_index: int = 0

    def by_key(self) -> dict[str, int]:
        return dict(zip(MODES, self.numbers, strict=True))

    def has(self, key: str, name: str) -> bool:
        return any(self.numbers) and self.by_key()[key] == MODES[key].number(name)


def mode_numbers(**names: str | None) -> tuple[int, ...]:
    """It takes a name or None for each of MODES."""
    return tuple([0 if names[key] is None else MODES[key].number(names[key]) for key in MODES])


def _whole_number(name: str, value: Any, bits: int) -> int:
    if not isinstance(value, int) and hasattr(value, "__index__"):
        value = operator.index(value) if not hasattr(value, "node") else value  # torch's SymInt.
    if not hasattr(value, "__index__") or not 0 <= value < 2**bits:
        raise InvalidArgumentError(
            f"{name} is {value!r}, but must be an integer from 0 to 2**{bits} - 1"
        )
    whole: int = value
    return whole


def checked_modes(numbers: tuple[int, ...], seed: Any, first_index: Any) -> Modes:
    return Modes(
        numbers,
        None if seed is None else _whole_number("seed", seed, 64),
        _whole_number("first_index", first_index, 63),
    )
