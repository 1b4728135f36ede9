"""Tensors and their scales in .safetensors files, as the CLI writes and reads them."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from narrowcast._dtypes import from_bytes, name_of
from narrowcast._engine import engine
from narrowcast._errors import InvalidArgumentError
from narrowcast._kinds import NUMPY, torch_kind
from narrowcast._local.memory import Memory
from narrowcast._operands import as_numpy, pack, shape_of
from narrowcast._results import Quantized
from narrowcast._scaling import Scaling
from narrowcast._wire import DATA_TYPES

if TYPE_CHECKING:
    from narrowcast import _native


def _path(path: str | os.PathLike[str]) -> bytes:
    """Absolute, since the engine takes "-" for a standard stream."""
    return os.fsencode(os.path.abspath(path))  # noqa: PTH100


def save(path: str | os.PathLike[str], tensors: Mapping[str, Any]) -> None:
    """Writes each Quantized or plain tensor by name. The file appears whole or not at all."""
    if not isinstance(tensors, Mapping) or not all(isinstance(name, str) for name in tensors):
        raise InvalidArgumentError('save takes a path and then a dict, such as {"weight": q}')
    memory = Memory(NUMPY)

    def entry(name: str, tensor: Any) -> Any:
        if not isinstance(tensor, Quantized):
            return name, memory.operand(as_numpy(tensor), NUMPY), 0, (), None, None, None
        values = pack(tensor.values).on_host()
        scaling = Scaling.of_quantized(tensor, shape_of(values))
        scale, zero_point, global_scale, _ = memory.host_scaling(scaling, shape_of(values))
        source = DATA_TYPES.number(name_of(tensor.source_dtype))
        operand = memory.operand(values, NUMPY)
        return name, operand, source, scaling.block, scale, zero_point, global_scale

    engine.write_file(_path(path), [entry(name, tensor) for name, tensor in tensors.items()])


def load(path: str | os.PathLike[str], *, device: Any = None) -> dict[str, Any]:
    """Each tensor of a .safetensors file, as a Quantized if it was stored with scales.

    They are NumPy arrays, or torch tensors if a `device` such as "cpu" or "cuda" is given.
    """
    kind = NUMPY
    if device is not None:
        import torch

        kind = torch_kind(torch.empty(0, device=device).device)

    def read(stored: "_native.Stored") -> Any:
        if stored is None:
            return None
        dtype, shape, data = stored
        return kind.wrap(from_bytes(data, DATA_TYPES.names[dtype], shape))

    return {
        name: read(values)
        if scale is None
        else Quantized(
            read(values), read(scale), block, read(zero), read(top), DATA_TYPES.names[source]
        )
        for name, values, source, block, scale, zero, top in engine.read_file(_path(path))
    }
