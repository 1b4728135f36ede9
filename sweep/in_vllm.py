"""vLLM as the loader, on a GPU, with text as the input."""

import gc
import importlib
import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch
from vllm import LLM, SamplingParams
from vllm.distributed import cleanup_dist_env_and_memory
from vllm.model_executor.models import registry

from sweep.models import PROMPT, Tiny, output_of
from sweep.program import Program
from sweep.trial import Outcome, Trial, distance, judged, one_line

# Every load needs these, so the workers are forked with them.
for _module in (
    "entrypoints.common.cli_args",
    "model_executor.layers.quantization.compressed_tensors.compressed_tensors",
    "model_executor.models.transformers",
    "v1.worker.gpu.model_runner",
    "v1.worker.gpu_worker",
):
    importlib.import_module(f"vllm.{_module}")


class VllmError(Exception):
    """vLLM has raised an error, after which its process can load another model."""


def _centred(logits: torch.Tensor) -> torch.Tensor:
    """Log-probabilities and logits differ only in what this takes away."""
    return logits - logits.mean(-1, keepdim=True)


def _start_worker() -> None:
    """Two things that vLLM does at each start would take longer than all the rest."""
    registry._run_in_subprocess = lambda function: function()
    gc.collect = lambda generation=2: 0


def _log_probabilities(folder: Path) -> list[list[float]]:
    multimodal = "text_config" in json.loads((folder / "config.json").read_text())
    try:
        llm = LLM(
            str(folder),
            skip_tokenizer_init=True,
            language_model_only=multimodal,
            enforce_eager=True,
            enable_prefix_caching=False,
            max_model_len=64,
            max_num_seqs=1,
            max_logprobs=-1,
            gpu_memory_utilization=0.01,
            kv_cache_memory_bytes=1 << 27,
            kernel_config={"enable_jit_warmup": False, "enable_cutedsl_warmup": False},
            additional_config={"gdn_prefill_backend": "triton"},
        )
        options = SamplingParams(max_tokens=1, temperature=0, prompt_logprobs=-1, detokenize=False)
        (result,) = llm.generate({"prompt_token_ids": PROMPT}, options, use_tqdm=False)
    except Exception as error:  # Not all of vLLM's can be pickled.
        if isinstance(error, ImportError):
            raise ImportError(str(error)) from None
        torch.cuda.synchronize()
        cleanup_dist_env_and_memory()
        raise VllmError(one_line(error)) from None
    llm.llm_engine.engine_core.shutdown()
    return [[step[token].logprob for token in sorted(step)] for step in result.prompt_logprobs[1:]]


class VllmTrial(Trial):
    """It raises if vLLM cannot run the model unquantized."""

    def __init__(self, program: Program, tiny: Tiny) -> None:
        super().__init__(program, tiny)
        if list(tiny.inputs) != ["input_ids"] or not tiny.kind.can_generate():
            raise ValueError("it does not generate text from text")
        self._worker: ProcessPoolExecutor | None = None
        # transformers is the quicker reference, but the two may read a config differently.
        self._agree = True
        own = self._in_vllm(tiny.folder)
        theirs = self.plain_output(tiny.folder)
        self._agree = (
            own.shape == theirs.shape and distance(own, theirs) < self.tolerance(False) / 2
        )
        if not own.isfinite().all():
            raise ValueError("its output is not finite")

    def _in_vllm(self, folder: Path) -> torch.Tensor:
        self._worker = self._worker or ProcessPoolExecutor(
            1, multiprocessing.get_context("fork"), _start_worker
        )
        try:
            return _centred(torch.tensor(self._worker.submit(_log_probabilities, folder).result()))
        except VllmError:
            raise
        except Exception:
            self._worker.shutdown(wait=False)
            self._worker = None
            raise

    def plain_output(self, folder: Path) -> torch.Tensor:
        if not self._agree:
            return self._in_vllm(folder)
        return _centred(output_of(self.tiny.kind.from_pretrained(folder), self.tiny.inputs)[:-1])

    def compare(self, quantized: Path, copy: Path, tolerance: float) -> Outcome:
        try:
            output = self._in_vllm(quantized)
        except Exception as error:  # Whatever a loader raises is its answer.
            return Outcome.raised(error)
        return judged(output, self.plain_output(copy), tolerance)
