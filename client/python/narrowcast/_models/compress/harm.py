"""Measures how much each group of layers matters: the KL divergence of the model with that group
alone rounded. All groups are tried in one sweep over the blocks."""

from collections import defaultdict
from collections.abc import Callable

import torch

import narrowcast
from narrowcast._models.blocks import BlockModel, Pass, next_block
from narrowcast._models.compress.aim import Aim
from narrowcast._models.compress.block import BlockRounder, batches_of
from narrowcast._models.compress.rounding import Rounder
from narrowcast._models.evaluate.figures import Figures
from narrowcast._models.matrices import Found, Matrices
from narrowcast._models.progress import progress

# Each group takes the probe through all later blocks, and holds its hidden states meanwhile.
_PROBE_ROWS, _PROBE_LENGTH = 12, 256
_FITTED_TOKENS = 32768


class _Trials(Rounder):
    """Keeps each rounded matrix aside, and leaves the block as it is."""

    def __init__(self, targets: Matrices) -> None:
        super().__init__(targets)
        self.by_joint: dict[str, list[tuple[Found, narrowcast.Quantized]]] = defaultdict(list)

    def round(self, found: list[Found], measure: Callable[[bool], Aim]) -> None:
        results = self.quantize(found, measure(False)) if found else {}
        for each in found:
            self.by_joint[each.matrix.step.joint].append((each, results[each.matrix]))


def _split(rows: list[torch.Tensor]) -> tuple[list[torch.Tensor], torch.Tensor]:
    """Samples to round on, and others to probe with, both of every kind."""
    kinds = [each for each in rows if len(each) > 0]
    length = min(_PROBE_LENGTH, *(each.shape[1] for each in kinds))
    fitted, probes = [], []
    for kind in kinds:
        even, odd = kind[::2], kind[1::2] if len(kind) > 1 else kind
        fitted.append(_spread(even, _FITTED_TOKENS // len(kinds) // kind.shape[1]))
        probes.append(_spread(odd, _PROBE_ROWS // len(kinds))[:, :length])
    return fitted, torch.cat(probes)


def _spread(rows: torch.Tensor, most: int) -> torch.Tensor:
    return rows[:: -(-len(rows) // max(most, 1))]


def _divergence(wanted: torch.Tensor, probe: Pass, ids: torch.Tensor) -> float:
    figures = Figures()
    for row in zip(wanted, probe.take_output().logits, ids, strict=True):
        figures.add(*row)
    return float(figures.result()["kl"])


def measure_harm(
    model: BlockModel, rows: list[torch.Tensor], targets: Matrices
) -> dict[str, float]:
    """By the name of a joint, for those that run in a block. The model must be in float32, since
    one group's harm can be less than that of bfloat16's own rounding."""
    fitted, ids = _split(rows)
    batches = batches_of(model, fitted)
    exact = model.start(ids, with_head=True)
    outputs: list[object] = []  # The exact model's, from each block so far.
    probes: dict[str, Pass] = {}
    with progress("Weighing the layers", model.blocks_beside(exact.call.name)) as bar:
        while name := next_block([exact]):
            with model.resident(name) as block:
                trials = _Trials(targets)
                BlockRounder(name, block, batches, trials).run()
                for joint, probe in probes.items():
                    if joint not in trials.by_joint:
                        probe.run_block(block)
                for joint, members in trials.by_joint.items():
                    if joint not in probes:
                        probes[joint] = model.start(ids, with_head=True)
                        for output in outputs:
                            probes[joint].skip_block(output)
                    for found, rounded in members:
                        found.loaded.copy_(narrowcast.dequantize(rounded, "float32"))
                    probes[joint].run_block(block)
                    for found, _ in members:
                        found.loaded.copy_(found.stored)
                outputs.append(exact.run_block(block))
            bar.update()
    wanted = exact.take_output().logits
    return {joint: _divergence(wanted, probe, ids) for joint, probe in probes.items()}
