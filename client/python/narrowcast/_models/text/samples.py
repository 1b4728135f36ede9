"""The samples that `compress` and `evaluate` run a model on. A set of them is a list of matrices of
tokens, since text and the model's own samples differ in length."""

import math
import tempfile
from pathlib import Path

import torch

from narrowcast._models.calls import Sampling
from narrowcast._models.loading import ModelFolder, free_memory_on, gpu_limits
from narrowcast._models.memory import available_memory
from narrowcast._models.progress import note
from narrowcast._models.text import sequences
from narrowcast._models.text.documents import read_documents

# Many short samples cover more subjects than a few long ones, and take less time to write.
_OWN_LENGTH = 256
_LEAST_OWN_BATCH = 64
# The cache may always take the first, and more while it and the weights stay within the second.
_CACHE_BYTES, _CACHE_AND_WEIGHTS_BYTES = 7 << 30, 20 << 30
# Recurrent layers keep a state for each row, and pad it to a whole chunk, however short it is.
_MOST_ROWS_AT_ONCE = 256


def from_data(folder: ModelFolder, sampling: Sampling, count: int) -> torch.Tensor:
    """At most `count` rows, and none if there is no data."""
    length = min(sampling.length, folder.longest_sequence)
    if sampling.data is None:
        return torch.empty((0, length), dtype=torch.long)
    if length < sampling.length:
        note(f"the model takes at most {length} tokens at once, so that is the length")
    documents = read_documents(sampling.data, sampling.field)
    rows = sequences.from_documents(folder.tokenizer, documents, count, length)
    if rows.shape[1] < 2:
        raise ValueError(f"{str(sampling.data)!r} has only one token")
    folder.check_tokens(rows)
    if len(rows) < sampling.samples:
        note(f"the data gave only {len(rows)} of the {sampling.samples} sequences")
    return rows


def own_length(folder: ModelFolder, sampling: Sampling) -> int:
    return min(sampling.length, folder.longest_sequence, _OWN_LENGTH)


def _own_batch(folder: ModelFolder, device: str, count: int, length: int) -> int:
    """A GPU's step takes as long for many sequences as for few, so it gets as many as their cache
    allows. That depends on its memory, and not on what is free, so that a seed's samples repeat."""
    if device == "cpu" or not (per_token := folder.cache_bytes_per_token):
        return _LEAST_OWN_BATCH
    total = torch.cuda.get_device_properties(device).total_memory
    spare = min(total // 2, _CACHE_AND_WEIGHTS_BYTES) - folder.size
    room = max(min(total // 8, _CACHE_BYTES), spare)
    rounds = math.ceil(count / max(room // (per_token * length), 1))
    return max(math.ceil(count / rounds), _LEAST_OWN_BATCH)


def _make_room_for_cache(folder: ModelFolder, device: str, tokens: int) -> None:
    """The cache's tensors grow at every step, and torch would keep memory of each size that they
    have had. If it holds one large piece, it uses that again and again."""
    if device != "cpu":
        wanted = (folder.cache_bytes_per_token or 0) * tokens * 5 // 4
        size = min(wanted, free_memory_on(torch.device(device)) // 2)
        torch.empty(size, dtype=torch.uint8, device=device)


def from_model(
    folder: ModelFolder, device: str, count: int, length: int, seed: int, scratch: Path
) -> torch.Tensor:
    """Each token needs every block, so this loads as much of the model as fits."""
    gpus = {} if device == "cpu" else gpu_limits("gpu", None)
    with tempfile.TemporaryDirectory(dir=scratch) as offloaded, torch.random.fork_rng(list(gpus)):
        model = folder.load_model(gpus, available_memory() // 2, Path(offloaded))
        torch.manual_seed(seed)
        batch = _own_batch(folder, device, count, length)
        _make_room_for_cache(folder, device, min(batch, count) * length)
        return sequences.from_model(model, folder.tokenizer, count, length, batch)


def in_batches(samples: list[torch.Tensor], tokens: int) -> list[torch.Tensor]:
    """Of whole rows, and of at most so many tokens unless one row has more."""
    return [
        batch
        for rows in samples
        if len(rows) > 0
        for batch in rows.split(min(max(tokens // rows.shape[1], 1), _MOST_ROWS_AT_ONCE))
    ]
