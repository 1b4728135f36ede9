"""Compresses a model. Whatever can be refused without its weights is, before they are loaded."""

import hashlib
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch

from narrowcast._checkpoints import Plan, as_keywords, notes_of
from narrowcast._models.blocks import BlockModel, next_block
from narrowcast._models.calls import Sampling
from narrowcast._models.compress.block import Batch, BlockRounder
from narrowcast._models.compress.rounding import Rounder
from narrowcast._models.compress.saved import Saved, resuming
from narrowcast._models.compress.targets import Targets
from narrowcast._models.evaluate.run import evaluate_on
from narrowcast._models.hub import local_folder
from narrowcast._models.loading import ModelFolder, language_model, running_on
from narrowcast._models.progress import note, progress
from narrowcast._models.text import samples

_BATCH_TOKENS = 8192
# For so many samples, one more is held out.
_PER_HELD_OUT = 8


def _with_held_out(count: int) -> int:
    return count + max(count // _PER_HELD_OUT, 1)


def _hold_out(rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Those to calibrate on, and some from all over them to evaluate on."""
    held = torch.zeros(len(rows), dtype=torch.bool)
    held[min(_PER_HELD_OUT, len(rows) - 1) :: _PER_HELD_OUT + 1] = True
    return rows[~held], rows[held]


def _gather_samples(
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
        count = count if holds_out_text else _with_held_out(count)
        saved.save(
            "samples",
            samples.from_model(folder, device, count, length, sampling.seed, saved.scratch),
        )
    own = saved.load("samples", "cpu")
    if not holds_out_text:
        own, held_out = _hold_out(own)
    return [text, own], held_out, "data" if holds_out_text else "sampled"


def _round_blocks(model: BlockModel, rows: list[torch.Tensor], rounder: Rounder) -> None:
    batches = [
        Batch(ids.numel(), model.start(ids, with_head=False), model.start(ids, with_head=False))
        for ids in samples.in_batches(rows, _BATCH_TOKENS)
    ]
    passes = [each for batch in batches for each in (batch.original, batch.quantized)]
    with progress("Rounding", model.blocks_beside(passes[0].call.name)) as bar:
        while name := next_block(passes):
            with model.resident(name) as block:
                BlockRounder(name, block, batches, rounder).run()
            bar.update()


def _fingerprint(targets: Targets, sampling: Sampling, text: torch.Tensor, device: str) -> str:
    inputs = targets.fingerprint, sampling.samples, sampling.length, sampling.seed, device
    return hashlib.sha256(repr(inputs).encode() + text.numpy().tobytes()).hexdigest()[:16]


def _rounded_files(targets: Targets, saved: Saved, output: Path) -> list[tuple[int, int, str]]:
    if rounded := [target for target in targets.all if target in saved]:
        return [(t.step, t.matrix, str(saved.path(t).relative_to(output))) for t in rounded]
    raise ValueError(
        "no layer that is to be quantized ran as a Linear layer or a stacked expert of a block; "
        "`narrowcast quantize` can quantize this model without running it"
    )


def _notes_on_the_rest(targets: Targets, saved: Saved) -> list[str]:
    if not (left := [target.name for target in targets.all if target not in saved]):
        return []
    return [
        f"{len(left)} of {len(targets.all)} matrices, such as {left[0]!r}, were rounded without "
        "the samples: they lie outside the blocks, or do not run as a Linear layer on every token"
    ]


def compress_model(
    model: Path,
    output: Path,
    layers: Mapping[str, Any],
    sampling: Sampling,
    asked_device: str,
    spell: Callable[[Mapping[str, Any]], str] = as_keywords,
) -> dict[str, Any]:
    start = time.monotonic()
    with running_on(asked_device) as device:
        folder = language_model(local_folder(model))
        plan = Plan(folder.path, output, {**layers, "compressed": True}, spell)
        folder.require_tokenizer()
        text = samples.from_data(folder, sampling, _with_held_out(sampling.samples))
        targets = Targets(plan)
        fingerprint = _fingerprint(targets, sampling, text, device)
        with resuming(output / targets.partial_folder, fingerprint) as saved:
            if done := sum(target in saved for target in targets.all):
                note(f"{done} of {len(targets.all)} matrices were rounded by an interrupted run")
            rows, held_out, source = _gather_samples(folder, sampling, text, device, saved)
            # Most CPUs are much slower in 16 bits.
            _round_blocks(
                BlockModel(folder, device, device == "cpu", saved.scratch),
                rows,
                Rounder(targets, saved),
            )
            files = _rounded_files(targets, saved, output)
            with progress("Writing", 1) as bar:
                summary = plan.write("cpu", bar, files, publishes=False)
            summary["notes"] += _notes_on_the_rest(targets, saved)
            staged = output / targets.staging_folder
            figures = evaluate_on(folder, staged, held_out, source, device, saved.scratch)
            with progress("Checking the files", 1) as bar:
                plan.write("cpu", bar, files)
    for line in notes_of(summary):
        note(line)
    return summary | {
        "where": device,
        "calibration_tokens": sum(each.numel() for each in rows),
        "evaluation": figures,
        "seconds": time.monotonic() - start,
    }
