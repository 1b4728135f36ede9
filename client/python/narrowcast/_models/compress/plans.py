"""The checkpoint plans that one run asks for, under various options."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from narrowcast._checkpoints import Plan
from narrowcast._models.calls import Goals
from narrowcast._models.compress.card import MOST_ADDED_BYTES
from narrowcast._models.matrices import Matrices


@dataclass(frozen=True)
class Planner:
    model: Path
    output: Path
    goals: Goals
    spell: Callable[[Mapping[str, Any]], str]

    def plan(self, options: Mapping[str, Any]) -> Plan:
        return Plan(self.model, self.output, options, self.spell)

    def checked(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """The plan's description, unless the goals cannot be met under these options."""
        described = self.plan(options).describe()
        steps = described["steps"]
        if self.goals.activations and not any(step.fused for step in steps):
            raise ValueError("nvfp4 activations need weights in the scheme nvfp4")
        if self.goals.kv_cache and not any(step.makes_keys for step in steps):
            raise ValueError(
                "an FP8 cache needs attention layers named self_attn, with a k_proj or a qkv_proj, "
                "and this model has none"
            )
        if self.goals.kv_cache:
            self.folder_bytes(options)  # It refuses a layout that has no place for the scales.
        return described

    def folder_bytes(self, options: Mapping[str, Any]) -> int:
        """At most, once all scales have been measured and the card written."""
        steps = self.plan(options).describe()["steps"]
        inputs = {step.name: 1 for step in steps if step.fused and self.goals.activations}
        cached = {step.name: (1, 1) for step in steps if step.makes_keys and self.goals.kv_cache}
        plan = self.plan({**options, "largest_inputs": inputs, "largest_cached": cached})
        return int(plan.describe()["output_bytes"]) + MOST_ADDED_BYTES

    def targets(self, options: Mapping[str, Any]) -> Matrices:
        plan = self.plan(options)
        return Matrices(plan, [step for step in plan.describe()["steps"] if step.form])

    def key_weights(self, plan: Plan) -> Matrices:
        """There are none unless the cache is to be quantized."""
        steps = plan.describe()["steps"] if self.goals.kv_cache else []
        return Matrices(plan, [step for step in steps if step.makes_keys])

    def vectors(self, plan: Plan) -> Matrices:
        """The floats of one dimension. There are none unless activations are to be quantized."""
        steps = plan.describe()["steps"] if self.goals.activations else []
        return Matrices(
            plan,
            [s for s in steps if len(s.outputs[0].shape) == 1 and "float" in s.outputs[0].dtype],
        )
