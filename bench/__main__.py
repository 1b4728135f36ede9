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
    "gpu-casts": Benchmark("kernels.gpu_casts.run", needs_gpu=True),
    "gpu-scaled": Benchmark("kernels.scaled.run_on_gpu", needs_gpu=True),
    "stochastic": Benchmark("kernels.stochastic.run", needs_gpu=True),
    "converters": Benchmark("kernels.converters.run"),
    "cpu-casts": Benchmark("kernels.cpu_casts.run"),
    "cpu-scaled": Benchmark("kernels.scaled.run_on_cpu"),
    "python-cpu": Benchmark("kernels.in_process.run_on_cpu"),
    "python-gpu": Benchmark("kernels.in_process.run_on_gpu", needs_gpu=True),
    "python-many": Benchmark("kernels.many.run", needs_gpu=True),
    "engine": Benchmark("service.inline.run_engine"),
    "server": Benchmark("service.inline.run_server"),
    "ghz": Benchmark("service.ghz.run"),
    "mixed": Benchmark("service.inline.run_mixed"),
    "regions": Benchmark("service.transports.run_regions", needs_gpu=True),
    "python": Benchmark("service.transports.run_python"),
    "pieces": Benchmark("service.transports.run_pieces", by_default=False),
    "peers": Benchmark("service.peer_servers.run", by_default=False),
    "bound": Benchmark("service.overload.run_bound", by_default=False),
    "crowd": Benchmark("service.overload.run_crowd", by_default=False),
    "soak": Benchmark("service.overload.run_soak", by_default=False),
    "checkpoint": Benchmark("models.checkpoints.run_speed", by_default=False),
    "experts": Benchmark("models.checkpoints.run_experts", by_default=False),
    "search": Benchmark("models.search.run_kernels", needs_gpu=True),
    "search-service": Benchmark("models.search.run_service", needs_gpu=True),
    "search-checkpoint": Benchmark(
        "models.search.run_checkpoint", needs_gpu=True, by_default=False
    ),
    "quality": Benchmark("models.quality.run", by_default=False),
    "sizes": Benchmark("models.sizes.run", by_default=False),
    "whole-rows": Benchmark("models.compress.run_matrix", needs_gpu=True),
    "compress-8b": Benchmark("models.compress.run_large", needs_gpu=True, by_default=False),
    "perplexity": Benchmark("models.checkpoints.run_perplexity", by_default=False),
}


def main() -> None:
    parser = argparse.ArgumentParser("./dev bench", description=__doc__)
    parser.add_argument("names", nargs="*", choices=BENCHMARKS)
    names = parser.parse_args().names or [name for name, b in BENCHMARKS.items() if b.by_default]
    for name in names:
        if BENCHMARKS[name].needs_gpu and not torch.cuda.is_available():
            print(f"\nSkipped {name}: it needs a GPU.")
            continue
        module, function = BENCHMARKS[name].function.rsplit(".", 1)
        run = getattr(importlib.import_module(f"bench.{module}"), function)
        run(Path(os.getenv("NARROWCAST_BUILD_DIR", "build")).resolve())


if __name__ == "__main__":  # Worker processes import this too.
    main()
