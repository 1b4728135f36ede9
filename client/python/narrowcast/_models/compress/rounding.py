"""Has the engine round the matrices that share an input, and puts the results into the model."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

import torch

import narrowcast
from narrowcast._dtypes import bits_of
from narrowcast._models.compress.aim import Aim
from narrowcast._models.compress.saved import Saved
from narrowcast._models.compress.targets import Found, Target, Targets


class Rounder:
    def __init__(self, targets: Targets, saved: Saved) -> None:
        self.targets = targets
        self.saved = saved

    def round(self, found: list[Found], measure: Callable[[], Aim]) -> None:
        """It measures only if an earlier run has not saved them all."""
        if all(each.target in self.saved for each in found):
            results = {e.target: self.saved.load(e.target, e.loaded.device) for e in found}
        else:
            results = self._quantize(found, measure())
            for target, result in results.items():
                self.saved.save(target, result)
        for each in found:
            each.loaded.copy_(narrowcast.dequantize(results[each.target], "float32"))

    def _quantize(self, found: list[Found], aim: Aim) -> dict[Target, narrowcast.Quantized]:
        aimed, moments = aim.solve(torch.cat([each.stored for each in found]).float())
        rows = aimed.split([each.target.rows for each in found])
        # Searched matrices of one form go in one call, which factors the moments once.
        calls = defaultdict(list)
        for each, own in zip(found, rows, strict=True):
            target = each.target
            alone = None if target.form.search else target
            calls[target.form, self.targets.global_scale(target), alone].append((target, own))
        results = {}
        for (form, global_scale, _), members in calls.items():
            whole = narrowcast.quantize(
                torch.cat([own for _, own in members]),
                importance=moments if form.search else None,
                global_scale=global_scale,
                **asdict(form),
            )
            first = 0
            for target, _ in members:
                results[target] = _rows_of(whole, first, target.rows)
                first += target.rows
        return results


def _rows_of(whole: narrowcast.Quantized, first: int, count: int) -> narrowcast.Quantized:
    """All of them, unless its blocks are one row high."""

    def cut(tensor: Any) -> Any:
        if not isinstance(tensor, narrowcast.Packed):
            return tensor[first : first + count]
        # A row of zero points need not be whole bytes.
        if bits_of(tensor.dtype) * tensor.shape[1] % 8 != 0:
            return cut(tensor.unpack())
        data = cut(tensor.data.view(tensor.shape[0], -1)).flatten()
        return narrowcast.Packed(data, tensor.dtype, (count, tensor.shape[1]))

    zero_point = None if whole.zero_point is None else cut(whole.zero_point)
    return replace(whole, values=cut(whole.values), scale=cut(whole.scale), zero_point=zero_point)
