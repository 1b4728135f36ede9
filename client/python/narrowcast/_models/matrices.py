"""The matrices of a plan, and where they lie in a loaded model.

transformers renames, joins, stacks and transposes weights as it loads them. The numbers stay the
same, so a matrix is found by those.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch

from narrowcast._checkpoints import Plan
from narrowcast._dtypes import from_bytes
from narrowcast._engine import engine
from narrowcast._kinds import torch_kind
from narrowcast._models.stored_names import LEADING, leading_bytes, likeness
from narrowcast._steps import Step
from narrowcast._wire import DATA_TYPES

_BAND_ELEMENTS = 1 << 21


@dataclass(frozen=True)
class Matrix:
    step: Step
    number: int
    """In the step, which may be a stack."""


@dataclass
class Found:
    matrix: Matrix
    stored: torch.Tensor
    """Its numbers in the checkpoint, on the model's device."""
    loaded: torch.Tensor
    """A view of its rows in the model."""


def read(plan: Plan, matrix: Matrix, rows: int, columns: int, device: Any = "cpu") -> torch.Tensor:
    """Its first rows and columns. Bands go through memory that stays in the host's cache."""
    step, band = matrix.step, max(_BAND_ELEMENTS // columns, 1)

    def read_band(top: int) -> Any:
        first, count = matrix.number * step.rows + top, min(band, rows - top)
        stored = engine.read_planned_input(plan.native, step.index, first, count, columns)
        assert stored is not None
        dtype, shape, data = stored
        return on_device.wrap(from_bytes(data, DATA_TYPES.names[dtype], shape))

    on_device = torch_kind(torch.device(device))
    return torch.cat([read_band(top) for top in range(0, rows, band)])


class Matrices:
    def __init__(self, plan: Plan, steps: Iterable[Step]) -> None:
        self.plan = plan
        self.all = [Matrix(step, number) for step in steps for number in range(step.matrices)]
        self._by_start: dict[object, list[Matrix]] = defaultdict(list)
        for matrix in self.all:
            columns = matrix.step.columns
            start = read(plan, matrix, 1, min(LEADING, columns))[0]
            self._by_start[leading_bytes(start), columns].append(matrix)
        self._claimed: dict[Matrix, tuple[str, int]] = {}

    def find(self, weight: torch.Tensor, loaded_name: str) -> list[Found]:
        """Those that the rows of `weight` start with, one after another."""
        found: list[Found] = []
        row = 0
        while row < len(weight) and (match := self._find_first(weight[row:], (loaded_name, row))):
            found.append(match)
            row += match.matrix.step.rows
        return found

    def _find_first(self, rows: torch.Tensor, place: tuple[str, int]) -> Found | None:
        """Of equal matrices, the one with the nearest name that no other place has taken."""
        alike = self._by_start.get((leading_bytes(rows[0]), rows.shape[1]), [])
        for matrix in sorted(alike, key=lambda m: likeness(m.step.name, place[0]), reverse=True):
            if self._claimed.get(matrix, place) != place:
                continue
            step = matrix.step
            stored = read(self.plan, matrix, step.rows, step.columns, rows.device)
            loaded = rows[: step.rows]
            # Either may be in the wider type.
            if torch.equal(stored.bfloat16(), loaded.bfloat16()):
                self._claimed[matrix] = place
                return Found(matrix, stored, loaded)
        return None
