"""Stochastic rounding on the GPU, against a device-to-device copy and torch.compile."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch

import narrowcast
from bench.measure import Job, copy_bandwidth, gpu_seconds, require_same
from bench.report import print_table

SEED = 7
LOW = 0xFFFFFFFF


def philox_words(count: int, zero: torch.Tensor) -> torch.Tensor:
    """For fewer than 2^34 elements. With `zero` as an int64 tensor, torch.compile cannot take the
    products for indices, which it would compute in 32 bits."""
    index = torch.arange(count, device=zero.device) + zero
    a, b, c, d, keys = index >> 2, zero, zero, zero, (SEED, 0)
    for _ in range(10):
        first, second = a * 0xD2511F53, c * 0xCD9E8D57
        a, c = (second >> 32 & LOW) ^ b ^ keys[0], (first >> 32 & LOW) ^ d ^ keys[1]
        b, d = second & LOW, first & LOW
        keys = (keys[0] + 0x9E3779B9) & LOW, (keys[1] + 0xBB67AE85) & LOW
    return torch.where(index % 4 < 2, a.where(index % 2 == 0, b), c.where(index % 2 == 0, d))


def add_and_truncate(x: torch.Tensor, noise: torch.Tensor) -> torch.Tensor:
    """It leaves out what NaN and overflow would need."""
    return (x.view(torch.int32) + noise.int() >> 16).short().view(torch.bfloat16)


def with_our_words(x: torch.Tensor, zero: torch.Tensor) -> torch.Tensor:
    return add_and_truncate(x, philox_words(x.numel(), zero) >> 16)


def with_its_own_words(x: torch.Tensor) -> torch.Tensor:
    return add_and_truncate(x, torch.randint_like(x, 1 << 16, dtype=torch.int32))


def rows(x: torch.Tensor, ceiling: float) -> Iterator[list[str]]:
    def share(job: Job, moved: float) -> str:
        return f"{moved / gpu_seconds(job, 7) / ceiling:.1%}"

    start = x[: 1 << 16].cpu()
    rule: dict[str, Any] = {"rounding": "stochastic", "seed": SEED}
    for name in ("bfloat16", "float8_e4m3fn", "float8_e5m2", "int8"):
        ours = partial(narrowcast.convert, x, name, **rule)
        result = ours()
        require_same(result[: len(start)].cpu(), narrowcast.convert(start, name, **rule), name)
        jobs: list[Any] = [ours]
        if name == "bfloat16":
            zero = torch.zeros(1, dtype=torch.int64, device=x.device)
            jobs.append(partial(torch.compile(with_our_words), x, zero))
            jobs.append(partial(torch.compile(with_its_own_words), x))
            require_same(jobs[1](), result, "torch.compile")
        yield [f"float32 to {name}", *(share(job, x.nbytes + result.nbytes) for job in jobs)]
    for scheme in ("mxfp4", "nvfp4"):
        quantize: Any = partial(narrowcast.quantize, scheme=scheme, **rule)
        q = quantize(x)
        wanted = narrowcast.dequantize(quantize(start, global_scale=q.global_scale))
        require_same(narrowcast.dequantize(q)[: len(start)].cpu(), wanted, scheme)
        reads = 2 if scheme == "nvfp4" else 1
        yield [f"float32 to {scheme}", share(partial(quantize, x), reads * x.nbytes + q.nbytes)]


def run(build_dir: Path) -> None:
    print_table(
        "Stochastic rounding of 2^29 elements from Python, share of a copy",
        ["", "Narrowcast", "torch.compile, the same bits", "torch.compile, its own random bits"],
        rows(torch.randn(2**29, device="cuda"), copy_bandwidth()),
    )
