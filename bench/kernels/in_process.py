"""Python's in-process calls, against the libraries that its users would otherwise call."""

import os
import timeit
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import ml_dtypes
import numpy as np
import torch

import narrowcast
from bench.kernels.bridge import Bridge
from bench.kernels.schemes import SCHEMES, RoundTrip
from bench.measure import Job, copy_bandwidth, gpu_seconds, require_same
from bench.report import print_table


def call_seconds(*jobs: Job) -> list[float]:
    """Each job's median time for a call. They take turns, so that noise falls on all."""
    timers = [timeit.Timer(job) for job in jobs]
    counts = [max(1, int(0.02 / min(timer.repeat(3, 1)))) for timer in timers]
    rounds = [[t.timeit(n) / n for t, n in zip(timers, counts, strict=True)] for _ in range(9)]
    return list(np.median(rounds, axis=0))


def microseconds(seconds: float) -> str:
    return f"{seconds * 1e6:,.1f}"


def cpu_row(count: int) -> list[str]:
    x = np.random.default_rng(1).standard_normal(count, np.float32)
    ours, theirs = (
        partial(narrowcast.convert, x, "fp8_e4m3"),
        partial(x.astype, ml_dtypes.float8_e4m3fn),
    )
    if ours().tobytes() != theirs().tobytes():
        raise SystemExit("wrong result: float32 to float8_e4m3fn")
    with mock.patch.dict(os.environ, OMP_NUM_THREADS="1"):
        one_thread, peer = call_seconds(ours, theirs)
    [all_cores] = call_seconds(ours)
    return [f"{count:,}", microseconds(peer), *(f"{peer / t:.1f}" for t in (one_thread, all_cores))]


def print_tiny_call(device: str) -> None:
    x = torch.randn(16, device=device)
    ours, theirs = partial(narrowcast.convert, x, torch.bfloat16), partial(x.to, torch.bfloat16)
    require_same(ours(), theirs(), "a tiny tensor")
    seconds = call_seconds(ours, theirs, partial(narrowcast.quantize, x, "mxfp8"))
    print_table(
        f"The time for a call on a {device} tensor of 16 elements, in us",
        ["narrowcast.convert", "Tensor.to", "narrowcast.quantize", "convert over Tensor.to"],
        [[*map(microseconds, seconds), f"{seconds[0] / seconds[1]:.2f}"]],
    )


def run_on_cpu(build_dir: Path) -> None:
    print_table(
        "float32 to float8_e4m3fn from NumPy: times as fast as ml_dtypes' astype",
        ["elements", "astype, us", "one thread", f"{len(os.sched_getaffinity(0))} cores"],
        map(cpu_row, (2**8, 2**10, 2**12, 2**14, 2**16, 10**6, 2**24)),
    )
    print_tiny_call("cpu")


def large_rows(bridge: Bridge) -> Iterator[list[str]]:
    def row(name: str, python: Job, kernels: Job) -> list[str]:
        ours, ceiling = gpu_seconds(python), gpu_seconds(kernels)
        return [name, microseconds(ours), microseconds(ceiling), f"{ceiling / ours:.1%}"]

    x = torch.randn(2**28, device="cuda")
    for dtype in ("bfloat16", "float8_e4m3fn", "int8"):
        output = bridge.empty(dtype, x.numel(), "cuda")
        kernels = partial(bridge.caster("float32", dtype), x, output, x.numel())
        yield row(f"float32 to {dtype}", partial(narrowcast.convert, x, dtype), kernels)
        require_same(narrowcast.convert(x, dtype), output, dtype)
    x = torch.randn(65536, 8192, device="cuda", dtype=torch.bfloat16)
    for scheme in SCHEMES:
        trip = RoundTrip(bridge, scheme, x)
        yield row(scheme.name, partial(narrowcast.quantize, x, scheme.name), trip.quantize)
        q = narrowcast.quantize(x, scheme.name)
        yield row(f"{scheme.name} back", partial(narrowcast.dequantize, q), trip.dequantize)
        require_same(narrowcast.dequantize(q), trip.back, scheme.name)


def torchao_rows() -> Iterator[list[str]]:
    from torchao.prototype.mx_formats.mx_tensor import to_mx
    from torchao.prototype.mx_formats.nvfp4_tensor import nvfp4_quantize, per_tensor_amax_to_scale

    peers: dict[str, Any] = {
        "mxfp4": lambda x: to_mx(x, torch.float4_e2m1fn_x2, 32),
        "nvfp4": lambda x: nvfp4_quantize(x, 16, per_tensor_amax_to_scale(x.abs().max())),
    }
    x = torch.randn(4096, 4096, device="cuda", dtype=torch.bfloat16)
    for scheme, peer in peers.items():
        jobs = [partial(narrowcast.quantize, x, scheme), partial(peer, x)]
        jobs.append(partial(torch.compile(peer, dynamic=False), x))
        # torchao multiplies by a reciprocal for nvfp4, so a few of its values are a step off.
        ours: Any = jobs[0]()
        for job in jobs[1:]:
            theirs: Any = job()
            if (ours.values.data != theirs[1].view(torch.uint8).flatten()).float().mean() > 0.02:
                raise SystemExit(f"wrong result: {scheme}")
        yield [scheme, *(microseconds(gpu_seconds(job, 200)) for job in jobs)]


def fake_rows() -> Iterator[list[str]]:
    x = torch.randn(65536, 8192, device="cuda", dtype=torch.bfloat16)
    ceiling = copy_bandwidth()
    for name in (scheme.name for scheme in SCHEMES):
        jobs = (
            partial(narrowcast.fake_quantize, x, name),
            lambda name=name: narrowcast.dequantize(narrowcast.quantize(x, name)),
        )
        require_same(jobs[0](), jobs[1](), name)
        moved = x.nbytes * (3 if name == "nvfp4" else 2)
        yield [name, *(f"{moved / gpu_seconds(job) / ceiling:.1%}" for job in jobs)]


def run_on_gpu(build_dir: Path) -> None:
    print_tiny_call("cuda")
    print_table(
        "Rounding and restoring bfloat16 [65536, 8192], share of a copy",
        ["scheme", "fake_quantize", "quantize, then dequantize"],
        fake_rows(),
    )
    print_table(
        "CUDA tensors of 1 GiB",
        ["job", "from Python, us", "C++ kernels, us", "share"],
        large_rows(Bridge(build_dir)),
    )
    print_table(
        "Quantizing bfloat16 [4096, 4096], call after call, in us",
        ["scheme", "narrowcast.quantize", "torchao", "torchao, compiled"],
        torchao_rows(),
    )
