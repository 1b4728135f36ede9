"""Converts and quantizes tensors exactly: in this process, or through a server.

See docs/python.md.
"""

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
from narrowcast._in_process import convert, dequantize, quantize
from narrowcast._models.calls import compress, evaluate
from narrowcast._operands import pack
from narrowcast._packed import Packed
from narrowcast._reference import Identification, identify, vectors
from narrowcast._remote.async_client import AsyncClient
from narrowcast._remote.channels import Tls
from narrowcast._remote.client import Client
from narrowcast._results import Counts, ErrorReport, Quantized
from narrowcast._scaling import SCHEMES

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
    "dequantize",
    "dequantize_checkpoint",
    "evaluate",
    "identify",
    "load",
    "pack",
    "quantize",
    "quantize_checkpoint",
    "save",
    "vectors",
]
