"""The SIMD kernels on one core, against the fastest of NumPy, ml_dtypes and PyTorch."""

from collections.abc import Iterator
from pathlib import Path

import ml_dtypes
import numpy as np
import torch

from bench.kernels.bridge import Bridge
from bench.kernels.pairs import HOT_PAIRS, NARROW, WIDE, torch_type
from bench.measure import Job, cpu_speedup, require_same
from bench.report import print_table

COUNT = 2**23


def numpy_type(name: str) -> np.dtype[np.generic]:
    return np.dtype(getattr(ml_dtypes, name, name))


def unpacked(data: torch.Tensor, bits: int) -> torch.Tensor:
    """ml_dtypes gives a 4-bit element a byte of its own."""
    return torch.stack([data & 15, data >> 4], dim=1).flatten() if bits == 4 else data


def finite_range(target: str) -> tuple[float, float] | None:
    """What a peer must clamp to, for the targets that saturate where its own cast does not."""
    if target in ("int8", "uint8", "int4"):
        return float(ml_dtypes.iinfo(target).min), float(ml_dtypes.iinfo(target).max)
    if target.startswith("float8"):
        return -float(ml_dtypes.finfo(target).max), float(ml_dtypes.finfo(target).max)
    return None


def speedup(bridge: Bridge, values: torch.Tensor, source: str, target: str) -> float:
    """The peers saturate, but are spared NaN, counts, packing and allocation."""
    input, output = bridge.encode(values, source), bridge.empty(target, COUNT, "cpu")
    convert = bridge.caster(source, target)
    convert(input, output, COUNT)

    wanted = unpacked(output, bridge.bits[target])
    x, y = unpacked(input, bridge.bits[source]), torch.empty_like(wanted)
    scratch = torch.empty_like(x)
    limits = finite_range(target)

    def with_numpy() -> None:
        array = x.numpy().view(numpy_type(source))
        if limits:
            low, high = np.array(limits).astype(array.dtype)
            array = np.clip(array, low, high, out=scratch.numpy().view(array.dtype))
        np.copyto(y.numpy().view(numpy_type(target)), array, casting="unsafe")

    def with_torch() -> None:
        tensor = x.view(torch_type(source))
        if limits:
            tensor = torch.clamp(tensor, *limits, out=scratch.view(tensor.dtype))
        y.view(torch_type(target)).copy_(tensor)

    peers: list[Job] = [with_numpy]
    if 4 not in (bridge.bits[source], bridge.bits[target]):
        peers.append(with_torch)
    for peer in peers:
        y.fill_(0xA5)
        peer()
        require_same(y, wanted, f"{source} to {target}")
    return cpu_speedup(lambda: convert(input, output, COUNT), peers)


def rounded_int8_speedup(bridge: Bridge) -> float:
    x = torch.randn(COUNT) * 100
    ours, theirs = torch.empty(COUNT, dtype=torch.int8), torch.empty(COUNT, dtype=torch.int8)
    scratch = torch.empty_like(x)
    convert = bridge.caster("float32", "int8", "add-half-floor")

    def with_numpy() -> None:
        t = np.add(x.numpy(), np.float32(0.5), out=scratch.numpy())
        np.copyto(theirs.numpy(), np.floor(t, out=t).clip(-128, 127, out=t), casting="unsafe")

    def with_torch() -> None:
        theirs.copy_(torch.add(x, 0.5, out=scratch).floor_().clamp_(-128, 127))

    ratio = cpu_speedup(lambda: convert(x, ours, COUNT), [with_numpy, with_torch])
    require_same(ours, theirs, "rounded int8")
    return ratio


def rows(bridge: Bridge) -> Iterator[list[str]]:
    values = torch.randn(COUNT) * 150
    for source in WIDE + NARROW:
        yield [source] + [
            f"{speedup(bridge, values, source, target):.2f}"
            if (source, target) in HOT_PAIRS
            else ""
            for target in WIDE + NARROW
        ]


def run(build_dir: Path) -> None:
    torch.set_num_threads(1)
    bridge = Bridge(build_dir)
    print_table(
        "One core: times as fast as the fastest peer", ["from", *WIDE, *NARROW], rows(bridge)
    )
    print(f"\nfloat32 to int8, rounded and clamped: {rounded_int8_speedup(bridge):.1f} times.")
