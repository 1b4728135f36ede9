"""Runs two models on the same tokens, one block at a time and in float32."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from narrowcast._checkpoints import Plan
from narrowcast._models.blocks import BlockModel, next_block
from narrowcast._models.calls import Sampling
from narrowcast._models.evaluate.figures import Figures
from narrowcast._models.hub import local_folder
from narrowcast._models.loading import ModelFolder, language_model, running_on
from narrowcast._models.progress import progress
from narrowcast._models.text import samples
from narrowcast._models.text.text_files import read_json_object
from narrowcast._wire import DATA_TYPES

# Not compress's default, whose samples a model has been fitted to.
_SEED = 2**63 - 1
_BATCH_TOKENS = 1024


@dataclass(frozen=True)
class _Subject:
    folder: ModelFolder
    not_simulated: list[str]


def _quantized_at_run_time(quantization: dict[str, Any]) -> list[str]:
    groups = (quantization.get("config_groups") or {}).values()
    inputs = any(group.get("input_activations") for group in groups)
    parts = {
        "activations": inputs or quantization.get("activation_scheme"),
        "cache": quantization.get("kv_cache_scheme"),
    }
    return [name for name, quantized in parts.items() if quantized]


def _open(path: Path, scratch: Path) -> _Subject:
    """A quantized model is dequantized to the type that its config states, as a loader would."""
    config = read_json_object(path / "config.json") if (path / "config.json").is_file() else {}
    if not (quantization := config.get("quantization_config")):
        return _Subject(language_model(path), [])
    stated = config.get("dtype") or config.get("torch_dtype")
    dtype = stated if stated in ("float16", "float32") else "bfloat16"
    plain = Path(tempfile.mkdtemp(dir=scratch))
    with progress("Dequantizing", 1) as bar:
        Plan(path, plain, {"to": DATA_TYPES.number(dtype)}).write("cpu", bar)
    return _Subject(language_model(plain), _quantized_at_run_time(quantization))


def _check_same_tokens(original: ModelFolder, other: ModelFolder) -> None:
    if original.vocabulary_size != other.vocabulary_size:
        raise ValueError(
            f"the original has {original.vocabulary_size} tokens and the other "
            f"{other.vocabulary_size}, so their predictions cannot be compared"
        )
    if other.has_tokenizer and other.tokenizer.get_vocab() != original.tokenizer.get_vocab():
        raise ValueError("the two tokenizers differ, so the predictions cannot be compared")


def _logits(
    folder: ModelFolder, batches: list[torch.Tensor], device: str, label: str, scratch: Path
) -> Iterator[torch.Tensor]:
    """Of each sequence in turn."""
    model = BlockModel(folder, device, True, Path(tempfile.mkdtemp(dir=scratch)))
    passes = [model.start(ids, with_head=True) for ids in batches]
    with progress(label, model.blocks_beside(passes[0].call.name)) as bar:
        while name := next_block(passes):
            with model.resident(name) as block:
                for each in passes:
                    each.run_block(block)
            bar.update()
    for each in passes:
        yield from each.take_output().logits


def _compare(
    original: _Subject, other: _Subject, rows: torch.Tensor, text: str, device: str, scratch: Path
) -> dict[str, Any]:
    batches, figures = samples.in_batches([rows], _BATCH_TOKENS), Figures()
    both = [
        _logits(subject.folder, batches, device, label, scratch)
        for subject, label in ((original, "Running the original"), (other, "Running the other"))
    ]
    for wanted, got, ids in zip(both[0], both[1], rows, strict=True):
        figures.add(wanted, got, ids)
    not_simulated = sorted({*original.not_simulated, *other.not_simulated})
    return figures.result() | {"text": text, "not_simulated": not_simulated}


def evaluate_on(
    original: ModelFolder, other: Path, rows: torch.Tensor, text: str, device: str, scratch: Path
) -> dict[str, Any]:
    """For a model that has just been made from the original."""
    return _compare(_Subject(original, []), _open(other, scratch), rows, text, device, scratch)


def evaluate_models(first: Path, second: Path, sampling: Sampling, asked: str) -> dict[str, Any]:
    with running_on(asked) as device, tempfile.TemporaryDirectory(prefix="narrowcast-") as name:
        scratch = Path(name)
        original = _open(local_folder(first), scratch)
        rows = samples.from_data(original.folder, sampling, sampling.samples)
        other = _open(local_folder(second), scratch)
        _check_same_tokens(original.folder, other.folder)
        if sampling.data is None:
            length = samples.own_length(original.folder, sampling)
            rows = samples.from_model(
                original.folder, device, sampling.samples, length, _SEED, scratch
            )
        text = "data" if sampling.data else "sampled"
        return _compare(original, other, rows, text, device, scratch)
