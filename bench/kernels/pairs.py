"""The pairs that have tuned kernels, and what PyTorch needs to do the same jobs."""

import torch

WIDE = ["float32", "bfloat16", "float16"]
NARROW = ["int8", "uint8", "int32", "float8_e4m3fn", "float8_e5m2", "int4", "float4_e2m1fn"]
HOT_PAIRS = [
    (source, target)
    for source in WIDE + NARROW
    for target in WIDE + NARROW
    if source != target and (source in WIDE or target in WIDE)
]


def tuned_modes(source: str, target: str) -> list[str]:
    """An empty name is the default mode."""
    if "int" not in target:
        return [""]
    return ["", "half-up", "add-half-floor"] if source == "float32" else ["", "half-up"]


def torch_type(name: str) -> torch.dtype:
    dtype = getattr(torch, name)
    assert isinstance(dtype, torch.dtype)
    return dtype
