"""Timing and checking, shared by the benchmarks."""

import statistics
import time
from collections.abc import Callable, Sequence
from itertools import pairwise

import torch

Job = Callable[[], object]


def seconds_until_done(job: Job) -> float:
    """Of one run, from an idle GPU to an idle GPU, so that no call hides behind another."""
    torch.cuda.synchronize()
    start = time.perf_counter()
    _result = job()  # Freeing it is no part of the job.
    torch.cuda.synchronize()
    return time.perf_counter() - start


def gpu_seconds(job: Job, repeats: int = 15) -> float:
    """The median time between events around a job, with the queue kept full."""
    job()
    job()
    events = [torch.Event("cuda", enable_timing=True) for _ in range(repeats + 1)]
    events[0].record()
    for event in events[1:]:
        job()
        event.record()
    torch.cuda.synchronize()
    return statistics.median(a.elapsed_time(b) for a, b in pairwise(events)) / 1e3


def cpu_speedup(ours: Job, peers: Sequence[Job], rounds: int = 9) -> float:
    """The fastest peer's median time over ours. The jobs take turns, so noise falls on all."""
    jobs = [ours, *peers]
    times: list[list[float]] = [[] for _ in jobs]
    for _ in range(rounds):
        for job, record in zip(jobs, times, strict=True):
            job()  # Pays for what the last job left in the caches.
            start = time.perf_counter()
            job()
            record.append(time.perf_counter() - start)
    medians = [statistics.median(record) for record in times]
    return min(medians[1:]) / medians[0]


def copy_bandwidth() -> float:
    """Bytes read plus bytes written, per second, by a 1 GiB device-to-device copy."""
    source = torch.randint(0, 256, (2**30,), dtype=torch.uint8, device="cuda")
    target = torch.empty_like(source)
    return 2 * source.numel() / gpu_seconds(lambda: target.copy_(source))


def require_same(actual: torch.Tensor, wanted: torch.Tensor, what: str) -> None:
    if not torch.equal(actual.view(torch.uint8).flatten(), wanted.view(torch.uint8).flatten()):
        raise SystemExit(f"wrong result: {what}")
