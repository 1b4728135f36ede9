"""How faithful each of our recipes is, beside llm-compressor's, from written checkpoints."""

import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path

import torch

import narrowcast
from bench.models import peer
from bench.models.texts import DEVICE, SAMPLES, Texts, folder_bytes
from bench.report import chosen, print_table
from harness.models import download

MODELS = [f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "360M")]
FORMATS = ["nvfp4", "int4-group64", "mxfp4"]
OURS = ["plain", "search", "own samples", "text", "compress"]

Outcome = dict[str, float]


def write_ours(texts: Texts, target: Path, scheme: str, recipe: str) -> None:
    data = texts.folder / "calibration"
    if recipe == "compress":
        activations = "nvfp4" if scheme == peer.W4A4 else None
        options = {"data": data, "samples": SAMPLES, "activations": activations}
        narrowcast.compress(texts.model, target, activations or scheme, **options)  # type: ignore[arg-type]
        return
    calibration = None
    if recipe in ("own samples", "text"):
        calibration = target.with_suffix(".safetensors")
        command = [
            "-m",
            "narrowcast._models.calibrate",
            texts.model,
            "-o",
            calibration,
            "--batch=16",
        ]
        text = [f"--text={data}"] if recipe == "text" else []
        subprocess.run([sys.executable, *map(str, command), *text], check=True, capture_output=True)
    narrowcast.quantize_checkpoint(
        texts.model, target, scheme, search=recipe == "search", calibration=calibration
    )


def in_other_programs(texts: Texts, target: Path) -> Outcome:
    """The divergence on like text in `narrowcast evaluate`, and in vLLM if there is one."""
    found = {"evaluate": narrowcast.evaluate(texts.model, target, data=texts.folder / "like")["kl"]}
    if python := os.getenv("NARROWCAST_SWEEP_PYTHON"):
        torch.save(texts.tokens("like"), tokens := target.with_suffix(".pt"))
        torch.cuda.empty_cache()
        command = [python, Path(__file__).with_name("in_vllm.py"), texts.model, target, tokens]
        done = subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE)
        found["vllm"] = json.loads(done.stdout.splitlines()[-1])["kl"]
    return found


def run_trial(texts: Texts, recipe: str, scheme: str) -> Outcome:
    """Neither tool's time includes importing it."""
    if recipe in OURS:
        import narrowcast._models.compress.run  # noqa: F401

        write = partial(write_ours, texts)
    else:
        import llmcompressor  # noqa: F401

        rows = texts.tokens("calibration", SAMPLES)
        write = partial(peer.run_peer, texts.model, rows=rows, device=DEVICE)
    with tempfile.TemporaryDirectory(dir=texts.folder) as work:
        target, start = Path(work, "model"), time.perf_counter()
        write(target, scheme, recipe)
        outcome = {"seconds": time.perf_counter() - start, "bytes": folder_bytes(target)}
        outcome |= texts.divergences(target)
        # As they come, since a whole run takes long.
        print(json.dumps([texts.folder.name, recipe, scheme, outcome]), flush=True)
        return outcome | (in_other_programs(texts, target) if recipe == "compress" else {})


def _cell(outcome: Outcome) -> str:
    others = "".join(
        f", {name} {outcome[name]:.4f}" for name in ("evaluate", "vllm") if name in outcome
    )
    return "{like:.4f} / {code:.4f} ({seconds:.0f} s{})".format(others, **outcome)


def run(build_dir: Path) -> None:
    os.environ |= {"TQDM_DISABLE": "1", "LLM_COMPRESSOR_LOG_LEVEL": "ERROR"}
    recipes = chosen("NARROWCAST_RECIPES", peer.RECIPES + OURS)
    schemes = chosen("NARROWCAST_SCHEMES", FORMATS)
    jobs, context = int(os.getenv("NARROWCAST_JOBS", "1")), multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as work,
        ProcessPoolExecutor(jobs, context, max_tasks_per_child=1) as pool,
    ):
        texts = {
            name: Texts(download(model), Path(work, name)).write()
            for model in chosen("NARROWCAST_MODELS", MODELS)
            for name in [Path(model).name]
        }
        running = {
            (name, recipe, scheme): pool.submit(run_trial, texts[name], recipe, scheme)
            for recipe, name, scheme in product(recipes, texts, schemes)
        }
        for name in texts:
            print_table(
                f"{name}: KL divergence from the original in transformers, on like text / on code, "
                f"and seconds with {jobs} jobs at once",
                ["recipe", *schemes],
                (
                    [
                        recipe,
                        *(repr(j.exception()) if j.exception() else _cell(j.result()) for j in row),
                    ]
                    for recipe in recipes
                    for row in [[running[name, recipe, scheme] for scheme in schemes]]
                ),
            )
    if any(job.exception() for (_, recipe, _), job in running.items() if recipe in OURS):
        raise SystemExit("one of our recipes failed")
