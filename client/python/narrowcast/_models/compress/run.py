"""Compresses a model. Whatever can be refused without its weights is, before they are loaded."""

import hashlib
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from narrowcast._checkpoints import as_keywords, notes_of
from narrowcast._models.blocks import BlockModel, next_block
from narrowcast._models.calls import Goals, Sampling
from narrowcast._models.compress.balance import Balancer
from narrowcast._models.compress.block import BlockRounder, batches_of
from narrowcast._models.compress.cache import CacheRanges
from narrowcast._models.compress.calibration import gather_samples, starts_of, with_held_out
from narrowcast._models.compress.card import model_card
from narrowcast._models.compress.fit import Fitter
from narrowcast._models.compress.harm import measure_harm
from narrowcast._models.compress.plans import Planner
from narrowcast._models.compress.rounding import SavingRounder
from narrowcast._models.compress.saved import Saved, resuming
from narrowcast._models.compress.sensitivity import measure_sensitivity
from narrowcast._models.evaluate.run import evaluate_on
from narrowcast._models.hub import hub_name, local_folder
from narrowcast._models.loading import ModelFolder, language_model, running_on
from narrowcast._models.matrices import Matrix
from narrowcast._models.progress import note, progress
from narrowcast._models.text import samples


class _Run:
    """Its steps are its methods, in their order."""

    def __init__(
        self,
        folder: ModelFolder,
        planner: Planner,
        goals: Goals,
        evens: bool,
        device: str,
        saved: Saved,
    ) -> None:
        self._folder, self._planner, self._goals = folder, planner, goals
        self._device, self._saved = device, saved
        self._evens = evens
        # These are known once it has rounded.
        self._targets: list[Matrix] = []
        self._vectors: list[Matrix] = []
        self.global_scales: dict[int, float] = {}

    def choose_widths(self, fitter: Fitter, rows: list[torch.Tensor]) -> dict[str, float | None]:
        """The groups of layers that get 8 bits, each with the harm that 4 would do, if measured."""
        harm: dict[str, float] = {}
        if fitter.has_choice:
            targets = self._planner.targets(fitter.narrowest)
            joints = sorted({matrix.step.joint for matrix in targets.all})
            if "harm" not in self._saved:
                measured = measure_harm(self._block_model(widened=True), rows, targets)
                self._saved.save("harm", [float(measured.get(joint, 0)) for joint in joints])
            harm = dict(zip(joints, self._saved.load("harm", "cpu").tolist(), strict=True))
        return {joint: harm.get(joint) for joint in fitter.choose(harm)}

    def round(self, options: dict[str, Any], rows: list[torch.Tensor]) -> dict[str, Any]:
        """Returns the options with what it has measured."""
        targets = self._planner.targets(options)
        if done := sum(matrix in self._saved for matrix in targets.all):
            note(f"{done} of {len(targets.all)} matrices were rounded by an interrupted run")
        rounder = SavingRounder(targets, self._saved, self._goals.activations is not None)
        cache = CacheRanges(self._planner.key_weights(targets.plan))
        vectors = self._planner.vectors(targets.plan)
        widened = self._device == "cpu"  # Most CPUs are much slower in 16 bits.
        balancer = None
        if self._evens:
            sensitivities = measure_sensitivity(self._block_model(widened), rows)
            balancer = Balancer(vectors, self._saved, sensitivities)
        model = self._block_model(widened)
        batches = batches_of(model, rows + starts_of(self._folder, rows))
        passes = [each for batch in batches for each in (batch.original, batch.quantized)]
        with progress("Rounding", model.blocks_beside(passes[0].call.name)) as bar:
            while name := next_block(passes):
                with model.resident(name) as block:
                    watching = cache.watching(cache.attentions_in(block, name))
                    BlockRounder(name, block, batches, rounder).run(watching, balancer)
                bar.update()
        self._targets, self._vectors = targets.all, vectors.all
        self.global_scales = rounder.global_scales
        return options | {"largest_inputs": rounder.largest_inputs, "largest_cached": cache.largest}

    def rounded_files(self) -> list[tuple[int, int, str]]:
        saved, output = self._saved, self._planner.output
        if rounded := [m for m in self._targets + self._vectors if m in saved]:
            return [
                (m.step.index, m.number, str(saved.path(m).relative_to(output))) for m in rounded
            ]
        raise ValueError(
            "no layer that is to be quantized ran as a Linear layer or a stacked expert of a "
            "block; `narrowcast quantize` can quantize this model without running it"
        )

    def notes(self) -> Iterator[str]:
        matrices = self._targets
        if left := [matrix.step.name for matrix in matrices if matrix not in self._saved]:
            yield (
                f"{len(left)} of {len(matrices)} matrices, such as {left[0]!r}, were rounded "
                "without the samples: they lie outside the blocks, or are no Linear layer that "
                "sees every token"
            )
        if self._goals.activations and not self._evens:
            yield (
                "loud channels were not evened out, so that the folder's adapter still fits; "
                "merge it into the model first for a more faithful result"
            )

    def _block_model(self, widened: bool) -> BlockModel:
        return BlockModel(self._folder, self._device, widened, self._saved.scratch)


