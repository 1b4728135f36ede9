"""Whole checkpoints beside llm-compressor: time, memory and perplexity."""

import json
import math
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

from bench.report import chosen, print_table
from harness.models import MODEL, download, reference_text
from harness.processes import timed

# llm-compressor's names for the same weights.
SCHEMES = {
    "fp8-channel": "FP8_DYNAMIC",
    "fp8-block": "FP8_BLOCK",
    "int8-channel": "W8A8",
    "mxfp4": "MXFP4A16",
    "nvfp4": "NVFP4A16",
    "mxfp8": "MXFP8",
    "int4-group64": "W4A16",
    "int4-group64-asym": "W4A16_ASYM",
}

# It reports its own time, which leaves out the seconds that it takes to import.
PEER = """
import sys, time
from compressed_tensors.quantization import preset_name_to_scheme
from llmcompressor import model_free_ptq
scheme = preset_name_to_scheme(sys.argv[3], ["Linear"])
if scheme.weights.type == "int" and scheme.weights.num_bits == 4:
    scheme.weights.group_size = 64
start = time.perf_counter()
model_free_ptq(*sys.argv[1:3], scheme=scheme, ignore=["lm_head", "model.embed_tokens"])
print(time.perf_counter() - start)
"""


def run_ours(
    build_dir: Path, source: Path, target: Path, scheme: str, *options: str
) -> tuple[float, int]:
    command = [build_dir / "bin/narrowcast", "quantize", source, "-o", target, "--scheme", scheme]
    return timed([*command, *options])


def run_peer(source: Path, target: Path, scheme: str) -> float:
    command = [sys.executable, "-c", PEER, str(source), str(target), SCHEMES[scheme]]
    return float(subprocess.run(command, check=True, capture_output=True).stdout.split()[-1])


# The layers of Llama 3 8B, and the experts of Qwen3.5 35B and of Llama 4 Scout, by model_type.
LAYERS: dict[str, dict[str, tuple[int, ...]]] = {
    "llama": {
        "self_attn.q_proj.weight": (4096, 4096),
        "self_attn.k_proj.weight": (1024, 4096),
        "self_attn.v_proj.weight": (1024, 4096),
        "self_attn.o_proj.weight": (4096, 4096),
        "mlp.gate_proj.weight": (14336, 4096),
        "mlp.up_proj.weight": (14336, 4096),
        "mlp.down_proj.weight": (4096, 14336),
    },
    "qwen3_5_moe": {
        "mlp.experts.gate_up_proj": (256, 1024, 2048),
        "mlp.experts.down_proj": (256, 2048, 512),
    },
    "llama4_text": {
        "feed_forward.experts.gate_up_proj": (16, 5120, 16384),
        "feed_forward.experts.down_proj": (16, 8192, 5120),
    },
}


