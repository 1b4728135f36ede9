"""Finds what a loaded weight is called in its checkpoint.

transformers renames, stacks and transposes weights as it loads them, by rules that change from
release to release. The numbers stay the same, so a weight is known by its first few.
"""

import difflib
import re
from collections import defaultdict
from pathlib import Path

import torch
from safetensors import safe_open

_NUMBER = re.compile(r"\.(\d+)\.")
LEADING = 16
_MOST_SAMPLES = 64


def _bytes(values: torch.Tensor) -> bytes:
    return values.detach().contiguous().cpu().view(torch.uint8).numpy().tobytes()


def leading_bytes(row: torch.Tensor) -> bytes:
    """In bfloat16, since a weight may have been loaded as a wider type than it is stored in."""
    return _bytes(row[:LEADING].bfloat16())


def likeness(stored_name: str, loaded_name: str) -> tuple[bool, float]:
    """Greatest for the same layer numbers and the nearest name."""
    same_layer = _NUMBER.findall(stored_name) == _NUMBER.findall(loaded_name)
    return same_layer, difflib.SequenceMatcher(None, stored_name, loaded_name).ratio()


def _key(row: torch.Tensor, shape: torch.Size | list[int]) -> tuple[bytes, tuple[int, ...]]:
    return leading_bytes(row), tuple(sorted(shape))


class StoredNames:
    def __init__(self, shards: list[Path]) -> None:
        self._names: dict[object, list[str]] = defaultdict(list)
        self._starts: dict[str, bytes] = {}
        for shard in shards:
            with safe_open(shard, "pt") as file:
                for name in file.keys():  # noqa: SIM118
                    stored = file.get_slice(name)
                    shape = stored.get_shape()
                    if len(shape) in (2, 3) and 0 not in shape:
                        row = stored[0, :LEADING] if len(shape) == 2 else stored[0, 0, :LEADING]
                        self._starts[name] = _bytes(row)
                        # Only a stack's first number stays first when it is transposed.
                        self._names[_key(row if len(shape) == 2 else row[:1], shape)].append(name)

    def find(self, weight: torch.Tensor, loaded_name: str) -> str | None:
        """Of weights that start alike, the one whose name is most like it."""
        row = weight[0] if weight.ndim == 2 else weight[0, 0, :1]
        alike = self._names.get(_key(row, weight.shape), [])
        return max(alike, key=lambda name: likeness(name, loaded_name), default=None)

    def samples(self) -> dict[str, str]:
        """The first bytes of tensors from all over the model, by which `quantize` knows it."""
        names = sorted(self._starts)
        return {
            name: self._starts[name].hex() for name in names[:: len(names) // _MOST_SAMPLES + 1]
        }
