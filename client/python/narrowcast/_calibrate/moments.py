"""Adds up the second moments of what each layer of a running model is given."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from accelerate.utils import align_module_device

WINDOW = 128


@dataclass(eq=False)
class Moments:
    """Sums of x x^T within each window of columns. They are kept off the GPU, which may be full."""

    sums: torch.Tensor | None = None
    tokens: int = 0

    def add(self, x: torch.Tensor) -> None:
        x = x.reshape(-1, x.shape[-1]).float()
        x = torch.nn.functional.pad(x, (0, -x.shape[1] % WINDOW))
        windows = x.unflatten(1, (-1, WINDOW)).transpose(0, 1)
        self.merge((windows.mT @ windows).cpu(), len(x))

    def merge(self, sums: torch.Tensor, tokens: int) -> None:
        self.sums = sums if self.sums is None else self.sums + sums
        self.tokens += tokens

    def mean(self) -> torch.Tensor:
        assert self.sums is not None
        return ((self.sums + self.sums.mT) / (2 * self.tokens)).contiguous()


@dataclass
class Experts:
    """Of one module that has its experts in the stacks gate_up_proj and down_proj."""

    module: Any
    inputs: list[Moments] = field(default_factory=list)
    hidden: list[Moments] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.inputs = [Moments() for _ in range(len(self.module.down_proj))]
        self.hidden = [Moments() for _ in self.inputs]

    def matrices(self, expert: int) -> tuple[torch.Tensor, torch.Tensor]:
        """Its gate and up projections, and its down projection, with a row for each output."""
        both, down = self.module.gate_up_proj[expert], self.module.down_proj[expert]
        return (both, down) if len(both) == 2 * down.shape[1] else (both.T, down.T)

    def add(self, x: torch.Tensor, chosen: torch.Tensor | None = None, *_: object) -> None:
        for expert, tokens in enumerate(self._routed(x.reshape(-1, x.shape[-1]), chosen)):
            if len(tokens) == 0:
                continue
            self.inputs[expert].add(tokens)
            bias = getattr(self.module, "gate_up_proj_bias", None)
            both = torch.nn.functional.linear(
                tokens, self.matrices(expert)[0], None if bias is None else bias[expert]
            )
            self.hidden[expert].add(self._gated(both))

    def _routed(self, x: torch.Tensor, chosen: torch.Tensor | None) -> Iterator[torch.Tensor]:
        if chosen is None:  # Llama 4 gives each expert every token, zeroed unless it is its own.
            return (own[own.any(1)] for own in x.chunk(len(self.inputs)))
        return (x[(chosen.view(len(x), -1) == expert).any(1)] for expert in range(len(self.inputs)))

    def _gated(self, both: torch.Tensor) -> Any:
        if hasattr(self.module, "_apply_gate"):
            return self.module._apply_gate(both)
        gate, up = both.chunk(2, -1)
        return self.module.act_fn(gate) * up


class Recorder:
    """Hooks into a model for good. Layers that are given the very same tensor share a Moments."""

    def __init__(self, model: torch.nn.Module) -> None:
        self.linear: dict[str, Moments] = {}
        self.experts: dict[str, Experts] = {}
        self._last: tuple[torch.Tensor | None, Moments] = None, Moments()

        def on_experts(experts: Experts, arguments: Any) -> None:
            with align_module_device(experts.module):  # It fetches weights that are offloaded.
                device = experts.module.down_proj.device
                experts.add(*(argument.to(device) for argument in arguments))

        for name, module in model.named_modules():
            if isinstance(module, torch.nn.Linear):
                module.register_forward_pre_hook(
                    lambda _, x, name=name: self._on_linear(name, x[0])
                )
            elif getattr(getattr(module, "gate_up_proj", None), "ndim", 0) == 3:
                own = self.experts[name] = Experts(module)
                module.register_forward_pre_hook(
                    lambda _, x, named, own=own: on_experts(own, (*x, *named.values())),
                    with_kwargs=True,
                )

    def _on_linear(self, name: str, x: torch.Tensor) -> None:
        last_input, last_moments = self._last
        moments = self.linear.setdefault(name, last_moments if x is last_input else Moments())
        if x is not last_input or moments is not last_moments:
            moments.add(x)
        self._last = x, moments
