"""Sums up how two models' predictions differ."""

import math
from typing import Any

import torch

# Bounds the memory for a long sequence over a large vocabulary.
_POSITIONS_AT_ONCE = 64


def _sums(original: torch.Tensor, other: torch.Tensor, following: torch.Tensor) -> torch.Tensor:
    # In float32, the divergence of two close models could come out negative.
    wanted, got = original.double().log_softmax(-1), other.double().log_softmax(-1)
    # A token that the original rules out adds nothing.
    kl = torch.where(wanted == -math.inf, 0, wanted.exp() * (wanted - got)).sum(-1)
    agrees = original.argmax(-1) == other.argmax(-1)
    surprises = [-each.gather(-1, following[:, None])[:, 0] for each in (got, wanted)]
    return torch.stack([each.double().sum() for each in (kl, agrees, *surprises)])


class Figures:
    """Over every position that has a next token. The sequences must be of one length."""

    def __init__(self) -> None:
        self._means: list[torch.Tensor] = []
        self._tokens = 0

    def add(self, original: torch.Tensor, other: torch.Tensor, ids: torch.Tensor) -> None:
        """Both models' logits for one sequence."""
        parts = (original[:-1], other[:-1], ids[1:].to(original.device))
        chunks = zip(*(part.split(_POSITIONS_AT_ONCE) for part in parts), strict=True)
        means = torch.stack([_sums(*chunk) for chunk in chunks]).sum(0).cpu() / (len(ids) - 1)
        if not means.isfinite().all():
            which = "other" if means[3].isfinite() else "original"
            raise ValueError(
                f"the {which} model's output is not finite, or rules out a token of the text; "
                "look for NaN or inf in its weights"
            )
        self._means.append(means)
        self._tokens += len(ids) - 1

    def result(self) -> dict[str, Any]:
        """The tokens of a sequence are not independent, so the errors are from the sequences."""
        names = "kl", "top1", "perplexity", "original_perplexity"
        means = torch.stack(self._means)
        values = means.mean(0)
        values[2:] = values[2:].exp()
        errors = [None] * len(names)
        if len(means) > 1:
            spread = means.std(0) / math.sqrt(len(means))
            spread[2:] *= values[2:]
            errors = spread.tolist()
        return dict(zip(names, values.tolist(), strict=True)) | {
            "standard_errors": dict(zip(names, errors, strict=True)),
            "sequences": len(means),
            "tokens": self._tokens,
        }
