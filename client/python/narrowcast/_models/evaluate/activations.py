"""Quantizes layers' inputs to NVFP4, as a loader does that runs a model with 4-bit activations."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

import narrowcast
from narrowcast._models.experts import StackedExperts, has_stacked_experts

_PRODUCTS = (torch.nn.functional.linear, torch.matmul, torch.Tensor.matmul, torch.bmm)


class QuantizedInputs(TorchFunctionMode):
    """While it is active, whatever is multiplied by one of its matrices is first quantized. It
    knows a matrix by its address, so it serves a stack of experts as it does a Linear layer."""

    def __init__(self) -> None:
        super().__init__()
        self._global_scales: dict[int, float] = {}

    def add(self, matrix: torch.Tensor, global_scale: float) -> None:
        self._global_scales[matrix.data_ptr()] = global_scale

    def active(self) -> AbstractContextManager[Any]:
        """A mode slows every operation, so it stays off while it has nothing to do."""
        return self if self._global_scales else nullcontext()

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if func in _PRODUCTS and len(args) > 1:
            args = self._quantized(args[0], args[1]), *args[1:]
        return func(*args, **(kwargs or {}))

    def _quantized(self, x: torch.Tensor, matrix: torch.Tensor) -> torch.Tensor:
        if (scale := self._global_scales.get(matrix.data_ptr())) is None:
            return x
        if matrix.ndim == 2:
            restored: torch.Tensor = narrowcast.fake_quantize(x, "nvfp4", global_scale=scale)
            return restored
        return torch.stack([self._quantized(*pair) for pair in zip(x, matrix, strict=True)])


def matrices_in(module: torch.nn.Module, prefix: str) -> Iterator[tuple[str, torch.Tensor]]:
    """Those of its Linear layers and its experts, with a row for each output."""
    for name, part in module.named_modules(prefix=prefix):
        if isinstance(part, torch.nn.Linear):
            yield f"{name}.weight", part.weight
        elif has_stacked_experts(part):
            experts = StackedExperts(part)
            for expert in range(len(experts)):
                yield from experts.named_matrices(name, expert)
