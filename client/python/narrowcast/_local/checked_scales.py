"""Remembers which scales on a GPU are known to be valid, since checking them waits for it.

A tensor is known until torch reports a write to it. Other libraries report none.
"""

import weakref
from typing import Any

from narrowcast._operands import storage_of
from narrowcast._results import TENSORS

_ROLES = TENSORS[1:]

# By a tensor's id: what drops the entry when the tensor goes, what it is valid as, and whether that
# holds for a quantize too, which allows less.
_known: dict[int, tuple[Any, tuple[Any, ...], bool]] = {}


def _use(tensor: Any, role: str, narrow: str) -> tuple[Any, ...]:
    has_version = hasattr(tensor, "is_inference") and not tensor.is_inference()
    return tensor._version if has_version else 0, tensor.dtype, role, narrow


def remember(scales: Any, narrow: str, to_quantize: bool = False) -> None:
    """`scales` has the three roles as attributes, and `narrow` is the quantized type."""
    for role in _ROLES:
        if (tensor := storage_of(getattr(scales, role))) is not None:
            key = id(tensor)
            forget = weakref.ref(tensor, lambda _, key=key, pop=_known.pop: pop(key, None))  # type: ignore[misc]
            _known[key] = forget, _use(tensor, role, narrow), to_quantize


def are_known(scales: Any, narrow: str, to_quantize: bool = False) -> bool:
    for role in _ROLES:
        if (tensor := storage_of(getattr(scales, role))) is None:
            continue
        # A view shares its base's count of writes.
        entry = _known.get(id(tensor)) or _known.get(id(getattr(tensor, "_base", None)))
        if entry is None or entry[1] != _use(tensor, role, narrow) or entry[2] < to_quantize:
            return False
    return True
