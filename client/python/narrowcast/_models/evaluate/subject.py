"""A model that is to be evaluated, as a loader would run it."""

import tempfile
from pathlib import Path
from typing import Any

import torch

from narrowcast._checkpoints import Plan
from narrowcast._models.evaluate.activations import QuantizedInputs, matrices_in
from narrowcast._models.matrices import Matrices, Matrix, read
from narrowcast._models.progress import progress
from narrowcast._models.text.text_files import read_json_object
from narrowcast._wire import DATA_TYPES


def _is_nvfp4(inputs: dict[str, Any]) -> bool:
    form = (inputs.get(key) for key in ("num_bits", "type", "strategy", "group_size", "dynamic"))
    return tuple(form) == (4, "float", "tensor_group", 16, "local")


class Subject:
    """A quantized model is dequantized to the type that its config states."""

    def __init__(self, path: Path, scratch: Path) -> None:
        config = read_json_object(path / "config.json") if (path / "config.json").is_file() else {}
        self._quantization = config.get("quantization_config") or {}
        groups = (self._quantization.get("config_groups") or {}).values()
        self._inputs = [inputs for group in groups if (inputs := group.get("input_activations"))]
        self.plain = path
        """A folder that is not quantized."""
        self._scaled: Matrices | None = None
        self._global_scales: dict[str, float] = {}
        self._simulated: set[str] = set()
        if not self._quantization:
            return
        stated = config.get("dtype") or config.get("torch_dtype")
        to = {"to": DATA_TYPES.number(stated if stated in ("float16", "float32") else "bfloat16")}
        self.plain = Path(tempfile.mkdtemp(dir=scratch))
        if any(map(_is_nvfp4, self._inputs)):
            self._read_input_scales(Plan(path, self.plain, to | {"scaled_inputs": True}))
        with progress("Dequantizing", 1) as bar:
            Plan(path, self.plain, to).write("cpu", bar, syncs=False)

    def _read_input_scales(self, plan: Plan) -> None:
        steps = plan.describe()["steps"]
        self._scaled = Matrices(plan, steps[::2])
        for layer, scale in zip(steps[::2], steps[1::2], strict=True):
            stored = read(plan, Matrix(scale, 0), 1, 1)
            if not 0 < float(stored) < float("inf"):
                raise ValueError(f"{scale.name!r} is {float(stored)}, but must be positive")
            self._global_scales[layer.name] = float(1 / stored)

    @property
    def has_scaled_inputs(self) -> bool:
        return bool(self._global_scales)

    def inputs_of(self, module: torch.nn.Module, name: str) -> QuantizedInputs:
        """What quantizes the inputs of its layers. Their weights must be in memory."""
        inputs = QuantizedInputs()
        if self._scaled is None:
            return inputs
        for label, matrix in matrices_in(module, name):
            for found in self._scaled.find(matrix, label):
                inputs.add(found.loaded, self._global_scales[found.matrix.step.name])
                self._simulated.add(found.matrix.step.name)
        return inputs

    def not_simulated(self) -> list[str]:
        """Once the model has run."""
        all_scaled = self.has_scaled_inputs and self._simulated == set(self._global_scales)
        parts = {
            "activations": self._quantization.get("activation_scheme")
            or not all(all_scaled and _is_nvfp4(inputs) for inputs in self._inputs),
            "cache": self._quantization.get("kv_cache_scheme"),
        }
        return [name for name, quantized in parts.items() if quantized]
