"""--max-size beside rules of thumb that spend the same bytes, all written by `compress`."""

import json
import multiprocessing
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from itertools import takewhile
from pathlib import Path
from typing import Any

import narrowcast
from bench.models.texts import SAMPLES, Texts, folder_bytes
from bench.report import print_table
from harness.models import MODEL, download
from narrowcast._checkpoints import layer_options
from narrowcast._models.calls import Goals
from narrowcast._models.compress.plans import Planner

NARROW, WIDE = "nvfp4", "int8-channel"
SHARES = (0.15, 0.35, 0.6)  # Of the way from all 4 bits to all 8.


def rules_of_thumb(blocks: int) -> dict[str, list[str]]:
    """The patterns that each gives 8 bits, in turn. Loaders fuse v_proj with q_proj and k_proj."""
    inwards = sorted(range(blocks), key=lambda n: min(n, blocks - 1 - n))
    parts = ("down_proj", "[qkv]_proj"), ("o_proj", "(gate|up)_proj")

    def patterns(numbers: list[int], names: tuple[str, ...]) -> list[str]:
        return [rf"re:.*\.{n}\..*\.{name}={WIDE}" for n in numbers for name in names]

    return {
        "first and last blocks": patterns(inwards, parts[0] + parts[1]),
        "down_proj and v_proj": patterns(inwards, parts[0]) + patterns(inwards, parts[1]),
    }


def run_trial(texts: Texts, options: dict[str, Any]) -> dict[str, float]:
    with tempfile.TemporaryDirectory(dir=texts.folder) as work:
        target, data = Path(work, "model"), texts.folder / "calibration"
        narrowcast.compress(
            texts.model, target, data=data, samples=SAMPLES, weights_only=True, **options
        )
        outcome = {"bytes": folder_bytes(target)} | texts.divergences(target)
    if outcome["bytes"] > options.get("max_size", outcome["bytes"]):
        raise SystemExit("wrong result: the folder does not fit")
    return outcome


def run(build_dir: Path) -> None:
    os.environ["TQDM_DISABLE"] = "1"
    model = download(os.getenv("NARROWCAST_MODELS", MODEL))
    blocks = json.loads((model / "config.json").read_text())["num_hidden_layers"]
    jobs, context = int(os.getenv("NARROWCAST_JOBS", "1")), multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as work, ProcessPoolExecutor(jobs, context) as pool:
        texts = Texts(model, Path(work, "texts")).write()

        def size_of(schemes: list[str]) -> int:
            planner = Planner(model, Path(work, "none"), Goals(), str)
            return planner.folder_bytes(layer_options(schemes, (), (), True, None, False))

        def filled(patterns: list[str], size: int) -> dict[str, Any]:
            choices = ([NARROW, *patterns[:count]] for count in range(len(patterns) + 1))
            return {"scheme": list(takewhile(lambda each: size_of(each) <= size, choices))[-1]}

        least, most = size_of([NARROW]), size_of([WIDE])
        sizes = [least + int(share * (most - least)) for share in SHARES]
        ways = {"--max-size": [{"scheme": NARROW, "max_size": size} for size in sizes]}
        for rule, patterns in rules_of_thumb(blocks).items():
            ways[rule] = [filled(patterns, size) for size in sizes]
        running = {
            way: [pool.submit(run_trial, texts, o) for o in each] for way, each in ways.items()
        }
        first, last = (pool.submit(run_trial, texts, {"scheme": s}) for s in (NARROW, WIDE))
        results = {
            way: [job.result() for job in (first, *own, last)] for way, own in running.items()
        }
    (build_dir / "sizes.json").write_text(json.dumps(results))
    print_table(
        f"{model.name}: KL divergence on like text / on code, and MB; bench.chart draws it",
        ["way", "all 4-bit", *(f"{size / 1e6:.1f} MB" for size in sizes), "all 8-bit"],
        (
            [way, *(f"{p['like']:.4f} / {p['code']:.4f} ({p['bytes'] / 1e6:.1f})" for p in points)]
            for way, points in results.items()
        ),
    )
