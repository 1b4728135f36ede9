"""Experts whose weights are stacked in one module, and so have no hooks of their own."""

from dataclasses import dataclass
from typing import Any

import torch


def _is_gated(module: Any) -> bool:
    return getattr(getattr(module, "gate_up_proj", None), "ndim", 0) == 3


def has_stacked_experts(module: Any) -> bool:
    return _is_gated(module) or (
        not getattr(module, "has_gate", True)
        and getattr(getattr(module, "up_proj", None), "ndim", 0) == 3
    )


@dataclass(frozen=True)
class Routed:
    """Tokens, and for each the experts that it goes to and the shares of their outputs."""

    tokens: torch.Tensor
    chosen: torch.Tensor
    shares: torch.Tensor
    rows: torch.Tensor | slice
    """Where the tokens lie in the module's input."""

    def of_expert(self, expert: int) -> tuple[torch.Tensor, torch.Tensor]:
        """The numbers of its tokens, and its share in each."""
        numbers, places = (self.chosen == expert).nonzero(as_tuple=True)
        return numbers, self.shares[numbers, places]


class StackedExperts:
    """A module with the stack down_proj, and before it either gate_up_proj or up_proj."""

    def __init__(self, module: Any) -> None:
        self.module = module
        self.gated = _is_gated(module)
        self.first = "gate_up_proj" if self.gated else "up_proj"

    def __len__(self) -> int:
        return len(self.module.down_proj)

    def matrices(self, expert: int) -> tuple[torch.Tensor, torch.Tensor]:
        """Views of its first projections and its down projection, with a row for each output."""
        first, down = getattr(self.module, self.first)[expert], self.module.down_proj[expert]
        # Not every gated module says which way it lies, and without a gate the shapes cannot.
        transposed = len(first) != 2 * down.shape[1] if self.gated else self.module.is_transposed
        return (first.T, down.T) if transposed else (first, down)

    def named_matrices(self, name: str, expert: int) -> list[tuple[str, torch.Tensor]]:
        """The same, with labels under the module's `name`."""
        labels = (f"{name}.{expert}.{part}" for part in (self.first, "down_proj"))
        return list(zip(labels, self.matrices(expert), strict=True))

    def route(
        self,
        x: torch.Tensor,
        chosen: torch.Tensor | None = None,
        shares: torch.Tensor | None = None,
        *_: object,
    ) -> Routed:
        """From the arguments of the module."""
        x = x.reshape(-1, x.shape[-1])
        rows: torch.Tensor | slice = slice(None)
        if chosen is None:  # Llama 4 gives each expert every token, zeroed unless it is its own.
            own = x.any(1).nonzero()[:, 0]
            rows, chosen = own, own // (len(x) // len(self))
        tokens = x[rows]
        chosen = chosen.reshape(len(tokens), -1)
        if shares is None or shares.numel() != chosen.numel():
            shares = torch.ones_like(chosen)
        return Routed(tokens, chosen, shares.reshape(chosen.shape).float(), rows)

    def hidden(self, expert: int, tokens: torch.Tensor) -> Any:
        """What the expert's down projection is given."""
        bias = getattr(self.module, f"{self.first}_bias", None)
        projected = torch.nn.functional.linear(
            tokens, self.matrices(expert)[0], None if bias is None else bias[expert]
        )
        if not self.gated:
            return self.module.act_fn(projected)
        if hasattr(self.module, "_apply_gate"):
            return self.module._apply_gate(projected)
        gate, up = projected.chunk(2, -1)
        return self.module.act_fn(gate) * up
