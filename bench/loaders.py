"""Do transformers and vLLM load what we write, and compute what they should?

Each tiny model is quantized in each scheme. A loader's output must be near that of the original
model, and nearer still to that of our own dequantized copy, which has the same weights. It fails if
a checkpoint that had no warning for that loader does not do so.
"""

import json
import multiprocessing
import os
import subprocess
import tempfile
from collections.abc import Callable
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import torch

from bench.report import chosen, print_table
from bench.tiny_models import MODELS, inputs_for, model_class, prompt, save_tiny

SCHEMES = {
    "fp8-channel": "--scheme=fp8-channel",
    "fp8-channel weights-only": "--scheme=fp8-channel --weights-only",
    "fp8-block": "--scheme=fp8-block",
    "int8-channel": "--scheme=int8-channel",
    "int8-channel weights-only": "--scheme=int8-channel --weights-only",
    "mxfp8": "--scheme=mxfp8",
    "mxfp4": "--scheme=mxfp4",
    "nvfp4": "--scheme=nvfp4",
    "int4-group128": "--scheme=int4-group128",
    "int4-group128 search": "--scheme=int4-group128 --search",  # Some scales are negative.
    "int4-group32": "--scheme=int4-group32",
    "int4-group64-asym": "--scheme=int4-group64-asym",
    "mixed": "--scheme=int4-group128 --scheme=*attn*=fp8-channel",
}

# The most that an output may differ, over its own size. Unrelated outputs differ by 1.4, and
# quantized activations take up most of what is allowed from the copy.
MOST_FROM_COPY = 0.2
MOST_FROM_ORIGINAL = 0.55

Loader = Callable[[str, Path], torch.Tensor]


@dataclass(frozen=True)
class Outcome:
    warned: bool = False
    refusal: str = ""
    failure: str = ""
    from_copy: float = 0
    from_original: float = 0

    def __str__(self) -> str:
        if self.refusal:
            return "refused"
        if self.warned:
            return "warned" if self.failure else "warned, but right"
        return "WRONG" if self.failure else f"{self.from_original:.2f}"


def in_transformers(name: str, folder: Path, inputs: Any = None) -> torch.Tensor:
    model, info = model_class(name).from_pretrained(
        folder, dtype=torch.bfloat16, output_loading_info=True
    )
    if any(info.values()):
        raise RuntimeError(f"keys are missing or unexpected: {info}")
    with torch.no_grad():
        output = model(**inputs or inputs_for(name))
    logits: torch.Tensor = output.text_embeds if name == "siglip" else output.logits
    return logits.float()


def centred(logits: torch.Tensor) -> torch.Tensor:
    """Log-probabilities and logits differ only in what this takes away."""
    return logits - logits.mean(-1, keepdim=True)


def prompt_in_transformers(name: str, folder: Path) -> torch.Tensor:
    return centred(in_transformers(name, folder, {"input_ids": torch.tensor([prompt()])})[0, :-1])


def in_vllm(name: str, folder: Path) -> torch.Tensor:
    """It leaves CUDA's state behind, so each call needs a process of its own."""
    from vllm import LLM, SamplingParams

    text_only = {"language_model_only": True} if MODELS[name].image_tokens else {}
    llm = LLM(
        str(folder),
        skip_tokenizer_init=True,
        enforce_eager=True,
        max_model_len=128,
        max_num_seqs=1,
        max_logprobs=-1,
        gpu_memory_utilization=0.02,
        kv_cache_memory_bytes=1 << 27,
        attention_backend="TRITON_MLA" if name == "deepseek_v3" else "TRITON_ATTN",
        additional_config={"gdn_prefill_backend": "triton"},
        **text_only,
    )
    options = SamplingParams(max_tokens=1, prompt_logprobs=-1, detokenize=False)
    steps = llm.generate({"prompt_token_ids": prompt()}, options, use_tqdm=False)[
        0
    ].prompt_logprobs[1:]
    return centred(
        torch.tensor([[step[token].logprob for token in sorted(step)] for step in steps])
    )


def distance(output: torch.Tensor, wanted: torch.Tensor) -> float:
    """Of the token at the upper quartile, since a router's near ties send a few tokens far off."""
    return float(((output - wanted).norm(dim=-1) / wanted.norm(dim=-1)).quantile(0.75))


