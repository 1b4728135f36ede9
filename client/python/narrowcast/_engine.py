"""Loads the native module when it is first needed. The pure client has none."""

import importlib
from typing import TYPE_CHECKING, Any

from narrowcast._errors import Error


def _load() -> Any:
    try:
        return importlib.import_module("narrowcast._native")
    except ImportError as failure:
        raise Error(
            f"this call needs Narrowcast's native module, which did not load ({failure}). On Linux "
            "x86-64, install the wheel, or install from source without NARROWCAST_PURE. Elsewhere, "
            "call a server with narrowcast.Client",
            "UNIMPLEMENTED",
        ) from None


class _Lazy:
    def __getattr__(self, name: str) -> Any:
        function = getattr(_load(), name)
        setattr(self, name, function)
        return function


if TYPE_CHECKING:
    from narrowcast import _native as engine
else:
    engine = _Lazy()

__all__ = ["engine"]
