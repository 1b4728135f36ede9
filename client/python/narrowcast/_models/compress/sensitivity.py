"""Measures how much an error in each channel of a layer's input would harm the predictions.

Independent errors of variance v add v F / 2 to the KL divergence, where F is the diagonal of the
Fisher information. That is a mean of squared gradients. They go back through the model as the
samples came, one block at a time, and each block is run again for them.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from narrowcast._models.blocks import BlockModel, Call, Module, Pass, next_block
from narrowcast._models.compress.outliers import channel_energies
from narrowcast._models.compress.stages import Arguments, watching
from narrowcast._models.progress import progress
from narrowcast._models.text.samples import in_batches

# A batch's logits and attention scores are held whole, so a longer sample is cut.
_TOKENS_AT_ONCE = 1024
# Every block's input is kept for the way back. So only some samples are taken: as many as need the
# memory of about this many copies of all samples' hidden states, which the rounding needs too.
_COPIES = 4


def _floats(values: object) -> list[torch.Tensor]:
    members: Iterable[object] = values if isinstance(values, tuple | list) else [values]
    return [each for each in members if isinstance(each, torch.Tensor) and each.is_floating_point()]


@dataclass(frozen=True)
class _Visit:
    """One batch's to one block. The gradients from later blocks gather in its `outputs`."""

    call: Call
    outputs: list[torch.Tensor]

    @classmethod
    def make(cls, batch: Pass, block: Module) -> "_Visit":
        call = batch.call  # What the model does between its blocks stays in the graph.
        with torch.no_grad():
            return cls(call, [each.requires_grad_() for each in _floats(batch.run_block(block))])

    def pass_gradients_back(self, block: Module) -> None:
        hidden, *_ = _floats([*self.call.arguments, *self.call.keywords.values()])
        hidden.requires_grad_()  # The first block's does not yet.
        for again, output in zip(_floats(self.call.run(block)), self.outputs, strict=True):
            if again.requires_grad and output.grad is not None:
                again.backward(output.grad, retain_graph=True)
            output.grad = None


def _start_gradients(logits: torch.Tensor, generator: torch.Generator) -> None:
    """They are random, with the covariance of the loss's gradient for a token that the model
    samples, but have lighter tails than that."""
    logs = logits.float().log_softmax(-1)
    noise = torch.randn(logs.shape, generator=generator, device=logs.device)
    logs.backward(noise * (logs.detach() / 2).exp(), retain_graph=True)


def measure_sensitivity(model: BlockModel, rows: list[torch.Tensor]) -> dict[str, torch.Tensor]:
    """By the name of a Linear layer, up to a factor. Layers that share an input have one result."""
    totals: dict[str, torch.Tensor] = defaultdict(partial(torch.zeros, (), device=model.device))

    def add(layer: str, gradient: torch.Tensor) -> None:
        totals[layer] = totals[layer] + channel_energies(gradient)

    def on_call(layer: str, given: Arguments) -> None:
        if given[0].requires_grad and given[0].numel() > 0:
            given[0].register_hook(partial(add, layer))

    step = -(-len(model.block_names) // _COPIES)
    batches = in_batches([each[::step, :_TOKENS_AT_ONCE] for each in rows], _TOKENS_AT_ONCE)
    model.model.requires_grad_(False)
    # The faster ways to run experts and attention add gradients in an order that varies.
    model.run_experts_one_by_one()
    with torch.enable_grad(), sdpa_kernel(SDPBackend.MATH):
        passes = [model.start(ids, with_head=True) for ids in batches]
        trail: list[tuple[str, list[_Visit]]] = []
        with progress("Weighing the channels", 2 * model.blocks_beside(passes[0].call.name)) as bar:
            while name := next_block(passes):
                with model.resident(name) as block:
                    trail.append((name, [_Visit.make(each, block) for each in passes]))
                bar.update()
            generator = torch.Generator(model.device).manual_seed(0)
            for each in passes:
                _start_gradients(each.take_output().logits, generator)
            while trail:
                name, visits = trail.pop()
                with model.resident(name) as block:
                    modules = block.named_modules(prefix=name)
                    layers = [each for each in modules if isinstance(each[1], torch.nn.Linear)]
                    with watching(layers, on_call):
                        for visit in visits:
                            visit.pass_gradients_back(block)
                bar.update()
    return dict(totals)