@dataclass(frozen=True)
class Check:
    """One loader, and the folder that has each original model under its name."""

    program: Path
    models: Path
    loader_name: str = "transformers"
    loader: Loader = in_transformers
    reference: Loader = in_transformers

    def run(self, name: str, options: str) -> Outcome:
        with tempfile.TemporaryDirectory(dir=self.models) as work:
            quantized, copy = Path(work, "quantized"), Path(work, "copy")
            done = self._call("quantize", self.models / name, quantized, *options.split())
            if done.returncode != 0:
                return Outcome(refusal=done.stderr)
            warned = any(
                line.startswith(f"warning: {self.loader_name} ") for line in done.stderr.split("\n")
            )
            self._call("dequantize", quantized, copy).check_returncode()
            wanted = self.reference(name, copy), _original(self, name)
            try:
                output = self.loader(name, quantized)
            except Exception as error:  # Whatever a loader raises is its answer.
                return Outcome(warned, failure=f"{type(error).__name__}: {error}"[:400])
        from_copy, from_original = (distance(output, each) for each in wanted)
        near = from_copy < MOST_FROM_COPY and from_original < MOST_FROM_ORIGINAL
        failure = "" if near else f"it is off by {from_copy:.2f} and {from_original:.2f}"
        return Outcome(warned, "", failure, from_copy, from_original)

    def _call(self, command: str, *arguments: object) -> "subprocess.CompletedProcess[str]":
        source, target, *options = map(str, arguments)
        words = [str(self.program), command, source, "-o", target, "--device=cpu", *options]
        return subprocess.run(words, capture_output=True, text=True)


@cache
def _original(check: Check, name: str) -> torch.Tensor:
    return check.reference(name, check.models / name)


def run_all(check: Check, names: list[str], pool: Executor) -> None:
    schemes = chosen("NARROWCAST_SCHEMES", SCHEMES)
    for saving in [pool.submit(save_tiny, name, check.models / name) for name in names]:
        saving.result()
    cases = {pool.submit(check.run, n, SCHEMES[s]): (n, s) for s in schemes for n in names}
    outcomes = {}
    for run in as_completed(cases):
        outcomes[cases[run]] = run.result()
        print(json.dumps([*cases[run], vars(run.result())]), flush=True)
    print_table(
        f"{check.loader_name}: each output's distance from the original model's, over its size",
        ["model", *schemes],
        ([name, *(outcomes[name, scheme] for scheme in schemes)] for name in names),
    )
    if any(outcome.failure and not outcome.warned for outcome in outcomes.values()):
        raise SystemExit(f"{check.loader_name} cannot take a checkpoint that had no warning")


def worker_context(*preload: str) -> Any:
    os.environ |= {"OMP_NUM_THREADS": "1", "TQDM_DISABLE": "1", "TRANSFORMERS_VERBOSITY": "error"}
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([*preload, __name__])
    return context


class ProcessForEachCall(ThreadPoolExecutor):
    def __init__(self, context: Any) -> None:
        super().__init__(int(os.getenv("NARROWCAST_JOBS", os.cpu_count() or 1)))
        self._context = context

    def submit(self, function: Any, /, *arguments: Any, **options: Any) -> Any:
        def call() -> Any:
            with ProcessPoolExecutor(1, self._context) as process:
                return process.submit(function, *arguments, **options).result()

        return super().submit(call)


def run_transformers(build_dir: Path) -> None:
    with tempfile.TemporaryDirectory() as work, ProcessPoolExecutor(None, worker_context()) as pool:
        check = Check(build_dir / "bin/narrowcast", Path(work))
        run_all(check, chosen("NARROWCAST_MODELS", MODELS), pool)


def run_vllm(build_dir: Path) -> None:
    os.environ |= {
        "PYTORCH_NVML_BASED_CUDA_CHECK": "1",  # The usual check would spoil CUDA for a fork.
        "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
        "VLLM_HOST_IP": "127.0.0.1",
        "VLLM_LOGGING_LEVEL": "ERROR",
        "VLLM_NO_USAGE_STATS": "1",
        "VLLM_USE_DEEP_GEMM": "0",
        "VLLM_USE_FLASHINFER_SAMPLER": "0",
    }
    generators = (n for n, tiny in MODELS.items() if tiny.task in ("CausalLM", "ImageTextToText"))
    context = worker_context("bench.vllm_imports")
    with tempfile.TemporaryDirectory() as work, ProcessForEachCall(context) as pool:
        program = build_dir / "bin/narrowcast"
        check = Check(program, Path(work), "vLLM", in_vllm, prompt_in_transformers)
        run_all(check, chosen("NARROWCAST_MODELS", generators), pool)
