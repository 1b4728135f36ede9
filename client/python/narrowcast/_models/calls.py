"""`narrowcast.compress` and `narrowcast.evaluate`. Importing this imports neither torch nor
transformers."""

import operator
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from narrowcast import _checkpoints as checkpoints
from narrowcast._errors import Error, InvalidArgumentError

INSTALL = "in a clone of Narrowcast, run pip install '.[calibrate]'"
DEVICES = ("auto", "gpu", "cpu")
ACTIVATIONS, KV_CACHE = "nvfp4", "fp8"
COMPRESS_SAMPLES, EVALUATE_SAMPLES, LENGTH = 128, 32, 1024


@dataclass(frozen=True)
class Sampling:
    """Which tokens to run a model on."""

    data: Path | None
    field: str | None
    samples: int
    length: int
    seed: int = 0


@dataclass(frozen=True)
class Goals:
    """What `compress` is to give besides the weights in their scheme."""

    activations: str | None = None
    kv_cache: str | None = None
    max_size: int | None = None

    def __post_init__(self) -> None:
        for name, only in (("activations", ACTIVATIONS), ("kv_cache", KV_CACHE)):
            if (value := getattr(self, name)) not in (None, only):
                raise InvalidArgumentError(f"{name} must be {only!r} or None, not {value!r}")


def _whole_number(name: str, value: Any, least: int) -> int:
    if not hasattr(value, "__index__") or not least <= operator.index(value) < 2**64:
        raise InvalidArgumentError(
            f"{name} must be a whole number of 64 bits that is {least} or more, not {value!r}"
        )
    return operator.index(value)


def _sampling(
    data: checkpoints.Path | None, field: str | None, samples: int, length: int, seed: int = 0
) -> Sampling:
    if field is not None and data is None:
        raise InvalidArgumentError("field needs data")
    return Sampling(
        None if data is None else Path(data),
        field,
        _whole_number("samples", samples, 1),
        _whole_number("length", length, 2),
        _whole_number("seed", seed, -(2**63)),
    )


@contextmanager
def needing_the_extra() -> Iterator[None]:
    """Around the import of a module that runs models."""
    try:
        yield
    except ImportError as missing:
        raise Error(f"{missing}; {INSTALL}", "UNIMPLEMENTED") from None


def compress(
    model: checkpoints.Path,
    output: checkpoints.Path,
    scheme: checkpoints.Schemes,
    *,
    data: checkpoints.Path | None = None,
    field: str | None = None,
    samples: int = COMPRESS_SAMPLES,
    length: int = LENGTH,
    seed: int = 0,
    activations: str | None = None,
    kv_cache: str | None = None,
    max_size: int | None = None,
    dtype: Any = None,
    ignore: checkpoints.Strings = (),
    include: checkpoints.Strings = (),
    weights_only: bool = False,
    loaders: checkpoints.Strings | None = None,
    untested: bool = False,
    device: str = "auto",
) -> dict[str, Any]:
    """Writes the quantized copy of a language model that stays closest to it.

    `model` is a folder or a hub name, `data` is a file of text or chats, and `max_size` is in
    bytes. The other arguments are those of `narrowcast compress` and `quantize_checkpoint`. It
    returns that function's summary, with `evaluate`'s figures for held-out samples under
    "evaluation". After an interruption, the same call goes on where it stopped.
    """
    sampling = _sampling(data, field, samples, length, seed)
    layers = checkpoints.layer_options(
        scheme, ignore, include, weights_only, loaders, untested, dtype
    )
    size = None if max_size is None else _whole_number("max_size", max_size, 1)
    goals = Goals(activations, kv_cache, size)
    with needing_the_extra():
        from narrowcast._models.compress.run import compress_model
    return compress_model(Path(model), Path(output), layers, goals, sampling, device)


def evaluate(
    original: checkpoints.Path,
    other: checkpoints.Path,
    *,
    data: checkpoints.Path | None = None,
    field: str | None = None,
    samples: int = EVALUATE_SAMPLES,
    length: int = LENGTH,
    device: str = "auto",
) -> dict[str, Any]:
    """Compares two models' predictions or embeddings, and returns what `--json` would print.

    Each is a folder or a hub name. With no `data`, the original samples the text itself.
    """
    sampling = _sampling(data, field, samples, length)
    with needing_the_extra():
        from narrowcast._models.evaluate.run import evaluate_models
    return evaluate_models(Path(original), Path(other), sampling, device)
