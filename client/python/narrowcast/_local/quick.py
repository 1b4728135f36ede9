"""The short way for a plain cast of a plain CUDA tensor, where Python's time is the call's."""

import sys
from typing import Any

from narrowcast._dtypes import bits_of, is_paired, name_of
from narrowcast._engine import engine
from narrowcast._kinds import torch_kind
from narrowcast._modes import Modes
from narrowcast._operands import torch_type
from narrowcast._torch.tracing import is_watched
from narrowcast._wire import DATA_TYPES

_MODES = Modes().numbers

# By a tensor's dispatch keys, its type and the type that is asked for: torch's type for the result
# and the engine's numbers for both, or nothing if that must go the usual way.
_plans: dict[tuple[int, Any, Any], tuple[Any, int, int] | None] = {}


def _plan(x: Any, dtype: Any) -> tuple[Any, int, int] | None:
    """All that it asks of the tensor is settled by its dispatch keys."""
    torch = sys.modules["torch"]
    source, target = name_of(x.dtype), name_of(dtype)
    plain = x.is_cuda and x.layout is torch.strided and not (x.is_nested or x.is_neg())
    if not plain or is_paired(dtype) or min(bits_of(source), bits_of(target)) < 8:
        return None
    return torch_type(target), DATA_TYPES.number(source), DATA_TYPES.number(target)


def cast(x: Any, dtype: Any) -> Any:
    """None unless the short way suits."""
    torch = sys.modules.get("torch")
    if torch is None or type(x) is not torch.Tensor or is_watched(torch):
        return None
    if not x.is_cuda or x.requires_grad or not isinstance(dtype, (torch.dtype, str)):
        return None
    key = torch._C._dispatch_keys(x).raw_repr(), x.dtype, dtype
    if key not in _plans:
        _plans[key] = _plan(x, dtype)
    if (plan := _plans[key]) is None or not x.is_contiguous():
        return None
    address, size = x.data_ptr(), x.itemsize
    if address <= x.storage_offset() * size or address % size != 0:
        return None
    y, shape, kind = torch.empty_like(x, dtype=plan[0]), x.shape, torch_kind(x.device)
    assert kind.gpu is not None
    request = (plan[1], shape, address), (plan[2], shape, y.data_ptr()), _MODES, None, 0, None
    engine.convert_on_gpu(request, None, kind.gpu, kind.stream(), False, False, False, None)
    return y
