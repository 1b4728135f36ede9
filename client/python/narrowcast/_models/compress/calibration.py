"""The samples that a model is compressed on, and those that are held out to evaluate it."""

import torch

from narrowcast._models.calls import Sampling
from narrowcast._models.compress.saved import Saved
from narrowcast._models.loading import ModelFolder
from narrowcast._models.text import samples, sequences

# For so many samples, one more is held out.
_PER_HELD_OUT = 8
_START_LENGTH = 8
_PIECES_PER_START = 11  # A prime, so that they come from every position of the samples.


def with_held_out(count: int) -> int:
    return count + max(count // _PER_HELD_OUT, 1)


def _hold_out(rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Those to calibrate on, and some from all over them to evaluate on."""
    held = torch.zeros(len(rows), dtype=torch.bool)
    held[min(_PER_HELD_OUT, len(rows) - 1) :: _PER_HELD_OUT + 1] = True
    return rows[~held], rows[held]


def gather_samples(
    folder: ModelFolder, sampling: Sampling, text: torch.Tensor, device: str, saved: Saved
) -> tuple[list[torch.Tensor], torch.Tensor, str]:
    """Those to calibrate on, those that are held out, and where the latter come from.

    The model's own samples keep it from being fitted to one kind of text. They have half as many
    tokens as were asked for, or more to make up for data that falls short.
    """
    holds_out_text = len(text) > 1
    if holds_out_text:
        text, held_out = _hold_out(text)
    asked = sampling.samples * min(sampling.length, folder.longest_sequence)
    length = samples.own_length(folder, sampling)
    count = -(-max(asked // 2, asked - text.numel()) // length)
    if "samples" not in saved:
        count = count if holds_out_text else with_held_out(count)
        saved.save(
            "samples",
            samples.from_model(folder, device, count, length, sampling.seed, saved.scratch),
        )
    own = saved.load("samples", "cpu")
    if not holds_out_text:
        own, held_out = _hold_out(own)
    return [text, own], held_out, "data" if holds_out_text else "sampled"


def starts_of(folder: ModelFolder, rows: list[torch.Tensor]) -> list[torch.Tensor]:
    """Many short sequences, cut from the samples. A sequence's first tokens become the sinks that
    all later ones attend to, and the samples themselves show too few ways to start."""
    return [
        sequences.cut_short(folder.tokenizer, each, _START_LENGTH, _PIECES_PER_START)
        for each in rows
    ]