def _fingerprint(
    plan: str, goals: Goals, evens: bool, sampling: Sampling, text: torch.Tensor, device: str
) -> str:
    inputs = plan, goals, evens, sampling.samples, sampling.length, sampling.seed, device
    return hashlib.sha256(repr(inputs).encode() + text.numpy().tobytes()).hexdigest()[:16]


def _settings(
    goals: Goals, sampling: Sampling, rows: list[torch.Tensor], evened: bool
) -> dict[str, str]:
    text, own = rows
    calibration = f"{len(own):,} sequences of {own.shape[1]:,} tokens that the model sampled"
    calibration += f" with seed {sampling.seed}"
    if len(text) > 0:
        calibration += f", and {len(text):,} of {text.shape[1]:,} tokens of given text"
    facts = {
        "activations": goals.activations and f"`{goals.activations}`, with calibrated scales",
        "adapters": evened and "those of the base model do not fit, since channels were rescaled",
        "key and value cache": goals.kv_cache and f"`{goals.kv_cache}`, with calibrated scales",
        "size limit": goals.max_size and f"{goals.max_size:,} bytes",
        "calibration": calibration,
    }
    return {name: str(value) for name, value in facts.items() if value}


def compress_model(
    model: Path,
    output: Path,
    layers: Mapping[str, Any],
    goals: Goals,
    sampling: Sampling,
    asked_device: str,
    spell: Callable[[Mapping[str, Any]], str] = as_keywords,
) -> dict[str, Any]:
    seconds: dict[str, float] = {}

    @contextmanager
    def timed(phase: str) -> Iterator[None]:
        before = time.monotonic()
        yield
        torch.cuda.empty_cache()  # The next phase's tensors have other sizes.
        seconds[phase] = seconds.get(phase, 0) + time.monotonic() - before

    with timed("all"), running_on(asked_device) as device:
        folder = language_model(local_folder(model))
        planner = Planner(folder.path, output, goals, spell)
        options = {**layers, "compressed": True}
        described = planner.checked(options)
        fitter = None
        if goals.max_size is not None:
            fitter = Fitter(options, planner.plan, planner.folder_bytes, goals.max_size)
        folder.require_tokenizer()
        text = samples.from_data(folder, sampling, with_held_out(sampling.samples))
        # An adapter is copied as it is, and would misread channels that were evened out.
        evens = goals.activations is not None and not any(folder.path.rglob("adapter_config.json"))
        fingerprint = _fingerprint(described["fingerprint"], goals, evens, sampling, text, device)
        with resuming(output / described["partial_folder"], fingerprint) as saved:
            run = _Run(folder, planner, goals, evens, device, saved)
            with timed("sampling"):
                rows, held_out, source = gather_samples(folder, sampling, text, device, saved)
            widened: dict[str, float | None] = {}
            if fitter is not None:
                with timed("choosing"):
                    widened = run.choose_widths(fitter, rows)
                options = fitter.widened(widened)
            with timed("rounding"):
                plan = planner.plan(run.round(options, rows))
            plan.take_rounded(run.rounded_files(), run.global_scales)
            with timed("writing"), progress("Writing", 1) as bar:
                summary = plan.write("cpu", bar, publishes=False, card="")
            summary["notes"] += run.notes()
            with timed("evaluating"):
                staged = output / described["staging_folder"]
                summary["evaluation"] = evaluate_on(
                    folder.path, staged, held_out, source, device, saved.scratch
                )
            base = hub_name(folder.path) if folder.path == model else model.as_posix()
            card = model_card(folder.path, base, _settings(goals, sampling, rows, evens), summary)
            with timed("writing"), progress("Checking the files", 1) as bar:
                plan.write("cpu", bar, card=card)
    for line in notes_of(summary):
        note(line)
    return summary | {
        "where": device,
        "calibration_tokens": sum(each.numel() for each in rows),
        "widened": widened,
        "seconds": seconds.pop("all"),
        "seconds_by_phase": seconds,
    }
