"""The texts that the benchmarks of quality calibrate and evaluate on, and how they score."""

import os
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import torch
from transformers import AutoTokenizer

from bench.models.checkpoints import load_as_float32
from harness.models import reference_text, source_code
from narrowcast._models.text import sequences

LENGTH, EVALUATED = 1024, 32
SAMPLES = int(os.getenv("NARROWCAST_SAMPLES", "128"))
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@dataclass(frozen=True)
class Texts:
    """The files "calibration", "like" and "code" in a folder, and the model that reads them."""

    model: Path
    folder: Path

    def write(self) -> "Texts":
        """The start of NARROWCAST_TEXT, or of Python's reference, calibrates. It gives the samples,
        but at most two thirds of the text."""
        given = os.getenv("NARROWCAST_TEXT")
        text = Path(given).read_text() if given else reference_text()
        tokenizer = AutoTokenizer.from_pretrained(self.model)
        places = tokenizer(text, return_offsets_mapping=True, verbose=False).offset_mapping
        end = places[min(SAMPLES * LENGTH + 8, 2 * len(places) // 3)][0]
        self.folder.mkdir()
        for name, part in (
            ("calibration", text[:end]),
            ("like", text[end:]),
            ("code", source_code()),
        ):
            (self.folder / name).write_text(part)
        return self

    def tokens(self, name: str, count: int = EVALUATED) -> torch.Tensor:
        """Those that `narrowcast evaluate` takes."""
        tokenizer = AutoTokenizer.from_pretrained(self.model)
        return sequences.from_documents(
            tokenizer, [(self.folder / name).read_text()], count, LENGTH
        )

    @torch.no_grad()
    def divergences(self, other: Path) -> dict[str, float]:
        """In transformers, which quantizes the activations if the config asks for that."""
        original, quantized = (load_as_float32(each, DEVICE) for each in (self.model, other))

        def of_row(row: torch.Tensor) -> float:
            wanted, got = (m(row).logits[:, :-1].log_softmax(-1) for m in (original, quantized))
            return float((wanted.exp() * (wanted - got)).sum(-1).mean())

        return {
            name: fmean(map(of_row, self.tokens(name).to(DEVICE).split(1)))
            for name in ("like", "code")
        }


def folder_bytes(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
