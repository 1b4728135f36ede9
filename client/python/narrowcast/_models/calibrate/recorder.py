"""Adds up the moments of what each layer of a running model is given."""

from typing import Any

import torch
from accelerate.utils import align_module_device

from narrowcast._models.calibrate.experts import Experts
from narrowcast._models.calibrate.moments import Moments, SumStore
from narrowcast._models.experts import has_stacked_experts
from narrowcast._models.stored_names import StoredNames
from narrowcast._models.text.sequences import input_device


def require_layers(model: Any) -> None:
    if not any(isinstance(module, torch.nn.Linear) for module in model.base_model.modules()):
        raise ValueError("the model has no Linear layer to calibrate")


def _on_experts(experts: Experts, arguments: Any) -> None:
    with align_module_device(experts.module):  # It fetches weights that are offloaded.
        device = experts.module.down_proj.device
        experts.add(*(argument.to(device) for argument in arguments))


class Recorder:
    """Hooks into a model for good. Layers that are given the very same tensor share a Moments."""

    def __init__(self, model: Any, store: SumStore) -> None:
        self.experts: list[Experts] = []
        self._model = model
        self._store = store
        self._linear: dict[str, Moments] = {}
        self._last: tuple[torch.Tensor | None, Moments] = None, Moments("", store)
        for name, module in model.named_modules():
            if isinstance(module, torch.nn.Linear):
                module.register_forward_pre_hook(
                    lambda _, x, name=name: self._on_linear(name, x[0])
                )
            elif has_stacked_experts(module):
                self.experts.append(own := Experts(name, module, store))
                module.register_forward_pre_hook(
                    lambda _, x, named, own=own: _on_experts(own, (*x, *named.values())),
                    with_kwargs=True,
                )

    def run(self, ids: torch.Tensor) -> None:
        ids = ids.to(input_device(self._model))
        decoded = {"decoder_input_ids": ids} if self._model.config.is_encoder_decoder else {}
        # Without the head or a cache, either of which would take more memory than all the rest.
        self._model.base_model(input_ids=ids, use_cache=False, **decoded)

    def entries(self, stored: StoredNames) -> dict[str, Moments]:
        """By the names that the weights have in the checkpoint. Call it once, after the runs."""
        found: list[tuple[str | None, Moments]] = []
        for name, moments in self._linear.items():
            with align_module_device(layer := self._model.get_submodule(name)):
                found.append((stored.find(layer.weight, f"{name}.weight"), moments))
        for experts in self.experts:
            with align_module_device(experts.module):
                found += experts.entries(stored)
        return {name: moments for name, moments in found if name and moments.tokens}

    def _on_linear(self, name: str, x: torch.Tensor) -> None:
        last_input, last_moments = self._last
        moments = self._linear.setdefault(
            name, last_moments if x is last_input else Moments(name, self._store)
        )
        if x is not last_input or moments is not last_moments:
            moments.add(x)
        self._last = x, moments
