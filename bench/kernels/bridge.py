"""Calls the kernel library on the memory of torch tensors."""

import ctypes
from collections.abc import Callable
from pathlib import Path

import torch

Caster = Callable[[torch.Tensor, torch.Tensor, int], None]


def _address(tensor: torch.Tensor) -> ctypes.c_void_p:
    return ctypes.c_void_p(tensor.data_ptr())


def _check(code: int) -> None:
    if code != 0:
        raise RuntimeError(f"a kernel call failed with code {code}")


class Bridge:
    def __init__(self, build_dir: Path) -> None:
        self._library = ctypes.CDLL(str(build_dir / "lib" / "libkernel_bridge.so"))
        self._library.describe_format.restype = ctypes.c_char_p
        self.bits: dict[str, int] = {}
        bits = ctypes.c_int()
        while name := self._library.describe_format(
            ctypes.c_size_t(len(self.bits)), ctypes.byref(bits)
        ):
            self.bits[name.decode()] = bits.value
        devices = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
        self._counts = {d: torch.zeros(2, dtype=torch.int64, device=d) for d in devices}

    def call(self, function: str, *arguments: object) -> None:
        """Passes tensors by address and integers as int64."""
        _check(
            getattr(self._library, function)(
                *(
                    _address(a)
                    if isinstance(a, torch.Tensor)
                    else ctypes.c_int64(a)
                    if isinstance(a, int)
                    else a
                    for a in arguments
                )
            )
        )

    def counts(self, beside: torch.Tensor) -> torch.Tensor:
        return self._counts[beside.device.type]

    def parse_cast(self, source: str, target: str, rounding: str = "") -> object:
        cast = ctypes.create_string_buffer(self._library.cast_size())
        self._library.parse_cast(source.encode(), target.encode(), rounding.encode(), cast)
        return cast

    def caster(self, source: str, target: str, rounding: str = "") -> Caster:
        """Converts, with counts, on the device that the tensors are on."""
        cast = self.parse_cast(source, target, rounding)

        def convert(input: torch.Tensor, output: torch.Tensor, count: int) -> None:
            function = "gpu_convert" if input.is_cuda else "cpu_convert"
            self.call(function, cast, input, output, count, self.counts(input))

        return convert

    def byte_size(self, dtype: str, count: int) -> int:
        return (self.bits[dtype] * count + 7) // 8

    def empty(self, dtype: str, count: int, device: str | torch.device) -> torch.Tensor:
        """Raw bytes for `count` elements, filled so that any left unwritten will show."""
        return torch.full((self.byte_size(dtype, count),), 0xA5, dtype=torch.uint8, device=device)

    def encode(self, values: torch.Tensor, dtype: str) -> torch.Tensor:
        """float32 `values` as the raw bytes of `dtype`."""
        output = self.empty(dtype, values.numel(), values.device)
        self.caster("float32", dtype)(values, output, values.numel())
        return output
