"""Which rule other converters follow, as `identify` finds it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np
import torch

import narrowcast

PAIRS = [
    ("float32", "float16"),
    ("float64", "float16"),
    ("float32", "bfloat16"),
    ("float64", "bfloat16"),
    ("int32", "bfloat16"),
    ("float32", "float8_e4m3fn"),
    ("float64", "float8_e4m3fn"),
    ("float32", "float8_e5m2"),
    ("float32", "float4_e2m1fn"),
    ("float32", "int8"),
    ("float32", "uint8"),
    ("float32", "int32"),
]


def in_numpy(x: Any, target: str) -> Any:
    with np.errstate(all="ignore"):
        return x.astype(getattr(ml_dtypes, target, target))


def in_torch(x: Any, target: str, device: str) -> Any:
    return torch.from_numpy(x).to(device).to(getattr(torch, target)).cpu()


CONVERTERS: dict[str, Callable[..., Any]] = {
    "NumPy and ml_dtypes": in_numpy,
    "PyTorch on the CPU": partial(in_torch, device="cpu"),
    "PyTorch on the GPU": partial(in_torch, device="cuda"),
}


def describe(converter: str, source: str, target: str) -> str:
    if "PyTorch" in converter and not hasattr(torch, target):
        return ""
    found = narrowcast.identify(partial(CONVERTERS[converter], target=target), source, target)
    rule = found.text.splitlines()[1].strip()
    return rule if found.matches else f"no rule; nearest: {rule}"
