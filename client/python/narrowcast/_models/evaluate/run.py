"""Runs two models on the same tokens, one block at a time and in float32."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from narrowcast._models.blocks import BlockModel, next_block
from narrowcast._models.calls import Sampling
from narrowcast._models.evaluate import embeddings
from narrowcast._models.evaluate.figures import Figures
from narrowcast._models.evaluate.subject import Subject
from narrowcast._models.hub import local_folder
from narrowcast._models.loading import ModelFolder, language_model, running_on
from narrowcast._models.progress import progress
from narrowcast._models.text import samples

# Not compress's default, whose samples a model has been fitted to.
_SEED = 2**63 - 1
_BATCH_TOKENS = 1024


def _check_same_tokens(original: ModelFolder, other: ModelFolder) -> None:
    if original.vocabulary_size != other.vocabulary_size:
        raise ValueError(
            f"the original has {original.vocabulary_size} tokens and the other "
            f"{other.vocabulary_size}, so their predictions cannot be compared"
        )
    if other.has_tokenizer and other.tokenizer.get_vocab() != original.tokenizer.get_vocab():
        raise ValueError("the two tokenizers differ, so the predictions cannot be compared")


def _logits(
    subject: Subject, batches: list[torch.Tensor], device: str, label: str, scratch: Path
) -> Iterator[torch.Tensor]:
    """Of each sequence in turn."""
    folder = language_model(subject.plain)
    model = BlockModel(folder, device, True, Path(tempfile.mkdtemp(dir=scratch)))
    if subject.has_scaled_inputs:
        model.run_experts_one_by_one()
    passes = [model.start(ids, with_head=True) for ids in batches]
    with progress(label, model.blocks_beside(passes[0].call.name)) as bar:
        while name := next_block(passes):
            with model.resident(name) as block, subject.inputs_of(block, name).active():
                for each in passes:
                    each.run_block(block)
            bar.update()
    for each in passes:
        yield from each.take_output().logits


def _left_out(original: Subject, other: Subject, text: str) -> dict[str, Any]:
    return {
        "text": text,
        "not_simulated": sorted({*original.not_simulated(), *other.not_simulated()}),
    }


def _compare(
    original: Subject, other: Subject, rows: torch.Tensor, text: str, device: str, scratch: Path
) -> dict[str, Any]:
    batches, figures = samples.in_batches([rows], _BATCH_TOKENS), Figures()
    both = [
        _logits(subject, batches, device, label, scratch)
        for subject, label in ((original, "Running the original"), (other, "Running the other"))
    ]
    for wanted, got, ids in zip(both[0], both[1], rows, strict=True):
        figures.add(wanted, got, ids)
    return figures.result() | _left_out(original, other, text)


def evaluate_on(
    original: Path, other: Path, rows: torch.Tensor, text: str, device: str, scratch: Path
) -> dict[str, Any]:
    """For a model that has just been made from the original."""
    return _compare(
        Subject(original, scratch), Subject(other, scratch), rows, text, device, scratch
    )


def evaluate_models(first: Path, second: Path, sampling: Sampling, asked: str) -> dict[str, Any]:
    with running_on(asked) as device, tempfile.TemporaryDirectory(prefix="narrowcast-") as name:
        scratch = Path(name)
        original = Subject(local_folder(first), scratch)
        if embeddings.is_embedder(original.plain):
            texts = embeddings.texts_in(sampling)
            other = Subject(local_folder(second), scratch)
            figures = embeddings.compare_embeddings(original.plain, other.plain, texts, device)
            return figures | _left_out(original, other, "data")
        folder = language_model(original.plain)
        rows = samples.from_data(folder, sampling, sampling.samples)
        other = Subject(local_folder(second), scratch)
        _check_same_tokens(folder, language_model(other.plain))
        if sampling.data is None:
            length = samples.own_length(folder, sampling)
            rows = samples.from_model(folder, device, sampling.samples, length, _SEED, scratch)
        text = "data" if sampling.data else "sampled"
        return _compare(original, other, rows, text, device, scratch)
