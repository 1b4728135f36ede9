"""The moments of stacked experts."""

from collections.abc import Iterator
from typing import Any

import torch

from narrowcast._models.calibrate.moments import LEAST_TOKENS, Moments, SumStore
from narrowcast._models.experts import StackedExperts
from narrowcast._models.stored_names import StoredNames


class Experts:
    def __init__(self, name: str, module: Any, store: SumStore) -> None:
        self.module = module
        self._stack = StackedExperts(module)
        self.inputs = [Moments(name, store) for _ in range(len(self._stack))]
        self._hidden = [Moments(f"{name}.down_proj", store) for _ in self.inputs]
        self._pooled = Moments(name, store)
        self._name = name

    def add(self, *arguments: torch.Tensor) -> None:
        routed = self._stack.route(*arguments)
        for expert, (inputs, hidden) in enumerate(zip(self.inputs, self._hidden, strict=True)):
            tokens = routed.tokens[routed.of_expert(expert)[0]]
            if len(tokens) > 0:
                inputs.add(tokens)
                hidden.add(self._stack.hidden(expert, tokens))

    def entries(self, stored: StoredNames) -> Iterator[tuple[str | None, Moments]]:
        """An expert that saw too few tokens takes the inputs of the whole layer. Nothing can stand
        in for what lies inside it, so its down projection gets no entry."""
        if any(own.tokens < LEAST_TOKENS for own in self.inputs):
            for own in self.inputs:
                self._pooled.merge(own)
        stacks = [
            stored.find(getattr(self.module, part), f"{self._name}.{part}")
            for part in (self._stack.first, "down_proj")
        ]
        for index, (inputs, hidden) in enumerate(zip(self.inputs, self._hidden, strict=True)):
            first, down = self._stack.matrices(index)
            names = ("gate", "up") if self._stack.gated else ("up",)
            for part, matrix in (*zip(names, first.chunk(len(names)), strict=True), ("down", down)):
                stack, loaded_name = stacks[part == "down"], f"{self._name}.{index}.{part}_proj"
                key = f"{stack}.{index}" if stack else stored.find(matrix, loaded_name)
                if inputs.tokens >= LEAST_TOKENS:
                    yield key, hidden if part == "down" else inputs
                elif part != "down":
                    yield key, self._pooled
