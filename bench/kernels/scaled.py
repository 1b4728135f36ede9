"""The scaled kernels: on the GPU against a copy, and on one core against PyTorch."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import torch

from bench.kernels.bridge import Bridge
from bench.kernels.schemes import SCHEMES, RoundTrip, Scheme, torch_dequantize, torch_quantize
from bench.measure import Job, copy_bandwidth, cpu_speedup, gpu_seconds, require_same
from bench.report import print_table


def checked_round_trip(
    bridge: Bridge, scheme: Scheme, x: torch.Tensor
) -> tuple[RoundTrip, tuple[torch.Tensor, ...]]:
    """Ours, and PyTorch's quantized tensors, once they are seen to agree."""
    ours = RoundTrip(bridge, scheme, x)
    ours.quantize()
    ours.dequantize()
    theirs = torch_quantize(scheme, x)
    require_same(ours.q, theirs[0], f"{scheme.name} values")
    require_same(ours.scale, theirs[1], f"{scheme.name} scales")
    require_same(ours.back, torch_dequantize(scheme, *theirs), f"{scheme.name} back")
    return ours, theirs


def gpu_rows(
    bridge: Bridge, scheme: Scheme, x: torch.Tensor, ceiling: float
) -> Iterator[list[str]]:
    ours, theirs = checked_round_trip(bridge, scheme, x)

    def share(job: Job, moved: int = ours.bytes_moved) -> str:
        return f"{moved / gpu_seconds(job, 7) / ceiling:.1%}"

    def peers(function: Callable[..., object], *inputs: torch.Tensor) -> list[Job]:
        torch.compiler.reset()
        versions = function, torch.compile(function, dynamic=False)
        return [partial(version, scheme, *inputs) for version in versions]

    # NVFP4's global scale must be known before the first block's, so the input is read twice.
    moved = ours.bytes_moved + (x.nbytes if scheme.rule == "nvfp4" else 0)
    yield [scheme.name, *(share(job, moved) for job in [ours.quantize, *peers(torch_quantize, x)])]
    if scheme.rule == "nvfp4":
        yield ["nvfp4, global scale given", share(partial(ours.quantize, True)), "", ""]
    yield [f"{scheme.name} back", *map(share, [ours.dequantize, *peers(torch_dequantize, *theirs)])]


def run_on_gpu(build_dir: Path) -> None:
    bridge, ceiling = Bridge(build_dir), copy_bandwidth()
    x = torch.randn(65536, 8192, device="cuda", dtype=torch.bfloat16)
    print_table(
        "Scaled casts of bfloat16 [65536, 8192], share of a copy",
        ["scheme", "Narrowcast", "PyTorch eager", "torch.compile"],
        (row for scheme in SCHEMES for row in gpu_rows(bridge, scheme, x, ceiling)),
    )


def cpu_row(bridge: Bridge, scheme: Scheme, x: torch.Tensor) -> list[str]:
    ours, theirs = checked_round_trip(bridge, scheme, x)
    forward = cpu_speedup(ours.quantize, [partial(torch_quantize, scheme, x)], 3)
    back = cpu_speedup(ours.dequantize, [partial(torch_dequantize, scheme, *theirs)], 3)
    return [scheme.name, f"{forward:.1f}", f"{back:.1f}"]


def run_on_cpu(build_dir: Path) -> None:
    torch.set_num_threads(1)
    bridge = Bridge(build_dir)
    x = torch.randn(4096, 4096, dtype=torch.bfloat16)
    print_table(
        "Scaled casts of bfloat16 [4096, 4096] on one core: times as fast as PyTorch eager",
        ["scheme", "quantize", "dequantize"],
        (cpu_row(bridge, scheme, x) for scheme in SCHEMES),
    )