def generate(folder: Path, layers: int, model_type: str = "llama") -> float:
    """Random layers, one to a shard. Returns the size in GB."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    weights = {
        name: torch.empty(shape, dtype=torch.bfloat16, device=device).normal_(std=0.02).cpu()
        for name, shape in LAYERS[model_type].items()
    }
    folder.mkdir()
    weight_map: dict[str, str] = {}
    for layer in range(layers):
        tensors = {f"model.layers.{layer}.{name}": weight for name, weight in weights.items()}
        shard = f"model-{layer + 1:05}-of-{layers:05}.safetensors"
        save_file(tensors, folder / shard, {"format": "pt"})
        weight_map |= dict.fromkeys(tensors, shard)
    (folder / "model.safetensors.index.json").write_text(
        json.dumps({"metadata": {}, "weight_map": weight_map})
    )
    (folder / "config.json").write_text(json.dumps({"model_type": model_type, "dtype": "bfloat16"}))
    return sum(file.stat().st_size for file in folder.iterdir()) / 1e9


def run_speed(build_dir: Path) -> None:
    with tempfile.TemporaryDirectory(dir=build_dir) as work:
        large, small, out = (Path(work, name) for name in ("large", "small", "out"))
        sizes = generate(large, 10), generate(small, 1)
        copy_seconds, _ = timed(["sh", "-c", 'cp -r --reflink=never "$0" "$1" && sync', large, out])

        def row(scheme: str) -> list[str]:
            shutil.rmtree(out)
            _, small_peak = run_ours(build_dir, small, out, scheme)
            shutil.rmtree(out)
            seconds, peak = run_ours(build_dir, large, out, scheme)
            shutil.rmtree(out)
            theirs = run_peer(large, out, scheme)
            figures = seconds, theirs, theirs / seconds, peak / 2**20, small_peak / 2**20
            return [scheme, *(f"{figure:.1f}" for figure in figures)]

        print_table(
            f"A checkpoint of {sizes[0]:.2f} GB, which takes {copy_seconds:.1f} s to copy and sync",
            [
                "scheme",
                "seconds",
                "llm-compressor",
                "times as fast",
                "peak MiB",
                f"for {sizes[1]:.2f} GB",
            ],
            map(row, chosen("NARROWCAST_SCHEMES", SCHEMES)),
        )


def run_experts(build_dir: Path) -> None:
    schemes = chosen("NARROWCAST_SCHEMES", ["fp8-channel", "nvfp4", "int4-group128"])
    rows, dense = [], dict[str, float]()
    for model_type, layers in {"llama": 19, "qwen3_5_moe": 5, "llama4_text": 2}.items():
        loader = "transformers" if model_type == "llama4_text" else "vllm"
        with tempfile.TemporaryDirectory() as work:
            size = generate(Path(work, "model"), layers, model_type)
            for scheme in schemes:
                paths = Path(work, "model"), Path(work, "out")
                seconds, peak = run_ours(build_dir, *paths, scheme, f"--for={loader}")
                shutil.rmtree(Path(work, "out"))
                ratio = seconds / size / dense.setdefault(scheme, seconds / size)
                figures = f"{size:.1f}", f"{seconds:.1f}", f"{ratio:.2f}", f"{peak / 2**20:.0f}"
                rows.append([model_type, scheme, *figures])
    header = ["model", "scheme", "GB", "seconds", "time for a byte, over llama's", "peak MiB"]
    print_table("Stacked experts beside dense layers", header, rows)


def load_as_float32(folder: Path, device: str = "cpu") -> Any:
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).to(device)
    # The first pass decompresses, and 4-bit weights come out as bfloat16 whatever was asked.
    with torch.no_grad(), torch.autocast(device, torch.bfloat16):
        model(torch.ones(1, 1, dtype=torch.long, device=device))
    return torch.nn.Module.float(model)


def perplexity(folder: Path, tokens: torch.Tensor) -> float:
    model = load_as_float32(folder)
    with torch.no_grad():
        losses = [float(model(row[None], labels=row[None]).loss) for row in tokens]
    return math.exp(sum(losses) / len(losses))


def run_perplexity(build_dir: Path) -> None:
    source, windows, length = download(MODEL), 24, 512
    ids = AutoTokenizer.from_pretrained(source)(reference_text(), return_tensors="pt").input_ids[0]
    tokens = ids[: len(ids) // length * length].view(-1, length)
    tokens = tokens[:: len(tokens) // windows][:windows]

    def row(scheme: str) -> list[str]:
        with tempfile.TemporaryDirectory(dir=build_dir) as work:
            ours, theirs = Path(work, "ours"), Path(work, "theirs")
            run_ours(build_dir, source, ours, scheme)
            run_peer(source, theirs, scheme)
            # With one config, only the weights differ.
            shutil.copy(ours / "config.json", theirs / "config.json")
            mine, other = perplexity(ours, tokens), perplexity(theirs, tokens)
        return [scheme, f"{mine:.3f}", f"{other:.3f}", f"{mine / other - 1:+.2%}"]

    original = perplexity(source, tokens)
    print_table(
        f"Perplexity of {MODEL} on {tokens.numel()} tokens; unquantized, {original:.3f}",
        ["scheme", "Narrowcast", "llm-compressor", "difference"],
        # The model's widths are not whole blocks of 128.
        map(row, chosen("NARROWCAST_SCHEMES", (s for s in SCHEMES if s != "fp8-block"))),
    )
