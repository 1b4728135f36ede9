"""The moments of experts whose weights are stacked in one module, and so have no hooks."""

from collections.abc import Iterator
from typing import Any

import torch

from narrowcast._models.calibrate.moments import LEAST_TOKENS, Moments, SumStore
from narrowcast._models.stored_names import StoredNames


def _is_gated(module: Any) -> bool:
    return getattr(getattr(module, "gate_up_proj", None), "ndim", 0) == 3


def has_stacked_experts(module: Any) -> bool:
    return _is_gated(module) or (
        not getattr(module, "has_gate", True)
        and getattr(getattr(module, "up_proj", None), "ndim", 0) == 3
    )


class Experts:
    """Of a module with the stack down_proj, and before it either gate_up_proj or up_proj."""

    def __init__(self, name: str, module: Any, store: SumStore) -> None:
        self.module = module
        self.inputs = [Moments(name, store) for _ in range(len(module.down_proj))]
        self._hidden = [Moments(f"{name}.down_proj", store) for _ in self.inputs]
        self._pooled = Moments(name, store)
        self._name = name
        self._gated = _is_gated(module)
        self._first = "gate_up_proj" if self._gated else "up_proj"

    def add(self, x: torch.Tensor, chosen: torch.Tensor | None = None, *_: object) -> None:
        bias = getattr(self.module, f"{self._first}_bias", None)
        for expert, tokens in enumerate(self._routed(x.reshape(-1, x.shape[-1]), chosen)):
            if len(tokens) == 0:
                continue
            self.inputs[expert].add(tokens)
            projected = torch.nn.functional.linear(
                tokens, self._matrices(expert)[0], None if bias is None else bias[expert]
            )
            self._hidden[expert].add(self._activated(projected))

    def entries(self, stored: StoredNames) -> Iterator[tuple[str | None, Moments]]:
        """An expert that saw too few tokens takes the inputs of the whole layer. Nothing can stand
        in for what lies inside it, so its down projection gets no entry."""
        if any(own.tokens < LEAST_TOKENS for own in self.inputs):
            for own in self.inputs:
                self._pooled.merge(own)
        stacks = [
            stored.find(getattr(self.module, part), f"{self._name}.{part}")
            for part in (self._first, "down_proj")
        ]
        for index, (inputs, hidden) in enumerate(zip(self.inputs, self._hidden, strict=True)):
            first, down = self._matrices(index)
            names = ("gate", "up") if self._gated else ("up",)
            for part, matrix in (*zip(names, first.chunk(len(names)), strict=True), ("down", down)):
                stack, loaded_name = stacks[part == "down"], f"{self._name}.{index}.{part}_proj"
                key = f"{stack}.{index}" if stack else stored.find(matrix, loaded_name)
                if inputs.tokens >= LEAST_TOKENS:
                    yield key, hidden if part == "down" else inputs
                elif part != "down":
                    yield key, self._pooled

    def _matrices(self, expert: int) -> tuple[torch.Tensor, torch.Tensor]:
        """Its first projections and its down projection, with a row for each output."""
        first, down = getattr(self.module, self._first)[expert], self.module.down_proj[expert]
        # Not every gated module says which way it lies, and without a gate the shapes cannot.
        transposed = len(first) != 2 * down.shape[1] if self._gated else self.module.is_transposed
        return (first.T, down.T) if transposed else (first, down)

    def _routed(self, x: torch.Tensor, chosen: torch.Tensor | None) -> Iterator[torch.Tensor]:
        if chosen is None:  # Llama 4 gives each expert every token, zeroed unless it is its own.
            return (own[own.any(1)] for own in x.chunk(len(self.inputs)))
        return (x[(chosen.view(len(x), -1) == expert).any(1)] for expert in range(len(self.inputs)))

    def _activated(self, projected: torch.Tensor) -> Any:
        if not self._gated:
            return self.module.act_fn(projected)
        if hasattr(self.module, "_apply_gate"):
            return self.module._apply_gate(projected)
        gate, up = projected.chunk(2, -1)
        return self.module.act_fn(gate) * up
