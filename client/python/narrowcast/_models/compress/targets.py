"""The matrices that a plan quantizes, and where they lie in a loaded model.

transformers renames, joins, stacks and transposes weights as it loads them. The numbers stay the
same, so a matrix is found by those.
"""

import json
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import torch

from narrowcast._checkpoints import Plan
from narrowcast._dtypes import from_bytes
from narrowcast._engine import engine
from narrowcast._kinds import torch_kind
from narrowcast._models.stored_names import LEADING, leading_bytes, likeness
from narrowcast._wire import DATA_TYPES


@dataclass(frozen=True)
class Form:
    """Arguments of `narrowcast.quantize`."""

    dtype: str
    rule: str
    block_shape: tuple[int, int]
    scale_dtype: str
    search: bool


@dataclass(frozen=True)
class Target:
    step: int
    matrix: int
    """Its number in the step, which may be a stack."""
    name: str
    rows: int
    columns: int
    form: Form


@dataclass(frozen=True)
class Found:
    target: Target
    stored: torch.Tensor
    """Its numbers in the checkpoint, on the model's device."""
    loaded: torch.Tensor
    """A view of its rows in the model."""


class Targets:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        described = json.loads(engine.describe_plan(plan.native))
        self.fingerprint: str = described["fingerprint"]
        self.partial_folder: str = described["partial_folder"]
        self.staging_folder: str = described["staging_folder"]
        self.all = [target for step in described["steps"] for target in _targets_of(step)]
        self._by_start: dict[object, list[Target]] = defaultdict(list)
        for target in self.all:
            start = self._read(target, 1, min(LEADING, target.columns))[0]
            self._by_start[leading_bytes(start), target.columns].append(target)
        self._claimed: dict[Target, tuple[str, int]] = {}

    def find(self, weight: torch.Tensor, loaded_name: str) -> list[Found]:
        """Those that the rows of `weight` start with, one after another."""
        found: list[Found] = []
        row = 0
        while row < len(weight) and (match := self._find_first(weight[row:], (loaded_name, row))):
            found.append(match)
            row += match.target.rows
        return found

    def global_scale(self, target: Target) -> float | None:
        """Fused layers must share it, so it is the plan's, from the original weights."""
        return engine.planned_global_scale(self._plan.native, target.step)

    def _find_first(self, rows: torch.Tensor, place: tuple[str, int]) -> Found | None:
        """Of equal matrices, the one with the nearest name that no other place has taken."""
        alike = self._by_start.get((leading_bytes(rows[0]), rows.shape[1]), [])
        for target in sorted(alike, key=lambda each: likeness(each.name, place[0]), reverse=True):
            if self._claimed.get(target, place) != place:
                continue
            stored = self._read(target, target.rows, target.columns).to(rows.device)
            loaded = rows[: target.rows]
            # Either may be in the wider type.
            if torch.equal(stored.bfloat16(), loaded.bfloat16()):
                self._claimed[target] = place
                return Found(target, stored, loaded)
        return None

    def _read(self, target: Target, rows: int, columns: int) -> torch.Tensor:
        first = target.matrix * target.rows
        stored = engine.read_planned_input(self._plan.native, target.step, first, rows, columns)
        assert stored is not None
        dtype, shape, data = stored
        array = from_bytes(data, DATA_TYPES.names[dtype], shape)
        tensor: torch.Tensor = torch_kind(torch.device("cpu")).wrap(array)
        return tensor


def _targets_of(step: dict[str, Any]) -> list[Target]:
    rows, columns = step["shape"]
    block = step["block_shape"][0], step["block_shape"][1]
    form = Form(step["dtype"], step["rule"], block, step["scale_dtype"], step["search"])
    return [
        Target(step["step"], matrix, step["name"], rows, columns, form)
        for matrix in range(step["matrices"])
    ]
