"""How a conversion rounds, and what it does at the ends of the range."""

import operator
import secrets
from typing import Any, NamedTuple

from narrowcast._errors import InvalidArgumentError
from narrowcast._wire import OVERFLOWS, ROUNDINGS, SUBNORMALS

_STOCHASTIC = ROUNDINGS.number("stochastic")


class Modes(NamedTuple):
    """By their names and numbers in the proto."""

    rounding: int = 0
    overflow: int = 0
    subnormals: int = 0
    seed: int | None = None

    @property
    def refuses_overflow(self) -> bool:
        return self.overflow == OVERFLOWS.number("error")

    @property
    def flushes(self) -> bool:
        return self.subnormals > SUBNORMALS.number("keep")


_DEFAULT = Modes()


def read_modes(rounding: Any, overflow: Any, subnormals: Any, seed: Any) -> Modes:
    """It draws a seed if one is needed."""
    if rounding is None and overflow is None and subnormals is None and seed is None:
        return _DEFAULT
    number = ROUNDINGS.number(rounding)
    if seed is None:
        seed = secrets.randbits(64) if number == _STOCHASTIC else None
    elif not hasattr(seed, "__index__") or not 0 <= (seed := operator.index(seed)) < 2**64:
        raise InvalidArgumentError(f"seed is {seed!r}, but must be an integer from 0 to 2**64 - 1")
    return Modes(number, OVERFLOWS.number(overflow), SUBNORMALS.number(subnormals), seed)
