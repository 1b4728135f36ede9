"""Rounds one block, a stage at a time."""

import copy
import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any

import torch

from narrowcast._models.blocks import BlockModel, Module, Pass
from narrowcast._models.compress.aim import Aim
from narrowcast._models.compress.balance import Balancer
from narrowcast._models.compress.rounding import Rounder
from narrowcast._models.compress.stages import Arguments, Stage, find_stages, token_count
from narrowcast._models.compress.walk import Walk
from narrowcast._models.experts import Routed, StackedExperts, has_stacked_experts
from narrowcast._models.loading import free_memory_on
from narrowcast._models.matrices import Found
from narrowcast._models.text.samples import in_batches

# Beside its own tokens, each expert is given so many from the whole layer, which together count as
# the second number of its own. They decide for an expert that few tokens reach, and hardly matter
# to the others.
_SHARED_TOKENS, _SHARED_WORTH = 2048, 256
_TOKENS_AT_ONCE = 8192
# Batches that wait inside the block, in both models, hold up to about so many copies of their
# hidden states. If that is too much, each stage runs the block from its start.
_COPIES_WHILE_WAITING, _MOST_WAITING_BYTES = 12, 12 << 30


@dataclass(frozen=True)
class Batch:
    """The same tokens, on their way through both models."""

    tokens: int
    original: Pass
    quantized: Pass


def batches_of(model: BlockModel, rows: list[torch.Tensor]) -> list[Batch]:
    return [
        Batch(ids.numel(), model.start(ids, with_head=False), model.start(ids, with_head=False))
        for ids in in_batches(rows, _TOKENS_AT_ONCE)
    ]


