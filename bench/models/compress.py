"""The speed of feedback along whole rows, and of `compress` on a large model."""

import os
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers

import narrowcast
from bench.measure import require_same, seconds_until_done
from bench.models.peer import peer_scales, peer_scheme
from bench.report import print_table
from harness.models import MODEL, download, reference_text

LLAMA_3_8B = {"hidden_size": 4096, "intermediate_size": 14336, "vocab_size": 128256}
LLAMA_3_8B |= {"num_attention_heads": 32, "num_key_value_heads": 8, "max_position_embeddings": 8192}


def least_seconds(job: Callable[[], Any]) -> tuple[float, Any]:
    """With its result, from a first run that may compile kernels."""
    result = job()
    return min(seconds_until_done(job) for _ in range(3)), result


def peer_gptq(weights: torch.Tensor, moments: torch.Tensor, scheme: str) -> Any:
    """With its plain scales, which is its quickest."""
    from llmcompressor.modifiers.gptq.gptq_quantize import quantize_weight

    arguments = peer_scheme(scheme, "gptq").weights
    arguments.actorder = "weight"  # As its modifier has it by default.
    found = peer_scales(weights, scheme, "gptq")
    stacked = {name: None if each is None else each[None] for name, each in found.items()}
    return quantize_weight(weights[None], moments[None].clone(), **stacked, quant_args=arguments)[
        0
    ][0]


def matrix_rows() -> Iterator[list[str]]:
    weights = torch.randn(4096, 14336, device="cuda").bfloat16()
    x = torch.randn(32768, 14336, device="cuda")
    x = (x + x[:, :64] @ torch.randn(64, 14336, device="cuda") / 4) * x[0].div(2).exp()
    moments = x.T @ x / len(x)
    moments = (moments + moments.T) / 2

    def error(restored: torch.Tensor) -> float:
        miss = restored.float() - weights
        return float((miss @ moments * miss).sum())

    for scheme in ("nvfp4", "int4-group128"):
        quantize = partial(narrowcast.quantize, scheme=scheme, importance=moments)
        ours, q = least_seconds(partial(quantize, weights))
        theirs, restored = least_seconds(partial(peer_gptq, weights, moments, scheme))
        if scheme == "nvfp4":
            on_cpu = quantize(weights[-16:].cpu(), global_scale=q.global_scale)
            require_same(
                narrowcast.dequantize(q)[-16:].cpu(), narrowcast.dequantize(on_cpu), scheme
            )
        share = error(narrowcast.dequantize(q)) / error(restored)
        yield [scheme, f"{ours:.3f}", f"{theirs:.3f}", f"{theirs / ours:.1f}", f"{share:.2f}"]


def run_matrix(build_dir: Path) -> None:
    print_table(
        "Seconds to round bfloat16 [4096, 14336] with its moments, on the GPU",
        ["scheme", "Narrowcast", "llm-compressor's GPTQ", "times as fast", "error over the peer's"],
        matrix_rows(),
    )


def run_large(build_dir: Path) -> None:
    blocks = int(os.getenv("NARROWCAST_BLOCKS", "32"))
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        config = transformers.AutoConfig.for_model("llama", num_hidden_layers=blocks, **LLAMA_3_8B)
        with torch.device("cuda"):
            model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
        model.save_pretrained(work / "model", max_shard_size="5GB")
        del model
        tokenizer = download(os.getenv("NARROWCAST_MODELS", MODEL))
        transformers.AutoTokenizer.from_pretrained(tokenizer).save_pretrained(work / "model")
        (work / "text").write_text(2 * reference_text())
        os.sync()
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        summary = narrowcast.compress(work / "model", work / "out", "nvfp4", data=work / "text")
    phases = summary["seconds_by_phase"]
    phases = {"all but sampling": summary["seconds"] - phases["sampling"]} | phases
    figures = [
        f"{summary['calibration_tokens']:,}",
        f"{torch.cuda.max_memory_reserved() / 1e9:.1f}",
    ]
    print_table(
        f"`compress` on {blocks} random blocks with the shapes of Llama 3 8B, in seconds",
        [*phases, "tokens", "peak GB on the GPU"],
        [[*(f"{seconds:.1f}" for seconds in phases.values()), *figures]],
    )
