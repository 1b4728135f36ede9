"""Quantizes a tiny model, has a loader run it, and judges what the loader made of it."""

import re
import tempfile
from abc import ABC, abstractmethod
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from sweep.models import Tiny
from sweep.program import FAMILIES, IMPLIED, Program


class Verdict(IntEnum):
    """From best to worst."""

    RIGHT = 0
    UNTESTED = 1
    REJECTS = 2
    WRONG = 3


@dataclass(frozen=True)
class Outcome:
    verdict: Verdict
    detail: str = ""

    @staticmethod
    def raised(error: BaseException) -> "Outcome":
        """A loader that lacks a package here may take the checkpoint where it has it."""
        verdict = Verdict.UNTESTED if isinstance(error, ImportError) else Verdict.REJECTS
        return Outcome(verdict, one_line(error))


def one_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())}"[:300]


def distance(output: torch.Tensor, wanted: torch.Tensor) -> float:
    """Over the size of what is wanted, so unrelated outputs are 1.4 apart.

    It is that of the row at the upper quartile, since a router's near ties send a few far off.
    """
    rows = (output - wanted).norm(dim=-1) / wanted.norm(dim=-1).clamp(min=1e-30)
    return float(rows.nan_to_num(torch.inf).quantile(0.75, interpolation="lower"))


class Trial(ABC):
    """One tiny model in one loader."""

    def __init__(self, program: Program, tiny: Tiny) -> None:
        self.program, self.tiny = program, tiny

    @abstractmethod
    def plain_output(self, folder: Path) -> torch.Tensor:
        """Of a checkpoint that is not quantized."""

    @abstractmethod
    def compare(self, quantized: Path, copy: Path, tolerance: float) -> Outcome:
        """`copy` holds our own dequantized weights."""

    @cached_property
    def noise(self) -> float:
        """How far this model's output moves when its weights are rounded to FP8."""
        with tempfile.TemporaryDirectory() as work:
            _, copy, _ = self._write(Path(work), FAMILIES["fp8-channel"])
            noise = distance(self.plain_output(copy), self.plain_output(self.tiny.folder))
        if noise > 0.5:
            raise ValueError("its output is too sensitive to judge")
        return noise

    def tolerance(self, activations: bool) -> float:
        """Loaders round to bfloat16 at other places, and may round activations to 8 bits."""
        return min(0.02 + self.noise * (4 if activations else 0.75), 0.5)

    def run(self, options: str) -> tuple[Outcome, dict[str, Any]]:
        """Also returns the command's summary."""
        with tempfile.TemporaryDirectory() as work:
            quantized, copy, summary = self._write(Path(work), options)
            activations = '"input_activations"' in (quantized / "config.json").read_text()
            return self.compare(quantized, copy, self.tolerance(activations)), summary

    def _write(self, work: Path, options: str) -> tuple[Path, Path, dict[str, Any]]:
        quantized, copy = work / "quantized", work / "copy"
        summary = self.program.run("quantize", self.tiny.folder, "-o", quantized, *options.split())
        stated = (quantized / "config.json").read_text()
        dtype = re.findall(r'"dtype": "(\w+)"', stated)[0]
        self.program.run("dequantize", quantized, "-o", copy, f"--to={dtype}")
        return quantized, copy, summary


def judged(output: torch.Tensor, wanted: torch.Tensor, tolerance: float) -> Outcome:
    off = distance(output, wanted)
    verdict = Verdict.RIGHT if off <= tolerance else Verdict.WRONG
    return Outcome(verdict, f"off by {off:.3f}, of {tolerance:.3f} allowed")


def try_families(trial: Trial) -> tuple[dict[str, Any], dict[str, str]]:
    """The loader's member of the architecture's row, and what was seen in each case."""
    verdicts: dict[str, dict[str, Verdict]] = {"layers": {}}
    details = {}
    for family, options in FAMILIES.items():
        outcome, summary = trial.run(options)
        details[family] = f"{outcome.verdict.name} {outcome.detail}"
        experts = [bool(re.search(r"\.experts\.\d", each["name"])) for each in summary["layers"]]
        if any(experts):
            verdicts.setdefault("experts", {})[family] = outcome.verdict
        if any(experts) and not all(experts) and outcome.verdict != Verdict.RIGHT:
            outcome, _ = trial.run(f"{options} --ignore=experts")
            details[f"{family}, without experts"] = f"{outcome.verdict.name} {outcome.detail}"
        verdicts["layers"][family] = outcome.verdict
    return {kind: _faults(found) for kind, found in verdicts.items()}, details


def _faults(verdicts: dict[str, Verdict]) -> dict[str, list[str]]:
    implied = {
        family: max(verdicts.get(other, Verdict.UNTESTED) for other in others)
        for family, others in IMPLIED.items()
    }
    faults: dict[str, list[str]] = {}
    for family, verdict in (verdicts | implied).items():
        if verdict != Verdict.RIGHT:
            faults.setdefault(verdict.name.lower(), []).append(family)
    return faults
