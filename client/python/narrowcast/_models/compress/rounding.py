"""Has the engine round the matrices that share an input, and puts the results into the model."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict

import torch

import narrowcast
from narrowcast._engine import engine
from narrowcast._models.compress.aim import Aim
from narrowcast._models.compress.panels import quantize_in_panels
from narrowcast._models.compress.saved import Saved
from narrowcast._models.matrices import Found, Matrices, Matrix
from narrowcast._steps import Form
from narrowcast._torch.weights import stored_global_scale


class Rounder(ABC):
    """`measure`, wherever it is passed, gives the Aim of those matrices. Its argument says whether
    their inputs are to be quantized."""

    def __init__(self, targets: Matrices) -> None:
        self.targets = targets

    @abstractmethod
    def round(self, found: list[Found], measure: Callable[[bool], Aim]) -> None: ...

    def global_scale(self, matrix: Matrix, found: list[Found]) -> float | None:
        """Fused layers must share it. Unless they are all here, the plan reads them."""
        if not (fused := matrix.step.fused):
            return None
        members = [each.stored for each in found if each.matrix.step.index in fused]
        if len(members) < len(fused):
            return engine.planned_global_scale(self.targets.plan.native, matrix.step.index)
        return stored_global_scale(max(float(each.abs().max()) for each in members))

    def quantize(self, found: list[Found], aim: Aim) -> dict[Matrix, narrowcast.Quantized]:
        aimed, moments = aim.solve(torch.cat([each.stored.float() for each in found]))
        rows = aimed.split([each.matrix.step.rows for each in found])
        results = {}
        # Searched matrices of one form go together, so that the moments are factored once.
        searched: dict[tuple[Form, float | None], dict[Matrix, torch.Tensor]] = defaultdict(dict)
        for each, own in zip(found, rows, strict=True):
            form, global_scale = each.matrix.step.form, self.global_scale(each.matrix, found)
            assert form is not None
            if form.search and moments is not None:
                searched[form, global_scale][each.matrix] = own
            else:
                plain = narrowcast.quantize(own, global_scale=global_scale, **asdict(form))
                results[each.matrix] = plain
        for (form, global_scale), members in searched.items():
            assert moments is not None
            made = quantize_in_panels(list(members.values()), moments, form, global_scale)
            results.update(zip(members, made, strict=True))
        return results


class SavingRounder(Rounder):
    def __init__(self, targets: Matrices, saved: Saved, quantizes_inputs: bool) -> None:
        super().__init__(targets)
        self._saved, self._quantizes_inputs = saved, quantizes_inputs
        self.largest_inputs: dict[str, float] = {}
        """By a weight's name, for those that get 4-bit activations."""
        self.global_scales: dict[int, float] = {}
        """By a step's index."""

    def round(self, found: list[Found], measure: Callable[[bool], Aim]) -> None:
        """It measures only if an earlier run has not saved them all."""
        if not found:
            return
        saved = self._saved
        scaled = [each for each in found if self._quantizes_inputs and each.matrix.step.fused]
        inputs_key = f"inputs-{saved.path(found[0].matrix).stem}"
        if all(each.matrix in saved for each in found):
            results = {each.matrix: saved.load(each.matrix, each.loaded.device) for each in found}
        else:
            aim = measure(bool(scaled))
            results = self.quantize(found, aim)
            if scaled:
                saved.save(inputs_key, aim.largest_input)
            for matrix, result in results.items():
                saved.save(matrix, result)
        for each in found:
            each.loaded.copy_(narrowcast.dequantize(results[each.matrix], "float32"))
            if each.matrix.step.fused:
                self.global_scales[each.matrix.step.index] = float(
                    results[each.matrix].global_scale
                )
        if scaled:
            largest = float(saved.load(inputs_key, "cpu"))
            self.largest_inputs |= {each.matrix.step.name: largest for each in scaled}
