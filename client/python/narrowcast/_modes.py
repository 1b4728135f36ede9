"""How a conversion rounds, and what it does at the ends of the range."""

import operator
import secrets
from typing import Any, NamedTuple

from narrowcast._errors import InvalidArgumentError
from narrowcast._wire import MODES


class Modes(NamedTuple):
    numbers: tuple[int, ...] = (0,) * len(MODES)
    """As in the proto, for each of MODES."""
    seed: int | None = None

    def by_key(self) -> dict[str, int]:
        return dict(zip(MODES, self.numbers, strict=True))

    def has(self, key: str, name: str) -> bool:
        return self is not _DEFAULT and self.by_key()[key] == MODES[key].number(name)


_DEFAULT = Modes()
_NONE_GIVEN = dict.fromkeys(MODES)


def read_modes(seed: Any, **names: str | None) -> Modes:
    """It takes a name or None for each of MODES, and draws a seed if one is needed."""
    if seed is None and names == _NONE_GIVEN:
        return _DEFAULT
    modes = Modes(tuple(values.number(names[key]) for key, values in MODES.items()))
    if seed is None:
        seed = secrets.randbits(64) if modes.has("rounding", "stochastic") else None
    elif not hasattr(seed, "__index__") or not 0 <= (seed := operator.index(seed)) < 2**64:
        raise InvalidArgumentError(f"seed is {seed!r}, but must be an integer from 0 to 2**64 - 1")
    return Modes(modes.numbers, seed)
