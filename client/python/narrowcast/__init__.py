"""A client of the Narrowcast service, for NumPy arrays and torch tensors. See docs/python.md."""

from narrowcast._async_client import AsyncClient
from narrowcast._channels import Tls
from narrowcast._client import Client
from narrowcast._errors import (
    DeadlineExceededError,
    Error,
    InvalidArgumentError,
    OutOfRangeError,
    ResourceExhaustedError,
    UnavailableError,
)
from narrowcast._packed import Packed, pack
from narrowcast._results import Counts, QuantizationError, Quantized
from narrowcast._scaling import SCHEMES

__all__ = [
    "SCHEMES",
    "AsyncClient",
    "Client",
    "Counts",
    "DeadlineExceededError",
    "Error",
    "InvalidArgumentError",
    "OutOfRangeError",
    "Packed",
    "QuantizationError",
    "Quantized",
    "ResourceExhaustedError",
    "Tls",
    "UnavailableError",
    "pack",
]
