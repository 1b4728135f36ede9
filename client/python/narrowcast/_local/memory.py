"""Describes tensors to the engine, and allocates its results."""

from typing import TYPE_CHECKING, Any

from narrowcast._dtypes import byte_size, name_of
from narrowcast._errors import InvalidArgumentError
from narrowcast._kinds import NUMPY, Kind
from narrowcast._operands import Shape, storage_of
from narrowcast._scaling import Scaling
from narrowcast._wire import DATA_TYPES

if TYPE_CHECKING:
    from narrowcast import _native

# As engine::Purpose numbers them.
SCALE, ZERO_POINT, GLOBAL_SCALE, COUNTS, ERROR_SUMS, IMPORTANCE_FAULT = range(6)


class Memory:
    """Keeps alive whatever the engine has been given the address of, until the call is over."""

    __slots__ = ("_held", "_kind", "allocated")

    def __init__(self, kind: Kind) -> None:
        self._kind = kind
        self._held: list[Any] = []
        self.allocated: dict[int, Any] = {}

    def operand(self, x: Any, kind: Kind) -> "tuple[int, Shape, int]":
        dense = kind.dense(storage_of(x))
        self._held.append(dense)
        dtype, address = name_of(x.dtype), kind.address(dense)
        # A misaligned access is a fault that a GPU does not recover from.
        if kind.gpu is not None and address % byte_size(dtype, 1) != 0:
            raise InvalidArgumentError(f"the tensor's address is not aligned for {dtype}")
        return DATA_TYPES.number(dtype), tuple(x.shape), address

    def host_scaling(self, scaling: Scaling, shape: Shape) -> "list[_native.Operand]":
        """The given scale, zero point, global scale and range, in host memory."""
        arrays = map(scaling.on_host(shape).get, ("scale", "zero_point", "global_scale", "range"))
        return [None if array is None else self.operand(array, NUMPY) for array in arrays]

    def allocate(self, purpose: int, dtype: int, shape: Shape) -> int:
        tensor = self.allocated[purpose] = self._kind.empty(shape, DATA_TYPES.names[dtype])
        self._held.append(tensor)
        return self._kind.address(storage_of(tensor))
