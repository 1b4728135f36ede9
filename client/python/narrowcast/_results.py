"""What calls return besides tensors."""

import math
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from narrowcast._dtypes import byte_size, name_of
from narrowcast._errors import InvalidArgumentError
from narrowcast._operands import as_numpy, checked_torch, is_torch, pack, storage_of, torch_type
from narrowcast._packed import Packed
from narrowcast._wire import DATA_TYPES

TENSORS = ("values", "scale", "zero_point", "global_scale")
_STATE_VERSION = 1


@dataclass(frozen=True)
class Counts:
    overflow: int = 0
    """Elements that lay outside the target's range once they were rounded."""
    nan: int = 0
    seed: int | None = field(default=None, compare=False, repr=False)
    """What a stochastic `convert` or `dequantize` used."""


def fetch_counts(counts: Any) -> Counts:
    """From Counts, or from the engine's bytes for them on any device. None stands for zeros."""
    if counts is None:
        return Counts()
    return counts if isinstance(counts, Counts) else Counts(*_fetch(counts))


def fetch_seed(seed: Any) -> int | None:
    return seed if seed is None or isinstance(seed, int) else _fetch(seed)[0]


def _fetch(tensor: Any) -> list[int]:
    from narrowcast._kinds import kind_of

    kind_of(tensor).synchronize()
    numbers: list[int] = as_numpy(tensor).view("uint64").tolist()
    return numbers


class _Fetched:
    """A field that may lie on a GPU, and is fetched only when it is read, since that waits."""

    def __init__(self, fetch: Callable[[Any], Any]) -> None:
        self._fetch = fetch

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return None if instance is None else self._fetch(instance.__dict__.get(self._name))

    def __set__(self, instance: object, value: Any) -> None:
        instance.__dict__[self._name] = value  # torch 2.7 cannot trace vars().


@dataclass(frozen=True)
class ErrorReport:
    """How the dequantized values differ from the input."""

    max_abs_error: float
    snr_db: float


@dataclass(frozen=True, eq=False)
class Quantized:
    """A tensor with its scales, all of the input's kind. You may also build one yourself."""

    values: Any
    scale: Any
    block_shape: tuple[int, ...] = ()
    zero_point: Any = None
    global_scale: Any = None
    source_dtype: str = "float32"
    """What `dequantize` gives unless it is told otherwise."""
    counts: _Fetched = _Fetched(fetch_counts)
    """Counts. After an in-process call on a GPU, reading this waits for that GPU."""
    error: ErrorReport | None = None
    seed: _Fetched = _Fetched(fetch_seed)
    """What stochastic rounding used. If torch drew it on a GPU, reading it waits too."""
    origin: Any = field(default=None, repr=False)
    """The input, if it needs a gradient. `dequantize` passes its own straight on to this."""

    @property
    def nbytes(self) -> int:
        """The size of the values and scales once they are packed."""

        def size(tensor: Any) -> int:
            if not hasattr(tensor, "dtype"):  # Python's own numbers are stored in 32 bits.
                return 4 * as_numpy(tensor).size
            tensor = checked_torch(tensor) if is_torch(tensor) else tensor
            return byte_size(name_of(tensor.dtype), math.prod(tensor.shape))

        return sum(map(size, self._tensors().values()))

    def to(self, device: Any) -> "Quantized":
        """The same in torch tensors on a device, such as "cpu" or "cuda"."""
        from narrowcast._kinds import on_torch_device

        moved = {name: on_torch_device(t, device) for name, t in self._tensors().items()}
        origin = None if self.origin is None else self.origin.to(device)
        return Quantized(**{**vars(self), **moved, "origin": origin})

    def state_dict(self, prefix: str = "") -> dict[str, Any]:
        """Plain tensors by name, as a module's buffers or a safetensors file can hold them."""
        from narrowcast._kinds import kind_of

        kind = kind_of(self.values)
        state, form = {}, [_STATE_VERSION, DATA_TYPES.number(name_of(self.source_dtype))]
        form += [len(self.block_shape), *self.block_shape]
        for name, tensor in self._tensors().items():
            if not hasattr(tensor, "dtype"):
                tensor = kind.wrap(as_numpy(tensor))
            tensor = checked_torch(tensor) if is_torch(tensor) else tensor
            if isinstance(tensor, Packed) or byte_size(name_of(tensor.dtype), 8) < 8:
                tensor = pack(tensor)
                form += [TENSORS.index(name), DATA_TYPES.number(tensor.dtype)]
                form += [len(tensor.shape), *tensor.shape]
            state[prefix + name] = _by_itself(storage_of(tensor))
        return state | {f"{prefix}form": kind.wrap(as_numpy(form))}

    @staticmethod
    def from_state_dict(state: Mapping[str, Any], prefix: str = "") -> "Quantized":
        """What `state_dict` gave those entries. Any others are passed over."""
        for name in ("form", "values", "scale"):
            if prefix + name not in state:
                raise InvalidArgumentError(f"the state has no {prefix + name!r}")
        tensors = {name: state.get(prefix + name) for name in TENSORS}
        form = iter(as_numpy(state[f"{prefix}form"]).tolist())

        def shape() -> tuple[int, ...]:
            return tuple([next(form) for _ in range(next(form))])

        try:
            version, source, block = next(form), DATA_TYPES.names[next(form)], shape()
            for name in map(TENSORS.__getitem__, form):
                tensors[name] = Packed(tensors[name], DATA_TYPES.names[next(form)], shape())
        except (LookupError, StopIteration, TypeError):
            version = None
        if version != _STATE_VERSION:
            raise InvalidArgumentError(f"{prefix}form is damaged, or is from a later release")
        return Quantized(**tensors, block_shape=block, source_dtype=source)

    def _tensors(self) -> dict[str, Any]:
        return {name: t for name in TENSORS if (t := getattr(self, name)) is not None}

    def __getstate__(self) -> dict[str, Any]:
        state = {**vars(self), "counts": self.counts, "seed": self.seed, "origin": None}
        for name, tensor in self._tensors().items():
            state[name] = _by_itself(tensor)
            # torch can pickle its narrow floats, but cannot read them back.
            if is_torch(tensor) and tensor.is_floating_point() and tensor.itemsize == 1:
                state[name] = state[name].view(torch_type("uint8"))
                state.setdefault("as_bytes", {})[name] = str(tensor.dtype).removeprefix("torch.")
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        for name, dtype in vars(self).pop("as_bytes", {}).items():
            vars(self)[name] = state[name].view(torch_type(dtype))


def _by_itself(tensor: Any) -> Any:
    """torch would store all the memory that a view lies in, such as a whole group's."""
    if isinstance(tensor, Packed):
        return replace(tensor, data=_by_itself(tensor.data))
    is_part = is_torch(tensor) and tensor.untyped_storage().nbytes() > tensor.nbytes
    return tensor.clone() if is_part else tensor


# Results that 0.1.0 pickled name the class so.
QuantizationError = ErrorReport


def allow_in_torch_load() -> None:
    """torch.load refuses a class that it has not been told is harmless."""
    if serialization := sys.modules.get("torch.serialization"):
        stored_as = ErrorReport, f"{__name__}.QuantizationError"
        serialization.add_safe_globals([Counts, ErrorReport, Packed, Quantized, stored_as])


allow_in_torch_load()