def _have_room_to_wait(batches: list[Batch], device: torch.device) -> bool:
    needed = _COPIES_WHILE_WAITING * sum(batch.original.call.size for batch in batches)
    return needed <= min(_MOST_WAITING_BYTES, free_memory_on(device) // 2)


@dataclass(frozen=True)
class _ExpertInputs:
    """What a stack of experts gets from all batches. The quantized model does the routing."""

    original: torch.Tensor
    routed: Routed

    @cached_property
    def _shared(self) -> tuple[torch.Tensor, torch.Tensor]:
        """The numbers of the tokens that every expert is given, and their shares."""
        count = len(self.original)
        step = max(count // _SHARED_TOKENS, 1)
        numbers = torch.arange(0, count, step, device=self.original.device)
        share = self.routed.shares.square().mean().sqrt() * math.sqrt(_SHARED_WORTH / len(numbers))
        return numbers, share.expand(len(numbers))

    @cached_property
    def largest(self) -> torch.Tensor:
        return self.routed.tokens.abs().max()

    def of_expert(self, expert: int) -> Iterator[tuple[torch.Tensor, torch.Tensor, torch.Tensor]]:
        """Its inputs in both models, and what each token's error is multiplied by."""
        numbers, shares = map(
            torch.cat, zip(self.routed.of_expert(expert), self._shared, strict=True)
        )
        for some, weights in zip(
            numbers.split(_TOKENS_AT_ONCE), shares.split(_TOKENS_AT_ONCE), strict=True
        ):
            yield self.original[some], self.routed.tokens[some], weights[:, None]


class BlockRounder:
    """`block` is rounded in place, and a copy of it stands for the original model."""

    def __init__(self, name: str, block: Module, batches: list[Batch], rounder: Rounder) -> None:
        self._name, self._block, self._batches, self._rounder = name, block, batches, rounder
        self._original = copy.deepcopy(block)
        self._found: dict[str, list[Found]] = {}
        self._stages = find_stages(block, batches[0].quantized.call, batches[0].tokens)
        self._may_wait = _have_room_to_wait(batches, next(block.parameters()).device)
        # Of the passes that are not through the block yet.
        self._walks = {
            each: Walk(model, each.call, self._stages)
            for batch in batches
            for each, model in ((batch.original, self._original), (batch.quantized, block))
        }

    def run(
        self, watching: AbstractContextManager[None] | None = None, balancer: Balancer | None = None
    ) -> None:
        """Takes every batch through the block. `watching` sees only layers that are rounded."""
        layers = [
            stage
            for stage in self._stages
            if not has_stacked_experts(self._block.get_submodule(stage.names[0]))
        ]
        # They are known by their numbers, so they are found before any of those change.
        for name in (name for stage in layers for name in stage.names):
            weight = self._block.get_parameter(f"{name}.weight")
            self._found[name] = self._rounder.targets.find(weight, f"{self._name}.{name}.weight")
        if balancer is not None:
            calls = [batch.original.call for batch in self._batches]
            balancer.balance((self._original, self._block), calls, layers, self._found)
        with watching or nullcontext():
            for stage in self._stages:
                (self._round_layers if stage in layers else self._round_experts)(stage)
            for each in list(self._walks):
                self._finish(each)

    def _finish(self, each: Pass) -> None:
        each.skip_block(self._walks.pop(each).output())
        each.advance()

    def _inputs(
        self, stage: Stage
    ) -> Iterator[tuple[Batch, tuple[Arguments, Any], tuple[Arguments, Any]]]:
        """Once for a stage. The block may write to a batch's as soon as the next is asked for."""
        for batch in self._batches:
            walks = self._walks[batch.original], self._walks[batch.quantized]
            original, quantized = (walk.inputs_of(stage) for walk in walks)
            if original[0] and quantized[0]:
                yield batch, original, quantized
            if stage is self._stages[-1]:
                self._finish(batch.original)
            if not self._may_wait:
                for walk in walks:
                    walk.go_back()

    def _round_layers(self, stage: Stage) -> None:
        found = [each for name in stage.names for each in self._found.pop(name)]
        weight = self._block.get_parameter(f"{stage.names[0]}.weight")
        corrects_stream = stage.stream and sum(each.matrix.step.rows for each in found) == len(
            weight
        )

        def measure(quantizes_inputs: bool) -> Aim:
            aim = Aim(f"{self._name}.{stage.names[0]}", weight, quantizes_inputs)
            for batch, ((x, *_), wanted), ((y, *_), got) in self._inputs(stage):
                if not token_count(x) == token_count(y) == batch.tokens:
                    continue
                x, y = x.flatten(0, -2), y.flatten(0, -2)
                if corrects_stream:
                    aim.add_with_stream(
                        x, y, wanted.flatten(0, -2), got.flatten(0, -2), stage.factor
                    )
                else:
                    aim.add(x, y)
            return aim

        self._rounder.round(found, measure)

    def _round_experts(self, stage: Stage) -> None:
        (name,) = stage.names
        original, experts = (
            StackedExperts(b.get_submodule(name)) for b in (self._original, self._block)
        )
        inputs = cache(partial(self._expert_inputs, stage, experts))

        def measure(
            expert: int, label: str, matrix: torch.Tensor, inner: bool, quantizes_inputs: bool
        ) -> Aim:
            aim = Aim(label, matrix, quantizes_inputs)
            if not inner:  # Any of the layer's tokens could be sent to it.
                aim.largest_input = inputs().largest.float()
            for x, y, weights in inputs().of_expert(expert):
                if inner:
                    x, y = original.hidden(expert, x), experts.hidden(expert, y)
                aim.add(x, y, weights)
            return aim

        for expert in range(len(experts)):
            matrices = experts.named_matrices(f"{self._name}.{name}", expert)
            for inner, (label, matrix) in zip((False, True), matrices, strict=True):
                self._rounder.round(
                    self._rounder.targets.find(matrix, label),
                    partial(measure, expert, label, matrix, inner),
                )

    def _expert_inputs(self, stage: Stage, experts: StackedExperts) -> _ExpertInputs:
        originals, routes = [], []
        for _, ((x, *_), _), (arguments, _) in self._inputs(stage):
            routes.append(routed := experts.route(*arguments))
            x = x.reshape(-1, x.shape[-1])[routed.rows]
            # A row of zeros is a token that the original model sends to another expert.
            originals.append(torch.where(x.any(1, keepdim=True), x, routed.tokens))
        tokens, chosen, shares = (
            torch.cat([getattr(routed, part) for routed in routes])
            for part in ("tokens", "chosen", "shares")
        )
        return _ExpertInputs(torch.cat(originals), Routed(tokens, chosen, shares, slice(None)))
