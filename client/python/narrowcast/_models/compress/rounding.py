"""Has the engine round the matrices that share an input, and puts the results into the model."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict, replace

import torch

import narrowcast
from narrowcast._models.compress.aim import Aim
from narrowcast._models.compress.saved import Saved
from narrowcast._models.compress.targets import Found, Targets


class Rounder:
    def __init__(self, targets: Targets, saved: Saved) -> None:
        self.targets = targets
        self.saved = saved

    def is_done(self, found: list[Found]) -> bool:
        return all(each.target in self.saved for each in found)

    def round(self, found: list[Found], measure: Callable[[], Aim]) -> None:
        """It measures only if an earlier run has not saved them all."""
        if not self.is_done(found):
            self._quantize(found, measure())
        for each in found:
            restored = narrowcast.dequantize(self.saved[each.target], "float32")
            each.loaded.copy_(torch.from_numpy(restored))

    def _quantize(self, found: list[Found], aim: Aim) -> None:
        weights = torch.cat([each.stored.float() for each in found]).to(found[0].loaded.device)
        aimed, moments = aim.solve(weights)
        rows = aimed.cpu().split([each.target.rows for each in found])
        # Searched matrices of one form go in one call, which factors the moments once.
        calls = defaultdict(list)
        for each, own in zip(found, rows, strict=True):
            target = each.target
            alone = None if target.form.search else target
            calls[target.form, self.targets.global_scale(target), alone].append((target, own))
        for (form, global_scale, _), members in calls.items():
            whole = narrowcast.quantize(
                torch.cat([own for _, own in members]).numpy(),
                importance=moments if form.search else None,
                global_scale=global_scale,
                **asdict(form),
            )
            first = 0
            for target, _ in members:
                self.saved[target] = _rows_of(whole, slice(first, first + target.rows))
                first += target.rows


def _rows_of(whole: narrowcast.Quantized, rows: slice) -> narrowcast.Quantized:
    """All of them, unless its blocks are one row high."""
    zero_point = None if whole.zero_point is None else whole.zero_point[rows]
    return replace(whole, values=whole.values[rows], scale=whole.scale[rows], zero_point=zero_point)
