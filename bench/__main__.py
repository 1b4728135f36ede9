"""Runs the benchmarks that are named, or else all the quick ones that this machine can."""

import argparse
import importlib
import os
from dataclasses import dataclass
from pathlib import Path

import torch


@dataclass(frozen=True)
class Benchmark:
    function: str
    needs_gpu: bool = False
    by_default: bool = True


BENCHMARKS = {
    "gpu-casts": Benchmark("gpu_casts.run", needs_gpu=True),
    "gpu-scaled": Benchmark("scaled.run_on_gpu", needs_gpu=True),
    "stochastic": Benchmark("stochastic.run", needs_gpu=True),
    "converters": Benchmark("converters.run"),
    "cpu-casts": Benchmark("cpu_casts.run"),
    "cpu-scaled": Benchmark("scaled.run_on_cpu"),
    "python-cpu": Benchmark("in_process.run_on_cpu"),
    "python-gpu": Benchmark("in_process.run_on_gpu", needs_gpu=True),
    "engine": Benchmark("inline.run_engine"),
    "server": Benchmark("inline.run_server"),
    "ghz": Benchmark("ghz.run"),
    "mixed": Benchmark("inline.run_mixed"),
    "regions": Benchmark("transports.run_regions", needs_gpu=True),
    "python": Benchmark("transports.run_python"),
    "pieces": Benchmark("transports.run_pieces", by_default=False),
    "peers": Benchmark("peer_servers.run", by_default=False),
    "bound": Benchmark("overload.run_bound", by_default=False),
    "crowd": Benchmark("overload.run_crowd", by_default=False),
    "soak": Benchmark("overload.run_soak", by_default=False),
    "checkpoint": Benchmark("checkpoints.run_speed", by_default=False),
    "experts": Benchmark("checkpoints.run_experts", by_default=False),
    "search": Benchmark("search.run_kernels", needs_gpu=True),
    "search-service": Benchmark("search.run_service", needs_gpu=True),
    "search-checkpoint": Benchmark("search.run_checkpoint", needs_gpu=True, by_default=False),
    "quality": Benchmark("quality.run", by_default=False),
    "perplexity": Benchmark("checkpoints.run_perplexity", by_default=False),
}


def main() -> None:
    parser = argparse.ArgumentParser("./dev bench", description=__doc__)
    parser.add_argument("names", nargs="*", choices=BENCHMARKS)
    names = parser.parse_args().names or [name for name, b in BENCHMARKS.items() if b.by_default]
    for name in names:
        if BENCHMARKS[name].needs_gpu and not torch.cuda.is_available():
            print(f"\nSkipped {name}: it needs a GPU.")
            continue
        module, function = BENCHMARKS[name].function.split(".")
        run = getattr(importlib.import_module(f"bench.{module}"), function)
        run(Path(os.getenv("NARROWCAST_BUILD_DIR", "build")).resolve())


if __name__ == "__main__":  # Worker processes import this too.
    main()
