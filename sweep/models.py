"""Tiny random models of transformers' architectures, which transformers itself builds and saves."""

import inspect
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file, save_file
from transformers.models.auto import modeling_auto

from sweep.configs import EXPERTS, FIRST_SPECIAL_TOKEN, tiny_config
from sweep.overrides import FLOAT32_ONLY

Inputs = dict[str, torch.Tensor]

_MOST_PARAMETERS = 60_000_000
# An architecture is built for the first of these that it has, or else for any other.
_TASKS = [
    "FOR_IMAGE_TEXT_TO_TEXT_",
    "FOR_SEQ_TO_SEQ_CAUSAL_LM_",
    "FOR_SPEECH_SEQ_2_SEQ_",
    "FOR_MASKED_LM_",
    "FOR_CAUSAL_LM_",
    "FOR_MULTIMODAL_LM_",
    "FOR_ZERO_SHOT_IMAGE_CLASSIFICATION_",
    "FOR_IMAGE_CLASSIFICATION_",
    "",
]
PROMPT = [(i * i * 31 + i * 7) % (FIRST_SPECIAL_TOKEN - 110) + 110 for i in range(32)]


def _class_names() -> dict[str, str]:
    mappings = [f"MODEL_{task}MAPPING_NAMES" for task in _TASKS]
    mappings += [name for name in vars(modeling_auto) if name.startswith("MODEL_FOR")]
    names: dict[str, str] = {}
    for mapping in (name for name in mappings if name.endswith("_NAMES")):
        for model_type, name in getattr(modeling_auto, mapping).items():
            names.setdefault(model_type, name if isinstance(name, str) else name[0])
    return dict(sorted(names.items()))


CLASS_NAMES = _class_names()
TEXT_GENERATORS = frozenset(modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES)


class NoLinearLayersError(Exception):
    """There is nothing in the architecture to quantize."""


def model_class(model_type: str) -> Any:
    return getattr(transformers, CLASS_NAMES[model_type])


def _randomize(model: Any) -> None:
    """Every layer must matter to the output, and have a largest weight unlike its neighbours'."""
    embeddings = {id(m.weight) for m in model.modules() if isinstance(m, torch.nn.Embedding)}
    for weight in model.parameters():
        if not weight.is_floating_point():
            continue
        if id(weight) in embeddings:
            weight.normal_(std=0.1)
        elif weight.ndim in (2, 3) and min(weight.shape[-2:]) >= 32:
            weight.normal_(std=0.04)
            weight.view(-1)[0] = 0.2 * 4 ** float(torch.rand(()))
        elif weight.ndim > 1 and not weight.any():
            weight.normal_(std=0.04)


def _publish_experts(model_type: str, tensors: dict[str, torch.Tensor]) -> None:
    """transformers saves these two models' experts otherwise than their makers publish them."""
    for key in list(tensors):
        if model_type == "qwen3_vl_moe" and key.endswith(("gate_up_proj", "experts.down_proj")):
            tensors[key] = tensors[key].transpose(1, 2).contiguous()
        if model_type == "qwen3_5_moe" and key.endswith("experts.0.down_proj.weight"):
            owner = key.removesuffix("0.down_proj.weight")
            gate, up, down = (
                torch.stack([tensors.pop(f"{owner}{e}.{part}_proj.weight") for e in range(EXPERTS)])
                for part in ("gate", "up", "down")
            )
            tensors[f"{owner}gate_up_proj"] = torch.cat([gate, up], 1)
            tensors[f"{owner}down_proj"] = down


def save_tiny(
    model_type: str, folder: Path, dtype: torch.dtype | None = None, **changes: Any
) -> Path:
    dtype = dtype or (torch.float32 if model_type in FLOAT32_ONLY else torch.bfloat16)
    kind = model_class(model_type)
    with torch.device("meta"):
        model = kind._from_config(tiny_config(model_type, **changes))
    if not any(isinstance(module, torch.nn.Linear) for module in model.modules()):
        raise NoLinearLayersError
    if (size := model.num_parameters()) > _MOST_PARAMETERS:
        raise ValueError(f"it still has {size} parameters")
    torch.manual_seed(0)
    model = kind._from_config(tiny_config(model_type, **changes), dtype=dtype)
    with torch.no_grad():
        _randomize(model)
    model.save_pretrained(folder)
    tensors = load_file(folder / "model.safetensors")
    _publish_experts(model_type, tensors)
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return folder


def _candidate_inputs(model: Any) -> Iterator[Inputs]:
    """Text alone comes first, since the towers of a multimodal model are not quantized."""
    config, generator = model.config, torch.Generator().manual_seed(1)
    taken = inspect.signature(model.forward).parameters
    ids = torch.tensor([PROMPT])
    decoder = {"decoder_input_ids": ids} if "decoder_input_ids" in taken else {}
    text = {"input_ids": ids} if "input_ids" in taken else {}
    if text:
        yield text | decoder
        yield text | decoder | {"attention_mask": torch.ones_like(ids)}

    vision = getattr(config, "vision_config", None) or config
    size: Any = getattr(vision, "image_size", None) or 128
    image = (getattr(vision, "num_channels", 3), *([size, size] if isinstance(size, int) else size))
    video = (1, getattr(vision, "num_frames", 2), *image)
    bins = getattr(getattr(config, "encoder_config", config), "num_mel_bins", 80)
    frames = 2 * getattr(config, "max_source_positions", 32)
    signals: dict[str, list[tuple[int, ...]]] = {
        "pixel_values": [(1, *image), video],
        "pixel_values_videos": [video],
        "input_values": [(1, 4000), (1, 1, 4000), (1, getattr(config, "max_length", 1), bins)],
        "input_features": [(1, bins, frames), (1, 64, bins), (1, 64, 160)],
    }
    for name, shapes in signals.items():
        for shape in shapes if name in taken else []:
            signal = {name: torch.randn(shape, generator=generator)}
            yield signal | text | decoder


def output_of(model: Any, inputs: Inputs) -> torch.Tensor:
    """The first matrix among a model's outputs, as float32 rows."""
    torch.manual_seed(0)  # Some models draw noise as they run.
    with torch.no_grad():
        output = model(
            **{k: v.to(model.dtype) if v.is_floating_point() else v for k, v in inputs.items()}
        )
    matrices = [v for v in output.values() if torch.is_tensor(v) and v.ndim > 1 and v.numel() > 1]
    first: torch.Tensor = next(each for each in matrices if each.is_floating_point())
    return first.float().flatten(0, -2).nan_to_num(torch.nan, 0, 0)


@dataclass(frozen=True)
class Tiny:
    """A saved model, with inputs that it takes."""

    folder: Path
    kind: Any
    inputs: Inputs

    @staticmethod
    def open(model_type: str, folder: Path) -> "Tiny":
        kind = model_class(model_type)
        model = kind.from_pretrained(folder)
        errors: list[Exception] = []
        for inputs in _candidate_inputs(model):
            try:
                output = output_of(model, inputs)
            except Exception as error:  # The next candidate may suit it.
                errors.append(error)
                continue
            if not output.isfinite().all() or not output.any():
                raise ValueError("its output is zero or not finite")
            return Tiny(folder, kind, inputs)
        raise errors[0] if errors else ValueError("no inputs are known for it")
