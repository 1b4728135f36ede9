"""Converts a DTensor, with the bits that its whole would get."""

import math
from collections.abc import Callable
from typing import Any

import torch

from narrowcast._dtypes import bits_of
from narrowcast._operations import Request, Result


def _first_index(request: Request) -> int | None:
    """Where this rank's shard starts, if it can be converted by itself."""
    x, scaling = request.x, request.scaling
    shards = [axis for axis, each in enumerate(x.placements) if not each.is_replicate()]
    if request.wants_counts or any(x.placements[axis].is_partial() for axis in shards):
        return None
    if not shards or (scaling is None and request.modes.seed is None):
        return 0
    if len(shards) > 1 or x.placements[shards[0]] != torch.distributed.tensor.Shard(0):
        return None
    if scaling is not None:
        shared = scaling.rule == "nvfp4" and scaling.global_scale is None
        per_block = scaling.scale is not None or scaling.value_range is not None
        if shared or per_block or scaling.block[0] != 1:
            return None
    mesh = x.device_mesh
    rows = -(-x.shape[0] // mesh.size(shards[0]))
    return int(mesh.get_local_rank(shards[0]) * rows * math.prod(x.shape[1:]))


def run(request: Request, run_plain: Callable[[Request], Result]) -> Result:
    """A plain tensor comes back as a DTensor that is placed as the input is. A Quantized or a
    Packed is of the whole, on every rank."""
    api: Any = torch.distributed.tensor
    x, modes = request.x, request.modes
    mesh, everywhere = x.device_mesh, [api.Replicate()] * x.device_mesh.ndim
    if isinstance(modes.seed, torch.Tensor):  # The check gives all ranks the first one's.
        seed = api.DTensor.from_local(modes.seed, mesh, everywhere, run_check=True).to_local()
        modes = modes._replace(seed=seed)
    is_plain = request.restores or (request.scaling is None and bits_of(request.dtype) >= 8)
    first = _first_index(request) if is_plain else None
    request.x = x.full_tensor() if first is None else x.to_local()
    request.modes = modes._replace(first_index=modes.first_index + (first or 0))
    result = run_plain(request)
    if not is_plain:
        return result
    if first is None:
        placed = [api.Replicate() if each.is_partial() else each for each in x.placements]
        whole = api.DTensor.from_local(result.values, mesh, everywhere)
        result.values = whole.redistribute(mesh, placed)
    else:
        stride = torch.empty(x.shape, device="meta").stride()
        result.values = api.DTensor.from_local(
            result.values, mesh, x.placements, shape=x.shape, stride=stride
        )
    return result
