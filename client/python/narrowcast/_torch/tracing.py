"""Tells when a call must go through torch's operators, and cannot just read a tensor's memory."""

import sys
from functools import cache
from typing import Any


@cache
def _usual_keys() -> tuple[int, int]:
    """What the dispatcher adds to every call: in inference mode, and otherwise."""
    c = sys.modules["torch"]._C
    least = c.DispatchKeySet(c.DispatchKey.BackendSelect)
    return least.raw_repr(), (least | c.DispatchKeySet(c.DispatchKey.ADInplaceOrView)).raw_repr()


def is_watched(torch: Any) -> bool:
    """Whether anything traces or transforms this thread's operations. All but the compiler, known
    or not, work by adding a key to the dispatcher's."""
    if torch.compiler.is_compiling():
        return True
    return torch._C._dispatch_tls_local_include_set().raw_repr() not in _usual_keys()


def needs_gradient(x: Any) -> bool:
    return getattr(x, "requires_grad", False) and sys.modules["torch"].is_grad_enabled()


def is_distributed(x: Any) -> bool:
    return hasattr(x, "device_mesh")


def needs_operators(tensor: Any) -> bool:
    """For a torch tensor, leaving its gradient aside."""
    torch = sys.modules["torch"]
    return is_watched(torch) or (
        type(tensor) is not torch.Tensor
        and (is_distributed(tensor) or hasattr(tensor, "fake_mode"))
    )
