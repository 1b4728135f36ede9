"""Calibrates a model. Whatever can be refused without the weights is, before they are loaded."""

import tempfile
from argparse import Namespace
from pathlib import Path

import torch

from narrowcast._models import output
from narrowcast._models.calibrate.calibration_file import write_calibration
from narrowcast._models.calibrate.moments import LEAST_TOKENS, SumStore
from narrowcast._models.calibrate.recorder import Recorder, require_layers
from narrowcast._models.loading import ModelFolder, gpu_limits, quiet_transformers
from narrowcast._models.memory import available_memory
from narrowcast._models.progress import note, progress
from narrowcast._models.stored_names import StoredNames
from narrowcast._models.text import sequences
from narrowcast._models.text.documents import read_documents


def _require_tokens(tokens: int, remedy: str) -> None:
    if tokens < LEAST_TOKENS:
        raise ValueError(f"there are {tokens} tokens, but it takes {LEAST_TOKENS}; {remedy}")


def _sequence_length(options: Namespace, folder: ModelFolder) -> int:
    length: int = min(options.length or (1024 if options.text else 256), folder.longest_sequence)
    if options.length and length < options.length:
        note(f"the model takes at most {length} tokens at once, so that is the --length")
    _require_tokens(options.samples * length, "raise --samples or --length")
    return length


def _rows_of_text(options: Namespace, folder: ModelFolder, length: int) -> torch.Tensor:
    documents = read_documents(options.text, options.field)
    rows = sequences.from_documents(folder.tokenizer, documents, options.samples, length)
    _require_tokens(rows.numel(), "give more text")
    folder.check_tokens(rows)
    if len(rows) < options.samples:
        note(f"the text gave only {len(rows)} of the {options.samples} sequences")
    return rows


def _note_rare_experts(recorder: Recorder) -> None:
    seen = [own.tokens for experts in recorder.experts for own in experts.inputs]
    if few := sum(tokens < LEAST_TOKENS for tokens in seen):
        note(
            f"{few} of {len(seen)} experts saw under {LEAST_TOKENS} tokens. They use their whole "
            "layer's inputs, and their down projections get the search alone; more --samples help"
        )


@torch.no_grad()
def _calibrate(options: Namespace, folder: ModelFolder, target: Path, scratch: Path) -> None:
    gpus = gpu_limits(options.device, options.gpu_memory)
    length = _sequence_length(options, folder)
    rows = _rows_of_text(options, folder, length) if options.text else None
    if rows is None and not folder.can_sample:
        raise ValueError("this model cannot write its own samples; give --text")

    # Half is for weights and a quarter for moments, which leaves a quarter for activations.
    memory = available_memory()
    model = folder.load_model(gpus, memory // 2, scratch)
    require_layers(model)
    if rows is None:
        torch.manual_seed(options.seed)
        # Sampling holds far less for each sequence than a pass over whole ones does.
        batch = 8 * options.batch
        rows = sequences.from_model(model, folder.tokenizer, options.samples, length, batch)

    with tempfile.TemporaryFile(dir=scratch) as spill:
        store = SumStore(memory // 4, spill)
        recorder = Recorder(model, store)
        with progress("Measuring", len(rows)) as bar:
            for ids in rows.split(options.batch):
                recorder.run(ids)
                output.require_space(target, store.total_bytes)
                bar.update(len(ids))
        stored = StoredNames(folder.shards)
        named = recorder.entries(stored)
        if not named:
            raise ValueError("none of the layers that ran was found in the checkpoint")
        with output.replacing(target, scratch) as file:
            write_calibration(file, named, rows.numel(), stored.samples())
    print(f"Calibrated {len(named)} matrices on {rows.numel()} tokens.")
    _note_rare_experts(recorder)


def calibrate(options: Namespace) -> None:
    quiet_transformers()
    folder = ModelFolder(options.model)
    folder.require_tokenizer()
    target = output.checked_target(options.output, options.model, options.text)
    with output.scratch_beside(target) as scratch:
        try:
            _calibrate(options, folder, target, scratch)
        except torch.OutOfMemoryError:
            raise ValueError("the GPU is out of memory; lower --batch or --gpu-memory") from None
