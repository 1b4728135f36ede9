"""The cast kernels on the GPU, against a device-to-device copy and their peers."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch

from bench.kernels.bridge import Bridge
from bench.kernels.pairs import HOT_PAIRS, NARROW, WIDE, torch_type, tuned_modes
from bench.measure import Job, copy_bandwidth, gpu_seconds, require_same
from bench.report import print_table
from narrowcast_triton import float_to_int

COUNT = 2**29
CHECKED = 2**16
PEER_PAIRS = [
    ("float32", "int8"),
    ("float32", "int32"),
    ("float32", "bfloat16"),
    ("float16", "float32"),
    ("bfloat16", "float8_e4m3fn"),
    ("float8_e4m3fn", "bfloat16"),
    ("int8", "float16"),
]


def torch_cast(x: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """The least that PyTorch needs to give our results on this data."""
    if dtype == torch.int8:
        x = x.clamp(-128, 127)
    elif dtype == torch.float8_e4m3fn:
        x = x.clamp(-448, 448)
    return x.to(dtype)


class CastBench:
    def __init__(self, bridge: Bridge) -> None:
        self.bridge = bridge
        # Wide enough that every block of threads has int8 and e4m3 overflows to count.
        self.values = torch.randn(COUNT, device="cuda") * 150
        self.ceiling = copy_bandwidth()

    def seconds(
        self, input: torch.Tensor, source: str, target: str, mode: str, count: int
    ) -> float:
        """Times a cast, and checks its last elements against the CPU's."""
        bridge = self.bridge
        convert = bridge.caster(source, target, mode)
        output = bridge.empty(target, count, "cuda")
        seconds = gpu_seconds(lambda: convert(input, output, count), 15 if count == COUNT else 3)
        wanted = bridge.empty(target, CHECKED, "cpu")
        convert(input[-bridge.byte_size(source, CHECKED) :].cpu(), wanted, CHECKED)
        require_same(output[-wanted.numel() :].cpu(), wanted, f"{source} to {target} {mode}")
        return seconds

    def share(self, source: str, target: str, seconds: float) -> str:
        moved = self.bridge.byte_size(source, COUNT) + self.bridge.byte_size(target, COUNT)
        return f"{moved / seconds / self.ceiling:.1%}"

    def hot_rows(self) -> Iterator[list[str]]:
        for source in WIDE + NARROW:
            input = self.bridge.encode(self.values, source)
            row = [source]
            for target in WIDE + NARROW:
                modes = tuned_modes(source, target) if (source, target) in HOT_PAIRS else []
                times = [self.seconds(input, source, target, mode, COUNT) for mode in modes]
                row.append(self.share(source, target, max(times)) if times else "")
            yield row

    def peer_row(self, source: str, target: str) -> list[str]:
        bridge, dtype = self.bridge, torch_type(target)
        x = bridge.encode(self.values, source).view(torch_type(source))
        wanted = torch_cast(x, dtype)

        def timed(job: Job) -> str:
            output.view(torch.uint8).fill_(0xA5)
            result = job()
            require_same(output if result is None else torch.as_tensor(result), wanted, str(job))
            return self.share(source, target, gpu_seconds(job))

        output = torch.empty_like(wanted)
        compiled = torch.compile(torch_cast, dynamic=False)
        from_float32 = source == "float32"
        return [
            f"{source} to {target}",
            timed(partial(bridge.caster(source, target), x, output, COUNT)),
            timed(partial(float_to_int, x, output, False)) if "int" in target else "",
            timed(partial(torch_cast, x, dtype)),
            timed(partial(compiled, x, dtype)),
            timed(
                partial(
                    bridge.call, "cub_convert", bridge.parse_cast(source, target), x, output, COUNT
                )
            ),
            timed(partial(bridge.call, "naive_float_to_int8", x, output, COUNT))
            if from_float32 and target == "int8"
            else "",
        ]

    def slowest_rows(self) -> list[list[str]]:
        count = COUNT // 8
        rates = []
        for source in self.bridge.bits:
            input = self.bridge.encode(self.values[:count], source)
            for target in self.bridge.bits:
                seconds = self.seconds(input, source, target, "half-odd", count)
                rates.append((count / seconds / 1e9, f"{source} to {target}"))
        rates.sort()
        picks = [*rates[:4], rates[len(rates) // 2], rates[-1]]
        labels = ["slowest", "", "", "", "median", "fastest"]
        return [
            [label, pair, f"{rate:.0f}"] for label, (rate, pair) in zip(labels, picks, strict=True)
        ]


def run(build_dir: Path) -> None:
    bench = CastBench(Bridge(build_dir))
    print(f"\n{torch.cuda.get_device_name()}: a copy moves {bench.ceiling / 1e9:.0f} GB/s.")
    print_table(
        "Hot pairs, slowest tuned mode, share of a copy", ["from", *WIDE, *NARROW], bench.hot_rows()
    )
    print_table(
        "Beside the peers, share of a copy",
        [
            "pair",
            "CUDA",
            "Triton",
            "PyTorch eager",
            "torch.compile",
            "CUB",
            "one element per thread",
        ],
        (bench.peer_row(*pair) for pair in PEER_PAIRS),
    )
    print_table(
        "The general kernel, all pairs", ["", "pair", "10^9 elements/s"], bench.slowest_rows()
    )
