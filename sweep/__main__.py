"""Tries every architecture in a loader, and rewrites the table. `report` counts the outcomes."""

import argparse
import json
import os
import sys
from functools import partial
from importlib.metadata import version
from pathlib import Path

from sweep import jobs
from sweep.models import CLASS_NAMES, NoLinearLayersError
from sweep.program import Program
from sweep.report import print_report
from sweep.table import LOADERS, Table, layers_of
from sweep.workers import run_each

_ENVIRONMENT = {
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "HF_HUB_OFFLINE": "1",
    "LOGURU_LEVEL": "CRITICAL",
    "OMP_NUM_THREADS": "1",
    "PYTORCH_NVML_BASED_CUDA_CHECK": "1",  # The usual check would spoil CUDA for a fork.
    "TQDM_DISABLE": "1",
    "TRANSFORMERS_VERBOSITY": "critical",
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_LOGGING_LEVEL": "CRITICAL",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_USE_DEEP_GEMM": "0",  # It would compile a kernel for each shape.
    "VLLM_USE_FLASHINFER_SAMPLER": "0",
}


def sweep(loader: str, program: Program, options: argparse.Namespace) -> None:
    """The table is written after each architecture, so a run may be cut short."""
    table = Table.read()
    rows = table.architectures
    table.versions[loader] = version(loader)
    if loader == "transformers":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        names = options.model_types or sorted({*CLASS_NAMES, *rows})
    else:
        names = options.model_types or [name for name in rows if "transformers" in rows[name]]
    job = partial(getattr(jobs, f"in_{loader}"), program)
    for name, result in run_each(
        job, names, preload=f"sweep.in_{loader}", jobs=options.jobs, seconds=options.seconds
    ):
        print(json.dumps({"model_type": name} | result), flush=True)
        old, row = rows.pop(name, {}), result.get("row")
        if row is None and loader == "vllm":
            row = {key: value for key, value in old.items() if key != loader}
        elif row is not None and "vllm" in old and layers_of(old) == layers_of(row):
            row.setdefault("vllm", old["vllm"])  # The same checkpoints are written as before.
        if row is not None:
            rows[name] = row
        table.write()


def report(program: Program, options: argparse.Namespace) -> None:
    results = run_each(
        partial(jobs.ask_the_program, program),
        options.model_types or CLASS_NAMES,
        preload="sweep.models",
        jobs=options.jobs,
        seconds=options.seconds,
    )
    written = {
        name: result
        for name, result in results
        if not result.get("failure", "").startswith(NoLinearLayersError.__name__)
    }
    if not print_report(Table.read(), written):
        sys.exit("A checkpoint that is written by default is silently wrong.")


def main() -> None:
    parser = argparse.ArgumentParser("./dev sweep", description=__doc__)
    parser.add_argument("task", choices=[*LOADERS, "report"])
    parser.add_argument("model_types", nargs="*", help="by default, all")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--seconds", type=float, default=600, help="for each architecture")
    options = parser.parse_intermixed_args()
    os.environ |= _ENVIRONMENT
    program = Program(Path(os.getenv("NARROWCAST_BUILD_DIR", "build"), "bin/narrowcast").resolve())
    if options.task == "report":
        report(program, options)
    else:
        sweep(options.task, program, options)


if __name__ == "__main__":  # Worker processes import this too.
    main()
