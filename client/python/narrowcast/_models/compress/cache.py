"""Measures the keys and the values as they enter the cache, after any rotary embedding."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch

from narrowcast._models.blocks import Module
from narrowcast._models.matrices import Matrices


class _Recorder:
    """Takes the place of transformers' cache, for one attention, and keeps nothing else."""

    def __init__(self) -> None:
        self.largest: torch.Tensor | None = None

    def update(self, keys: torch.Tensor, values: torch.Tensor, *_: Any, **__: Any) -> Any:
        largest = torch.stack([keys.abs().max(), values.abs().max()]).float()
        self.largest = largest if self.largest is None else self.largest.maximum(largest)
        return keys, values


class CacheRanges:
    def __init__(self, key_weights: Matrices) -> None:
        self._key_weights = key_weights
        self.largest: dict[str, list[float]] = {}
        """By the name of the weight that makes the keys."""

    def attentions_in(self, block: Module, block_name: str) -> dict[str, Module]:
        """By those names. The block must still have its original weights."""
        return {
            found.matrix.step.name: module
            for name, module in block.named_modules(prefix=block_name)
            for part, child in module.named_children()
            if part in ("k_proj", "qkv_proj") and isinstance(child, torch.nn.Linear)
            for found in self._key_weights.find(child.weight, f"{name}.{part}.weight")
        }

    @contextmanager
    def watching(self, attentions: dict[str, Module]) -> Iterator[None]:
        def attend(name: str, usual: Callable[..., Any], /, *given: Any, **keywords: Any) -> Any:
            try:
                return usual(*given, **keywords | {"past_key_values": recorders[name]})
            except (AttributeError, TypeError) as error:
                raise _unusual(name) from error

        recorders = {name: _Recorder() for name in attentions}
        with ExitStack() as undo:
            for name, module in attentions.items():
                module.forward = partial(attend, name, module.forward)
                undo.callback(delattr, module, "forward")
            yield
        for name, recorder in recorders.items():
            if recorder.largest is None:
                raise _unusual(name)
            self.largest[name] = recorder.largest.tolist()


def _unusual(name: str) -> ValueError:
    return ValueError(
        f"the attention of {name!r} does not fill a cache in the usual way, so an FP8 cache cannot "
        "be calibrated for this model"
    )
