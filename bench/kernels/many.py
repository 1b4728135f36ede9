"""Thousands of matrices, as a mixture of experts has them."""

import statistics
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch

import narrowcast
from bench.measure import Job, copy_bandwidth, require_same, seconds_until_done
from bench.report import print_table


def median_seconds(job: Job) -> float:
    return statistics.median(seconds_until_done(job) for _ in range(7))


def rows(tensors: list[torch.Tensor], ceiling: float) -> Iterator[list[str]]:
    size = sum(x.nbytes for x in tensors)

    def shares(moved: int, *jobs: Job) -> list[str]:
        return [f"{moved / median_seconds(job) / ceiling:.1%}" for job in jobs]

    def listed(job: Any) -> object:
        return list(job())

    def one_by_one(scheme: str) -> object:
        return [narrowcast.quantize(x, scheme) for x in tensors]

    for scheme in ("fp8-channel", "fp8-block", "int8-channel", "mxfp8", "mxfp4", "nvfp4"):
        together: Any = partial(narrowcast.quantize_many, tensors, scheme)
        results = together()
        restored = narrowcast.dequantize_many(results)
        for i in (0, 1234, -1):
            require_same(restored[i], narrowcast.fake_quantize(tensors[i], scheme), scheme)
        del restored
        moved = size + len(results) * results[0].nbytes
        yield [
            scheme,
            *shares(
                moved + (size if scheme == "nvfp4" else 0),
                together,
                partial(listed, together),
                partial(one_by_one, scheme),
            ),
            *shares(moved, partial(narrowcast.dequantize_many, results)),
        ]
    cast = partial(narrowcast.convert_many, tensors, "e4m3")
    require_same(cast()[-1], tensors[-1].to(torch.float8_e4m3fn), "convert_many")
    together, apart = shares(
        size * 3 // 2, cast, lambda: [narrowcast.convert(x, "e4m3") for x in tensors]
    )
    yield ["a cast to float8_e4m3fn", "", together, apart, ""]


def run(build_dir: Path) -> None:
    tensors = [torch.randn(768, 2048, device="cuda", dtype=torch.bfloat16) for _ in range(4096)]
    print_table(
        "4,096 bfloat16 tensors of [768, 2048], share of a copy",
        ["scheme", "quantize_many", "with every result made", "one by one", "dequantize_many"],
        rows(tensors, copy_bandwidth()),
    )
