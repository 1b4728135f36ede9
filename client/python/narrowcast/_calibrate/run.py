"""Runs a model, and writes its layers' moments. docs/checkpoints.md describes the file."""

import json
import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers
from accelerate.utils import align_module_device, get_max_memory
from safetensors.torch import save_file
from tqdm.auto import tqdm

from narrowcast._calibrate import sequences
from narrowcast._calibrate.moments import WINDOW, Experts, Moments, Recorder
from narrowcast._calibrate.stored_names import StoredNames

# Moments of fewer tokens than this mostly describe those tokens.
LEAST_TOKENS = 2 * WINDOW


def load_model(options: Namespace, offload_folder: str) -> Any:
    config = transformers.AutoConfig.from_pretrained(options.model, trust_remote_code=False)
    if getattr(config, "quantization_config", None):
        raise ValueError("the checkpoint is quantized; dequantize it, and calibrate that")
    on_gpu = options.device != "cpu" and torch.cuda.is_available()
    if options.device == "gpu" and not on_gpu:
        raise ValueError("--device is gpu, but torch finds none")
    memory = get_max_memory()
    limits = {gpu: options.gpu_memory or memory[gpu] * 3 // 4 for gpu in memory if gpu != "cpu"}
    # Most CPUs are much slower in 16 bits, but a large model fits only so.
    stored = sum(file.stat().st_size for file in options.model.glob("*.safetensors"))
    widens = not on_gpu and 4 * stored < memory["cpu"]
    name = (config.architectures or ["AutoModelForCausalLM"])[0]
    return getattr(transformers, name, transformers.AutoModelForCausalLM).from_pretrained(
        options.model,
        dtype=torch.float32 if widens else "auto",
        device_map="auto",
        max_memory=(limits if on_gpu else {}) | {"cpu": memory["cpu"] * 3 // 4},
        offload_folder=offload_folder,
    )


def record(model: Any, rows: torch.Tensor, batch: int) -> Recorder:
    recorder = Recorder(model)
    for ids in tqdm(rows.split(batch), "Measuring", disable=None, leave=False):
        ids = ids.to(sequences.input_device(model))
        decoded = {"decoder_input_ids": ids} if model.config.is_encoder_decoder else {}
        # Without the head, whose logits would take more memory than all the rest.
        model.base_model(input_ids=ids, **decoded)
    return recorder


def expert_entries(
    name: str, experts: Experts, stored: StoredNames
) -> Iterator[tuple[str | None, Moments]]:
    """An expert that saw too few tokens takes the inputs of the whole layer. Nothing can stand in
    for what lies inside it, so its down projection gets no entry."""
    pooled = Moments()
    for own in experts.inputs:
        if own.sums is not None:
            pooled.merge(own.sums, own.tokens)
    stacks = [
        stored.find(getattr(experts.module, part), f"{name}.{part}")
        for part in ("gate_up_proj", "down_proj")
    ]
    for index, (inputs, hidden) in enumerate(zip(experts.inputs, experts.hidden, strict=True)):
        both, down = experts.matrices(index)
        parts = dict(zip(("gate", "up", "down"), (*both.chunk(2), down), strict=True))
        for part, matrix in parts.items():
            stack = stacks[part == "down"]
            key = (
                f"{stack}.{index}" if stack else stored.find(matrix, f"{name}.{index}.{part}_proj")
            )
            if inputs.tokens >= LEAST_TOKENS:
                yield key, hidden if part == "down" else inputs
            elif part != "down":
                yield key, pooled


def entries(model: Any, recorder: Recorder, stored: StoredNames) -> dict[str, Moments]:
    found: list[tuple[str | None, Moments]] = []
    for name, moments in recorder.linear.items():
        with align_module_device(layer := model.get_submodule(name)):
            found.append((stored.find(layer.weight, f"{name}.weight"), moments))
    for name, experts in recorder.experts.items():
        with align_module_device(experts.module):
            found += expert_entries(name, experts, stored)
    return {name: moments for name, moments in found if name and moments.tokens}


def write(path: Path, named: dict[str, Moments], about: dict[str, Any]) -> None:
    first_names: dict[Moments, str] = {}
    same = {name: first_names.setdefault(moments, name) for name, moments in named.items()}
    tensors = {name: moments.mean() for moments, name in first_names.items()}
    for name, tensor in tensors.items():
        if not tensor.isfinite().all():
            raise ValueError(f"the inputs of {name!r} are not finite, so the model is broken")
    about |= {"same": {name: first for name, first in same.items() if name != first}}
    save_file(tensors, path, {"narrowcast-calibration": json.dumps(about)})


def note(text: str) -> None:
    print(f"note: {text}", file=sys.stderr)


@torch.no_grad()
def calibrate(options: Namespace) -> None:
    if not options.model.is_dir():
        raise ValueError(f"there is no folder {str(options.model)!r}; `hf download` gets a model")
    if options.output.is_dir() or options.output.resolve().parent == options.model.resolve():
        raise ValueError("-o must name a file outside the model's folder")
    text = sequences.read_text(options.text) if options.text else None
    stored = StoredNames(options.model)
    transformers.logging.set_verbosity_error()
    torch.manual_seed(options.seed)
    # Beside the output, so that a folder which cannot be written fails now, and the file appears
    # whole or not at all.
    with tempfile.TemporaryDirectory(prefix=".narrowcast-", dir=options.output.parent) as work:
        model = load_model(options, work)
        if model.main_input_name != "input_ids":
            raise ValueError("only a model that takes text can be calibrated; use --search alone")
        tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
        longest = getattr(model.config.get_text_config(), "max_position_embeddings", 1 << 20)
        length = min(options.length or (1024 if text else 256), longest, tokenizer.model_max_length)
        if text:
            rows = sequences.from_text(tokenizer, text, options.samples, length)
        else:
            rows = sequences.from_model(model, tokenizer, options.samples, length, options.batch)
        if rows.numel() < LEAST_TOKENS:
            raise ValueError(
                f"there are {rows.numel()} tokens, but it takes {LEAST_TOKENS} or more"
            )
        recorder = record(model, rows, options.batch)
        named = entries(model, recorder, stored)
        if not named:
            raise ValueError("the model has no Linear layer to calibrate")
        about = {"version": 1, "tokens": rows.numel(), "samples": stored.samples()}
        write(Path(work, "calibration"), named, about)
        Path(work, "calibration").replace(options.output)

    print(f"Calibrated {len(named)} matrices on {rows.numel()} tokens.")
    if len(rows) < options.samples:
        note(f"the text gave only {len(rows)} of the {options.samples} sequences")
    seen = [own.tokens for experts in recorder.experts.values() for own in experts.inputs]
    if few := sum(tokens < LEAST_TOKENS for tokens in seen):
        note(
            f"{few} of {len(seen)} experts saw under {LEAST_TOKENS} tokens. They use their whole "
            "layer's inputs, and their down projections get the search alone; more --samples help"
        )
