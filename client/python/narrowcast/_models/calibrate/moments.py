"""Second moments of a layer's inputs, kept within a bound on memory."""

import os
from dataclasses import dataclass
from typing import IO

import torch

WINDOW = 128
# Moments of fewer tokens than this mostly describe those tokens.
LEAST_TOKENS = 2 * WINDOW


class SumStore:
    """Running sums of float32 tensors, off the GPU, which may be full.

    Those that fit in `budget` bytes stay in memory, and the rest in `spill`, an empty file.
    """

    def __init__(self, budget: int, spill: IO[bytes]) -> None:
        self.total_bytes = 0
        self._room = budget
        self._spill = spill
        self._held: dict[object, torch.Tensor] = {}
        self._spilled: dict[object, tuple[int, torch.Size]] = {}

    def add(self, key: object, term: torch.Tensor) -> None:
        if key in self._held:
            self._held[key] += term
        elif key in self._spilled:
            self._write(key, self.read(key) + term)
        else:
            self.total_bytes += term.nbytes
            if term.nbytes <= self._room:
                self._room -= term.nbytes
                self._held[key] = term.clone()
            else:
                self._spilled[key] = self._spill.seek(0, os.SEEK_END), term.shape
                self._write(key, term)

    def read(self, key: object) -> torch.Tensor:
        if key in self._held:
            return self._held[key]
        offset, shape = self._spilled[key]
        self._spill.seek(offset)
        data = bytearray(self._spill.read(4 * shape.numel()))
        return torch.frombuffer(data, dtype=torch.float32).view(shape)

    def _write(self, key: object, total: torch.Tensor) -> None:
        self._spill.seek(self._spilled[key][0])
        self._spill.write(total.contiguous().numpy().data)


@dataclass(eq=False)
class Moments:
    """Sums of x x^T within each window of columns."""

    layer: str
    store: SumStore
    tokens: int = 0
    shape: tuple[int, ...] = ()

    def add(self, x: torch.Tensor) -> None:
        x = x.reshape(-1, x.shape[-1]).float()
        x = torch.nn.functional.pad(x, (0, -x.shape[1] % WINDOW))
        windows = x.unflatten(1, (-1, WINDOW)).transpose(0, 1)
        self._add_sums((windows.mT @ windows).cpu(), len(x))

    def merge(self, other: "Moments") -> None:
        if other.tokens:
            self._add_sums(other.store.read(other), other.tokens)

    def mean(self) -> torch.Tensor:
        half = self.store.read(self) / (2 * self.tokens)
        return self._finite(half + half.mT).contiguous()

    def _add_sums(self, sums: torch.Tensor, tokens: int) -> None:
        self.store.add(self, self._finite(sums))
        self.tokens += tokens
        self.shape = tuple(sums.shape)

    def _finite(self, sums: torch.Tensor) -> torch.Tensor:
        if not sums.isfinite().all():
            raise ValueError(
                f"the inputs of {self.layer!r} are not finite, or their squares exceed float32; "
                "look for NaN, inf or huge values in the weights before it"
            )
        return sums
