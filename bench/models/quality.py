"""How faithful each of our recipes is, beside llm-compressor's, from written checkpoints."""

import json
import math
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from bench.models.checkpoints import SCHEMES, load_as_float32
from bench.report import chosen, print_table
from harness.models import download, reference_text, source_code
from harness.processes import timed

MODELS = ["HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-360M-Instruct"]
FORMATS = ["nvfp4", "int4-group64", "mxfp4"]
LENGTH = 1024
COMPRESS_SAMPLES = os.getenv("NARROWCAST_SAMPLES", "128")
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"

OURS = ["plain", "search", "own samples", "text", "compress"]
CALIBRATED = ["own samples", "text"]
# A word of these picks a modifier or an observer.
PEERS = ["awq gptq imatrix", "gptq imatrix", "gptq", "mse", "rtn"]

# The KL divergence on text like the calibration's and on code, and the seconds to write the model.
Outcome = tuple[float, float, float]


@dataclass(frozen=True)
class Trial:
    program: Path
    model: Path
    work: Path

    def tokens(self, part: str) -> torch.Tensor:
        text = (self.work / f"{part}.txt").read_text()
        ids = torch.tensor(AutoTokenizer.from_pretrained(self.model)(text, verbose=False).input_ids)
        return ids[: len(ids) // LENGTH * LENGTH].view(-1, LENGTH)[:128]

    def calibration(self, recipe: str) -> Path:
        return self.work / f"{self.model.name}-{recipe}.safetensors"

    def calibrate(self, recipe: str) -> float:
        command = [
            sys.executable,
            "-m",
            "narrowcast._models.calibrate",
            str(self.model),
            "--batch=16",
        ]
        command += ["-o", str(self.calibration(recipe))]
        start = time.perf_counter()
        text = [f"--text={self.work}/calibration.txt"] if recipe == "text" else []
        subprocess.run(command + text, check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - start

    def run_ours(self, scheme: str, recipe: str, target: Path) -> float:
        if recipe == "compress":
            compress = [
                sys.executable,
                "-m",
                "narrowcast._models.compress",
                self.model,
                "-o",
                target,
            ]
            compress += [f"--data={self.work}/calibration.txt", f"--samples={COMPRESS_SAMPLES}"]
            return timed([*compress, "--scheme", scheme])[0]
        options = {"plain": [], "search": ["--search"]}
        extra = options.get(recipe, [f"--calibration={self.calibration(recipe)}"])
        command = [self.program, "quantize", self.model, "-o", target, "--scheme", scheme]
        return timed([*command, *extra])[0]

    def run_peer(self, scheme: str, recipe: str, target: Path) -> float:
        from datasets import Dataset
        from llmcompressor import oneshot
        from llmcompressor.modifiers.gptq import GPTQModifier
        from llmcompressor.modifiers.quantization import QuantizationModifier
        from llmcompressor.modifiers.transform.awq import AWQModifier

        start = time.perf_counter()
        modifier = GPTQModifier if "gptq" in recipe else QuantizationModifier
        steps = [AWQModifier()] if "awq" in recipe else []
        steps += [modifier(config_groups={"0": peer_scheme(scheme, recipe)}, ignore=["lm_head"])]
        rows = self.tokens("calibration")
        columns = {"input_ids": rows.tolist(), "attention_mask": torch.ones_like(rows).tolist()}
        data = {"dataset": Dataset.from_dict(columns), "num_calibration_samples": len(rows)}
        data |= {"max_seq_length": LENGTH, "batch_size": 8}
        oneshot(
            model=AutoModelForCausalLM.from_pretrained(self.model).to(DEVICE),
            processor=AutoTokenizer.from_pretrained(self.model),
            recipe=steps,
            output_dir=str(target),
            **data if "gptq" in recipe else {},
        )
        return time.perf_counter() - start

    @torch.no_grad()
    def divergences(self, folder: Path) -> list[float]:
        original, quantized = (load_as_float32(each, DEVICE) for each in (self.model, folder))

        def of_row(row: torch.Tensor) -> float:
            wanted, got = (model(row).logits.log_softmax(-1) for model in (original, quantized))
            return float((wanted.exp() * (wanted - got)).sum(-1).mean())

        texts = (self.tokens(part)[:32].to(DEVICE) for part in ("evaluation", "code"))
        return [fmean(map(of_row, rows.split(1))) for rows in texts]

    def run(self, scheme: str, recipe: str) -> Outcome:
        with tempfile.TemporaryDirectory(dir=self.work) as folder:
            write = self.run_ours if recipe in OURS else self.run_peer
            seconds = write(scheme, recipe, Path(folder, "model"))
            like, unlike = self.divergences(Path(folder, "model"))
        print(json.dumps([self.model.name, recipe, scheme, like, unlike, seconds]), flush=True)
        return like, unlike, seconds


def peer_scheme(scheme: str, recipe: str) -> Any:
    from compressed_tensors.quantization import preset_name_to_scheme

    preset: Any = preset_name_to_scheme(SCHEMES[scheme], ["Linear"])
    integers = scheme.startswith("int4")
    if integers:
        preset.weights.group_size = 64
    if "imatrix" in recipe:
        preset.weights.observer = "imatrix_mse" if integers else "nvfp4_expanded_imatrix"
    elif "mse" in recipe:
        preset.weights.observer = "memoryless_mse" if integers else "nvfp4_expanded_mse"
    return preset


def run(build_dir: Path) -> None:
    os.environ |= {"TQDM_DISABLE": "1", "LLM_COMPRESSOR_LOG_LEVEL": "ERROR"}
    models, recipes = (
        chosen("NARROWCAST_MODELS", MODELS),
        chosen("NARROWCAST_RECIPES", PEERS + OURS),
    )
    schemes = chosen("NARROWCAST_SCHEMES", FORMATS)
    jobs, context = int(os.getenv("NARROWCAST_JOBS", "1")), multiprocessing.get_context("spawn")
    results: dict[str, dict[str, dict[str, Outcome]]] = {}
    with tempfile.TemporaryDirectory() as work, ProcessPoolExecutor(jobs, context) as pool:
        text = reference_text()
        Path(work, "calibration.txt").write_text(text[: 2 * len(text) // 3])
        Path(work, "evaluation.txt").write_text(text[2 * len(text) // 3 :])
        Path(work, "code.txt").write_text(source_code())
        trials = {m: Trial(build_dir / "bin/narrowcast", download(m), Path(work)) for m in models}
        calibrating = {
            (model, recipe): pool.submit(trial.calibrate, recipe)
            for model, trial in trials.items()
            for recipe in CALIBRATED
            if recipe in recipes
        }
        running = {}
        for recipe in recipes:
            for model, trial in trials.items():
                before = calibrating[model, recipe].result() if recipe in CALIBRATED else 0
                for scheme in schemes:
                    running[pool.submit(trial.run, scheme, recipe)] = model, recipe, scheme, before
        for job in as_completed(running):
            model, recipe, scheme, before = running[job]
            if recipe in PEERS and job.exception():
                print(f"llm-compressor's {recipe} failed for {scheme}: {job.exception()!r}")
                like = unlike = seconds = math.nan
            else:
                like, unlike, seconds = job.result()
            own = results.setdefault(Path(model).name, {}).setdefault(recipe, {})
            own[scheme] = like, unlike, before + seconds
    (build_dir / "quality.json").write_text(json.dumps(results))
    for model, rows in results.items():
        print_table(
            f"{model}: KL divergence from the original on like text / on code, and seconds, with "
            f"{jobs} jobs at once; `python -m bench.chart` draws it",
            ["recipe", *schemes],
            (
                [recipe, *("{:.4f} / {:.4f} ({:.0f} s)".format(*rows[recipe][s]) for s in schemes)]
                for recipe in recipes
            ),
        )
