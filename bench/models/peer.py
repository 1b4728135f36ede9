"""llm-compressor's recipes. A word of a recipe's name picks a modifier or an observer."""

from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

RECIPES = ["awq gptq imatrix", "gptq imatrix", "gptq", "mse", "rtn"]
# nvfp4 with 4-bit activations.
W4A4 = "nvfp4-w4a4"
_PRESETS = {"nvfp4": "NVFP4A16", "mxfp4": "MXFP4A16", W4A4: "NVFP4"}


def peer_scheme(scheme: str, recipe: str) -> Any:
    from compressed_tensors.quantization import preset_name_to_scheme

    preset: Any = preset_name_to_scheme(_PRESETS.get(scheme, "W4A16"), ["Linear"])
    if scheme.startswith("int4"):
        preset.weights.group_size = int(scheme.removeprefix("int4-group"))
    expanded = scheme.startswith("nvfp4")
    if "imatrix" in recipe:
        preset.weights.observer = "nvfp4_expanded_imatrix" if expanded else "imatrix_mse"
    elif "mse" in recipe:
        preset.weights.observer = "nvfp4_expanded_mse" if expanded else "memoryless_mse"
    return preset


def peer_scales(x: torch.Tensor, scheme: str, recipe: str) -> Any:
    """The scales alone, without rounding the weights."""
    from llmcompressor.observers import Observer

    arguments = peer_scheme(scheme, recipe).weights
    observer = Observer.load_from_registry(
        arguments.observer or "memoryless_minmax", base_name="weight", args=arguments
    )
    return observer(x).get_qparams()


def run_peer(
    model: Path, target: Path, scheme: str, recipe: str, rows: torch.Tensor, device: str
) -> None:
    from datasets import Dataset
    from llmcompressor import oneshot
    from llmcompressor.modifiers.gptq import GPTQModifier
    from llmcompressor.modifiers.quantization import QuantizationModifier
    from llmcompressor.modifiers.transform.awq import AWQModifier

    modifier = GPTQModifier if "gptq" in recipe else QuantizationModifier
    steps = [AWQModifier()] if "awq" in recipe else []
    steps += [modifier(config_groups={"0": peer_scheme(scheme, recipe)}, ignore=["lm_head"])]
    columns = {"input_ids": rows.tolist(), "attention_mask": torch.ones_like(rows).tolist()}
    data = {"dataset": Dataset.from_dict(columns), "num_calibration_samples": len(rows)}
    data |= {"max_seq_length": rows.shape[1], "batch_size": 8}
    oneshot(
        model=AutoModelForCausalLM.from_pretrained(model).to(device),
        processor=AutoTokenizer.from_pretrained(model),
        recipe=steps,
        output_dir=str(target),
        **data if "gptq" in recipe or scheme == W4A4 else {},
    )
