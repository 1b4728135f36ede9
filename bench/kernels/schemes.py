"""The quantization schemes that are timed, and the same jobs written in PyTorch."""

import ctypes
import math
from dataclasses import dataclass

import torch

from bench.kernels.bridge import Bridge
from bench.kernels.pairs import torch_type

E2M1 = "float4_e2m1fn"
E4M3 = "float8_e4m3fn"
E8M0 = "float8_e8m0fnu"


@dataclass(frozen=True)
class Scheme:
    name: str
    dtype: str
    block: tuple[int, int]
    rule: str
    scale_dtype: str
    largest: float


SCHEMES = [
    Scheme("fp8-channel", E4M3, (1, -1), "absmax", "float32", 448),
    Scheme("fp8-block", E4M3, (128, 128), "absmax", "float32", 448),
    Scheme("int8-channel", "int8", (1, -1), "absmax", "float32", 127),
    Scheme("mxfp8", E4M3, (1, 32), "mx-floor", E8M0, 448),
    Scheme("mxfp4", E2M1, (1, 32), "mx-floor", E8M0, 6),
    Scheme("nvfp4", E2M1, (1, 16), "nvfp4", E4M3, 6),
]


def _as_blocks(scheme: Scheme, x: torch.Tensor) -> torch.Tensor:
    rows, columns = scheme.block[0], x.shape[1] if scheme.block[1] < 0 else scheme.block[1]
    return x.reshape(x.shape[0] // rows, rows, x.shape[1] // columns, columns)


def _pack_e2m1(x: torch.Tensor) -> torch.Tensor:
    size = x.abs()
    steps = torch.minimum((size * 2).round(), size.round() + 2).minimum((size / 2).round() + 4)
    codes = steps.to(torch.uint8) | torch.signbit(x).to(torch.uint8) << 3
    return codes[:, ::2] | codes[:, 1::2] << 4


def _unpack_e2m1(packed: torch.Tensor) -> torch.Tensor:
    codes = torch.stack([packed & 15, packed >> 4], dim=-1).flatten(1).to(torch.int16)
    # The code's fields, moved into a float16, give its value over 2^14.
    return ((codes & 7) << 9 | (codes & 8) << 12).view(torch.float16).float() * 2**14


def torch_quantize(scheme: Scheme, x: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """The values, the scales and the global scale."""
    blocks = _as_blocks(scheme, x.float())
    amax = blocks.abs().amax(dim=(1, 3), keepdim=True)
    largest = amax.new_full((), scheme.largest)  # Dividing by a Python number multiplies.
    global_scale = amax.new_ones(())
    if scheme.rule == "absmax":
        scale = amax / largest
    elif scheme.rule == "nvfp4":
        global_scale = amax.max() / (largest * 448)
        scale = (amax / (largest * global_scale)).clamp(2**-9, 448).to(torch.float8_e4m3fn)
    else:
        exponent = (amax.view(torch.int32) >> 23) - int(math.log2(scheme.largest))
        scale = exponent.clamp(min=0).to(torch.uint8)
    scaled = (blocks / _divisor(scheme, scale, global_scale)).reshape(x.shape)
    scaled = scaled.clamp(-scheme.largest, scheme.largest)
    if scheme.dtype == E2M1:
        return _pack_e2m1(scaled), scale, global_scale
    rounded = scaled.round() if scheme.dtype == "int8" else scaled
    return rounded.to(torch_type(scheme.dtype)), scale, global_scale


def _divisor(scheme: Scheme, scale: torch.Tensor, global_scale: torch.Tensor) -> torch.Tensor:
    if scheme.scale_dtype == E8M0:
        return (scale.to(torch.int32) << 23).view(torch.float32)
    return scale.float() * global_scale if scheme.rule == "nvfp4" else scale


def torch_dequantize(
    scheme: Scheme, q: torch.Tensor, scale: torch.Tensor, global_scale: torch.Tensor
) -> torch.Tensor:
    values = _unpack_e2m1(q) if scheme.dtype == E2M1 else q.float()
    product = _as_blocks(scheme, values) * _divisor(scheme, scale, global_scale)
    return product.reshape(values.shape).bfloat16()


class RoundTrip:
    """Our kernels, from a bfloat16 matrix to a scheme and back."""

    def __init__(self, bridge: Bridge, scheme: Scheme, x: torch.Tensor) -> None:
        self._bridge, self._scheme, self.x = bridge, scheme, x
        blocks = _as_blocks(scheme, x)
        self.q = bridge.empty(scheme.dtype, x.numel(), x.device)
        self.scale = bridge.empty(scheme.scale_dtype, blocks.shape[0] * blocks.shape[2], x.device)
        self.global_scale = torch.ones((), device=x.device) if scheme.rule == "nvfp4" else None
        self.back = torch.empty_like(x)
        self.bytes_moved = x.nbytes + self.q.nbytes + self.scale.nbytes
        self._forward = bridge.parse_cast("bfloat16", scheme.dtype)
        self._backward = bridge.parse_cast(scheme.dtype, "bfloat16")

    def _run(self, cast: object, input: torch.Tensor, output: torch.Tensor, given: bool) -> None:
        scheme = self._scheme
        shapes = (ctypes.c_int64 * 4)(*self.x.shape, *scheme.block)
        names = scheme.rule.encode(), scheme.scale_dtype.encode()
        buffers = input, output, self.scale, self.global_scale, self._bridge.counts(input)
        self._bridge.call("convert_scaled", cast, shapes, *names, given, input.is_cuda, *buffers)

    def quantize(self, global_scale_given: bool = False) -> None:
        self._run(self._forward, self.x, self.q, global_scale_given)

    def dequantize(self) -> None:
        self._run(self._backward, self.q, self.back, True)
