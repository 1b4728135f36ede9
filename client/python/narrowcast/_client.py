"""The blocking client."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from narrowcast import _cuda
from narrowcast._channels import Call, Channels, Tls
from narrowcast._conversion import Conversion, as_tensor, shape_of
from narrowcast._dtypes import Array, name_of, numpy_type
from narrowcast._errors import InvalidArgumentError
from narrowcast._operands import Kind, is_cuda, storage_of
from narrowcast._results import Quantized
from narrowcast._scaling import Scaling, find_scheme, resolve_block, scale_shape
from narrowcast._transport import Transport

# Where the asyncio client collects the calls that it may have to give up.
started_calls: ContextVar[list[Call] | None] = ContextVar("started_calls", default=None)


class Client:
    """Converts NumPy arrays and torch tensors, and returns the same kind. Thread-safe.

    Args:
        server: "host:port" or "unix:PATH", or a list of replicas.
        tls: True, or the files to use.
        timeout: Seconds for each call, with its retries, unless the call gives its own.
        shared_memory: Moves arrays through shared memory, and CUDA tensors through CUDA IPC.
            The server must be on a Unix socket, and have been started with --region_dir.
        connections: To each server.
        piece_bytes: A tensor whose input and output together are larger is cut up.
        max_attempts: While the servers are unavailable. 10 outlast a restart of about 4 s.
    """

    def __init__(
        self,
        server: str | Sequence[str] = "127.0.0.1:50051",
        *,
        tls: Tls | bool = False,
        timeout: float | None = None,
        shared_memory: bool = False,
        connections: int = 4,
        piece_bytes: int = 16 << 20,
        max_attempts: int = 10,
    ) -> None:
        if connections < 1 or max_attempts < 1 or piece_bytes < 1024:
            raise InvalidArgumentError(
                "connections and max_attempts must be 1 or more, and piece_bytes 1024 or more"
            )
        servers = server.split(",") if isinstance(server, str) else server
        files = Tls() if tls is True else tls or None
        channels = Channels(servers, files, connections, max_attempts)
        threads = min(2 * connections * len(servers), 32)
        self._transport = Transport(channels, threads, piece_bytes, shared_memory)
        self._timeout = timeout

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._transport.close()

    def _call(self, timeout: float | None) -> Call:
        call = Call(self._timeout if timeout is None else timeout)
        if (calls := started_calls.get()) is not None:
            calls.append(call)
        return call

    def convert(
        self,
        x: Any,
        dtype: Any,
        *,
        rounding: str | None = None,
        overflow: str | None = None,
        out: Any = None,
        return_counts: bool = False,
        timeout: float | None = None,
    ) -> Any:
        """Casts `x` with one rounding. With `return_counts`, returns (result, Counts)."""
        conversion = Conversion(
            self._transport, self._call(timeout), as_tensor(x), name_of(dtype), rounding, overflow
        )
        result = conversion.run(out)
        return (result, conversion.counts()) if return_counts else result

    def quantize(
        self,
        x: Any,
        scheme: str | None = None,
        *,
        dtype: Any = None,
        rule: str | None = None,
        block_shape: Sequence[int] | None = None,
        scale: Any = None,
        zero_point: Any = None,
        global_scale: Any = None,
        value_range: Sequence[Any] | None = None,
        scale_dtype: Any = None,
        rounding: str | None = None,
        overflow: str | None = None,
        report_error: bool = False,
        timeout: float | None = None,
    ) -> Quantized:
        """Quantizes by a named scheme, or to `dtype` by a `rule` or with a given `scale`.

        The other arguments override the scheme's. `value_range` is (lowest, highest), as two
        numbers or with an entry for each block, for the rule to use in place of the input's own.
        """
        x = as_tensor(x)
        shape = shape_of(x)
        if scheme is not None:
            named = find_scheme(scheme)
            dtype, rule = named.dtype if dtype is None else dtype, rule or named.rule
            block_shape = named.block_shape(len(shape)) if block_shape is None else block_shape
        if dtype is None:
            raise InvalidArgumentError("give a scheme, or else a dtype with a rule or a scale")
        block = resolve_block(shape, () if block_shape is None else block_shape)
        scaling = Scaling(
            "quantize", block, rule, None if scale_dtype is None else name_of(scale_dtype)
        )
        scaling.give(shape, scale, zero_point, global_scale)
        if value_range is not None:
            scaling.give_range(shape, value_range)
        conversion = Conversion(
            self._transport,
            self._call(timeout),
            x,
            name_of(dtype),
            rounding,
            overflow,
            scaling,
            report_error,
        )
        values = conversion.run()

        def wrap(array: Array | None) -> Any:
            return None if array is None else Kind.of(x).wrap(array)

        return Quantized(
            values=values,
            scale=wrap(conversion.per_block("scale", scale_shape(shape, block))),
            block_shape=block,
            zero_point=wrap(conversion.per_block("zero_point", scale_shape(shape, block))),
            global_scale=wrap(conversion.global_scale()),
            source_dtype=name_of(x.dtype),
            counts=conversion.counts(),
            error=conversion.error() if report_error else None,
        )

    def dequantize(
        self,
        q: Quantized,
        dtype: Any = None,
        *,
        rounding: str | None = None,
        overflow: str | None = None,
        out: Any = None,
        return_counts: bool = False,
        timeout: float | None = None,
    ) -> Any:
        """(values - zero_point) * scale, in the type that was quantized unless `dtype` is given."""
        x = as_tensor(q.values)
        scaling = Scaling("dequantize", resolve_block(shape_of(x), q.block_shape))
        scaling.give(shape_of(x), q.scale, q.zero_point, q.global_scale)
        to = name_of(q.source_dtype if dtype is None else dtype)
        conversion = Conversion(
            self._transport, self._call(timeout), x, to, rounding, overflow, scaling
        )
        result = conversion.run(out)
        return (result, conversion.counts()) if return_counts else result

    def info(self, *, timeout: float | None = None) -> dict[str, Any]:
        """The server's version, devices, limits and formats, as GetServerInfoResponse has them."""
        return _plain(self._transport.info(self._call(timeout), fresh=True))

    def zeros(self, shape: int | Sequence[int], dtype: Any) -> Array:
        """A NumPy array in shared memory. As an input or as `out`, it is never copied."""
        element = numpy_type(name_of(dtype))
        size = int(np.prod(shape)) * element.itemsize
        return self._transport.allocate(size, self._call(None)).view(element).reshape(shape)

    @contextmanager
    def share(self, *tensors: Any) -> Iterator[None]:
        """Keeps CUDA tensors open in the server, which saves each call from opening them."""
        if not all(map(is_cuda, tensors)):
            raise InvalidArgumentError("share takes CUDA tensors; for host memory, use zeros")
        with ExitStack() as stack:
            for tensor in tensors:
                stack.enter_context(_cuda.shared(self._transport.regions, storage_of(tensor)))
            yield


def _plain(message: Any) -> dict[str, Any]:
    def value(item: Any) -> Any:
        if hasattr(item, "DESCRIPTOR"):
            return _plain(item)
        return item if isinstance(item, str | int) else [value(entry) for entry in item]

    return {field.name: value(getattr(message, field.name)) for field in message.DESCRIPTOR.fields}
