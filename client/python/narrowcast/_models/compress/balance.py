"""Evens out the channels of a layer's input before that is quantized, as SmoothQuant does.

A block's one scale serves sixteen channels, so a loud one drowns the others. Each channel is
divided by a factor in the norm or the layer that makes it, and its weights are multiplied by the
same. If the factors are powers of two, the model still computes the very same bits. That is how a
maker is recognized in a model of any architecture.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, partial

import torch

from narrowcast import convert
from narrowcast._models.blocks import Call, Module
from narrowcast._models.compress.outliers import channel_energies
from narrowcast._models.compress.saved import Saved
from narrowcast._models.compress.stages import Stage
from narrowcast._models.compress.walk import Walk
from narrowcast._models.matrices import Found, Matrices

_MOST_DOUBLINGS = 6
_ONE_BATCH_IN = 4  # So many are enough to size the channels.
# 1 is best for the inputs alone. But the weights take on the unevenness, and are rounded too.
_STRENGTH = 0.9


def _factors_for(inputs: Iterable[torch.Tensor], sensitivity: torch.Tensor) -> torch.Tensor:
    """A block's errors grow with the energy of all its channels, and do harm in proportion to the
    sensitivity of all. The product of those sums is least when each channel has the same share of
    both. The small terms keep a silent or an unread channel from getting an extreme factor."""
    energy = sum(map(channel_energies, inputs), torch.zeros_like(sensitivity))
    ratios = (energy + energy.median() / 100) / (sensitivity + sensitivity.mean() / 100)
    doublings = ratios.log2() * _STRENGTH / 4
    doublings = (doublings - doublings.median()).nan_to_num(0)
    return torch.exp2(doublings.clamp(-_MOST_DOUBLINGS, _MOST_DOUBLINGS))


def _trial_factors(weights: torch.Tensor) -> torch.Tensor:
    """Powers of two that move every channel, in no pattern that a block could have too."""
    picks = torch.randint(4, (weights.shape[1],), generator=torch.Generator().manual_seed(0))
    return torch.tensor([0.25, 0.5, 2, 4])[picks].to(weights.device)


@dataclass(frozen=True)
class Maker:
    """Entries of a norm, or rows of a Linear layer, that give a stage's input channels."""

    module: str
    first: int


def _candidates(block: Module, stage: Stage, channels: int) -> Iterator[Maker]:
    for name, module in block.named_modules():
        weight = getattr(module, "weight", None)
        if name in stage.names or not isinstance(weight, torch.Tensor):
            continue
        is_layer = isinstance(module, torch.nn.Linear) and len(weight) % channels == 0
        if is_layer or weight.shape == (channels,):
            yield from (Maker(name, first) for first in range(0, len(weight), channels))


def _move(block: Module, stage: Stage, maker: Maker, factors: torch.Tensor) -> None:
    for parameter in block.get_submodule(maker.module).parameters(recurse=False):
        rows = parameter[maker.first : maker.first + len(factors)]
        rows /= factors.view(-1, *[1] * (rows.ndim - 1))
    for name in stage.names:
        block.get_parameter(f"{name}.weight").mul_(factors)


def _hidden(output: object) -> torch.Tensor:
    first = output[0] if isinstance(output, tuple) else output
    assert isinstance(first, torch.Tensor)
    return first


class Balancer:
    def __init__(
        self, vectors: Matrices, saved: Saved, sensitivities: dict[str, torch.Tensor]
    ) -> None:
        """`vectors` are the checkpoint's tensors of one dimension, such as its norms and biases."""
        self._vectors, self._saved, self._sensitivities = vectors, saved, sensitivities
        # By a stage's layers. Blocks are mostly alike, so what suited the last is tried first.
        self._makers: dict[tuple[str, ...], Maker | None] = {}

    def balance(
        self,
        blocks: tuple[Module, Module],
        calls: list[Call],
        stages: list[Stage],
        matrices: dict[str, list[Found]],
    ) -> None:
        """Changes both copies of a block, and the stored numbers of its `matrices`, which lie in
        the second. It saves the vectors that it changes."""
        stored_of = cache(partial(self._stored_of, blocks[1], calls[0].name, stages, matrices))

        def takes_4_bit_inputs(name: str) -> bool:
            return bool(stored_of(name)) and all(each.matrix.step.fused for each in matrices[name])

        def factors_of(stage: Stage, sensitivity: torch.Tensor) -> torch.Tensor:
            walks = (Walk(blocks[0], call, [stage]) for call in calls[::_ONE_BATCH_IN])
            given = (walk.inputs_of(stage)[0] for walk in walks)
            return _factors_for((each[0] for each in given if each), sensitivity)

        chosen = [
            (stage, factors_of(stage, self._sensitivities[layer]))
            for stage in stages
            if (layer := f"{calls[0].name}.{stage.names[0]}") in self._sensitivities
            and all(map(takes_4_bit_inputs, stage.names))
        ]
        for stage, factors in chosen:
            if maker := self._find_maker(blocks[0], calls[0], stage, stored_of):
                for block in blocks:
                    _move(block, stage, maker, factors)
                for name in (maker.module, *stage.names):
                    self._follow(stored_of(name))

    def _stored_of(
        self,
        block: Module,
        prefix: str,
        stages: list[Stage],
        matrices: dict[str, list[Found]],
        name: str,
    ) -> list[Found]:
        """All of a module's parameters, or none unless the output can change each of them."""
        # A global scale follows the numbers only if all that share it are rounded together.
        stage = next((stage.names for stage in stages if name in stage.names), [])
        together = {each.matrix.step.index for layer in stage for each in matrices[layer]}
        found = []
        for part, tensor in block.get_submodule(name).named_parameters(recurse=False):
            own = matrices.get(name, [])
            if tensor.ndim == 1:
                own = self._vectors.find(tensor[:, None], f"{prefix}.{name}.{part}")
            steps = [each.matrix.step for each in own]
            if sum(step.rows for step in steps) != len(tensor):
                return []
            if not all(together.issuperset(step.fused) for step in steps):
                return []
            found += own
        return found

    def _find_maker(
        self, block: Module, call: Call, stage: Stage, stored_of: Callable[[str], list[Found]]
    ) -> Maker | None:
        key = tuple(stage.names)
        if key in self._makers and self._makers[key] is None:
            return None
        wanted = _hidden(call.run(block))
        factors = _trial_factors(block.get_parameter(f"{stage.names[0]}.weight"))
        candidates = _candidates(block, stage, len(factors))
        for maker in sorted(candidates, key=lambda each: each != self._makers.get(key)):
            if stored_of(maker.module) and _keeps(block, call, stage, maker, factors, wanted):
                self._makers[key] = maker
                return maker
        self._makers.setdefault(key, None)
        return None

    def _follow(self, found: list[Found]) -> None:
        for each in found:
            each.stored = each.loaded.clone()
            if each.matrix.step.form is None:
                dtype = each.matrix.step.outputs[0].dtype
                self._saved.save(each.matrix, convert(each.stored, dtype, overflow="error"))


def _keeps(
    block: Module,
    call: Call,
    stage: Stage,
    maker: Maker,
    factors: torch.Tensor,
    wanted: torch.Tensor,
) -> bool:
    """Whether the block's output is the same with the factors moved."""
    modules = map(block.get_submodule, (maker.module, *stage.names))
    before = [(each, each.clone()) for module in modules for each in module.parameters(False)]
    _move(block, stage, maker, factors)
    same = torch.equal(_hidden(call.run(block)), wanted)
    for parameter, original in before:
        parameter.copy_(original)
    return same
