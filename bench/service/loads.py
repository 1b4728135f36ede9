"""Compares servers under one load."""

import statistics
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from harness.processes import Process, Server, free_address, is_listening

Report = dict[str, Any]

SIZES = {"1KiB": 2**10, "16KiB": 2**14, "128KiB": 2**17, "1MiB": 2**20, "16MiB": 2**24}
# The flags of the no-work server, on gRPC's sockets and on ours.
CEILINGS = {"no-op, stock": [], "no-op, native": ["--native"]}


def concurrency_for(size: str) -> int:
    """Enough to keep the no-work server at its best rate."""
    return 256 if SIZES[size] <= 2**14 else 32 if SIZES[size] <= 2**20 else 16


def take_turns(loads: Mapping[str, Callable[[], Report]], rounds: int = 3) -> dict[str, Report]:
    """The median of each figure. The loads take turns, so that noise falls on all."""
    runs: dict[str, list[Report]] = {name: [] for name in loads}
    for _ in range(rounds):
        for name, load in loads.items():
            runs[name].append(load())
    return {
        name: {key: statistics.median(run[key] for run in reports) for key in reports[0]}
        for name, reports in runs.items()
    }


def rate(report: Report) -> float:
    return float(report["input_bytes_per_second"])


def describe_rate(report: Report) -> str:
    per_second = report["calls_per_second"]
    small = rate(report) < 2**15 * per_second
    return f"{per_second:,.0f}/s" if small else f"{rate(report) / 1e9:.2f} GB/s"


def milliseconds(report: Report, percentile: str) -> str:
    return f"{report[percentile + '_seconds'] * 1e3:.3f}"


def our_server(build_dir: Path, *flags: str) -> Server:
    return Server(build_dir / "bin/narrowcast-server", *flags)


class NoWorkServer(Process):
    def __init__(self, build_dir: Path, *flags: str) -> None:
        self.address = free_address()
        super().__init__([build_dir / "bin/no-work-server", self.address, *flags])
        self.wait_until(lambda: is_listening(self.address))


@contextmanager
def region_server(build_dir: Path) -> Iterator[Server]:
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        flags = f"--listen=unix:{folder}/socket", f"--region_dir={folder}"
        with our_server(build_dir, *flags) as server:
            yield server
