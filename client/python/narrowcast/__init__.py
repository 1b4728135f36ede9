"""Converts and quantizes tensors exactly: in this process, or through a server.

See docs/python.md.
"""

import importlib
from typing import TYPE_CHECKING, Any

from narrowcast._checkpoints import dequantize_checkpoint, quantize_checkpoint
from narrowcast._errors import (
    DeadlineExceededError,
    Error,
    InvalidArgumentError,
    OutOfRangeError,
    ResourceExhaustedError,
    UnavailableError,
)
from narrowcast._files import load, save
from narrowcast._local.calls import convert, dequantize, fake_quantize, quantize
from narrowcast._local.many import convert_many, dequantize_many, quantize_many
from narrowcast._models.calls import compress, evaluate
from narrowcast._operands import pack
from narrowcast._packed import Packed
from narrowcast._reference import Identification, identify, vectors
from narrowcast._results import Counts, ErrorReport, Quantized
from narrowcast._scaling import SCHEMES
from narrowcast._weights import quantize_weights

if TYPE_CHECKING:
    from narrowcast._remote.async_client import AsyncClient
    from narrowcast._remote.channels import Tls
    from narrowcast._remote.client import Client

__version__ = "0.2.0"

__all__ = [
    "SCHEMES",
    "AsyncClient",
    "Client",
    "Counts",
    "DeadlineExceededError",
    "Error",
    "ErrorReport",
    "Identification",
    "InvalidArgumentError",
    "OutOfRangeError",
    "Packed",
    "Quantized",
    "ResourceExhaustedError",
    "Tls",
    "UnavailableError",
    "__version__",
    "compress",
    "convert",
    "convert_many",
    "dequantize",
    "dequantize_checkpoint",
    "dequantize_many",
    "evaluate",
    "fake_quantize",
    "identify",
    "load",
    "pack",
    "quantize",
    "quantize_checkpoint",
    "quantize_many",
    "quantize_weights",
    "save",
    "vectors",
]

# Importing gRPC takes nearly as long as all the rest.
_REMOTE = {"AsyncClient": "async_client", "Client": "client", "Tls": "channels"}


def __getattr__(name: str) -> Any:
    if name not in _REMOTE:
        raise AttributeError(f"module 'narrowcast' has no attribute {name!r}")
    return getattr(importlib.import_module(f"narrowcast._remote.{_REMOTE[name]}"), name)


def __dir__() -> list[str]:
    return __all__
