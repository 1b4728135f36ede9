"""The blocking client."""

import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from narrowcast._dtypes import Array, name_of, numpy_type
from narrowcast._errors import InvalidArgumentError
from narrowcast._kinds import Kind, numpy_or_torch
from narrowcast._operands import is_cuda, is_torch, storage_of
from narrowcast._operations import Operations, Request, Result
from narrowcast._remote import cuda
from narrowcast._remote.call import Call
from narrowcast._remote.channels import Channels, Tls
from narrowcast._remote.conversion import Conversion
from narrowcast._remote.metadata import REQUEST_ID, Metadata, merged
from narrowcast._remote.transport import Transport
from narrowcast._torch.tracing import needs_operators

# The asyncio client's call, which it makes beforehand so that it can give it up.
given_call: ContextVar[Call | None] = ContextVar("given_call", default=None)

# A parent's connections and shared memory, which its forked child must neither use nor close.
_inherited: list[Transport] = []


class Client(Operations):
    """Has a server convert NumPy arrays and torch tensors, and returns the same kind.

    It is thread-safe. A copy in another process, by pickle or by fork, has connections of its own.

    Args:
        server: "host:port" or "unix:PATH", or a list of replicas.
        tls: True, or the files to use.
        timeout: Seconds for each call, with its retries, unless the call gives its own.
        shared_memory: Moves arrays through shared memory, and CUDA tensors through CUDA IPC.
            The server must be on a Unix socket, and have been started with --region_dir.
        connections: To each server.
        piece_bytes: A tensor whose input and output together are larger is cut up. By default it
            is 4 MiB, or 16 MiB with shared memory.
        max_attempts: While the servers are unavailable. 10 outlast a restart of about 4 s.
        metadata: gRPC metadata for every call, as a dict or as pairs. See also `with_metadata`.
        interceptors: grpc's client interceptors, outermost first. Each sees every attempt of every
            piece, with its messages as bytes.
    """

    def __init__(
        self,
        server: str | Sequence[str] = "127.0.0.1:50051",
        *,
        tls: Tls | bool = False,
        timeout: float | None = None,
        shared_memory: bool = False,
        connections: int = 4,
        piece_bytes: int | None = None,
        max_attempts: int = 10,
        metadata: Metadata = (),
        interceptors: Sequence[Any] = (),
    ) -> None:
        if piece_bytes is None:
            # Each copy of a larger message would have its pages faulted in anew, under the GIL.
            piece_bytes = (16 if shared_memory else 4) << 20
        if connections < 1 or max_attempts < 1 or piece_bytes < 1024:
            raise InvalidArgumentError(
                "connections and max_attempts must be 1 or more, and piece_bytes 1024 or more"
            )
        servers = server.split(",") if isinstance(server, str) else server
        files = Tls() if tls is True else tls or None
        self._channel_settings = (
            list(servers),
            files,
            connections,
            max_attempts,
            tuple(interceptors),
        )
        self._piece_bytes, self._shared_memory = piece_bytes, shared_memory
        self._timeout, self._metadata = timeout, merged((), metadata)
        self._open()

    def _open(self) -> None:
        servers, _, connections, _, _ = self._channel_settings
        channels = Channels(*self._channel_settings)
        threads = min(2 * connections * len(servers), 32)
        self._opened = (
            os.getpid(),
            Transport(channels, threads, self._piece_bytes, self._shared_memory),
        )

    @property
    def _transport(self) -> Transport:
        process, transport = self._opened
        if process != os.getpid():
            _inherited.append(transport)
            self._open()
        return self._opened[1]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_opened"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._open()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._transport.close()

    def with_metadata(self, metadata: Metadata = (), *, request_id: str | None = None) -> "Client":
        """A client on the same connections, whose calls also have this metadata and request id.

        An entry replaces this client's of the same name. It is cheap enough to make for each call.
        Closing either client closes both.
        """
        entries = merged(self._metadata, metadata)
        if request_id is not None:
            entries = merged(entries, {REQUEST_ID: request_id})
        other = object.__new__(type(self))
        vars(other).update(vars(self), _metadata=entries, _opened=(os.getpid(), self._transport))
        return other

    def _call(self, timeout: float | None) -> Call:
        return given_call.get() or self._new_call(timeout)

    def _new_call(self, timeout: float | None, cancellable: bool = False) -> Call:
        return Call(self._timeout if timeout is None else timeout, cancellable, self._metadata)

    def _kind_of(self, x: Any, differentiable: bool) -> Kind:
        if is_torch(storage_of(x)) and needs_operators(storage_of(x)):
            raise InvalidArgumentError(
                "a call to a server cannot be traced or compiled, and takes no distributed tensor; "
                "use narrowcast's own functions, or pass a plain tensor outside the tracer"
            )
        if differentiable:
            warnings.warn(
                "a server's result has no gradient; detach the input, or convert in this process",
                stacklevel=3,
            )
        return numpy_or_torch(x)

    def _run(self, request: Request, out: Any, timeout: float | None) -> Result:
        return Conversion(self._transport, self._call(timeout), request).run(out)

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
                stack.enter_context(
                    cuda.shared(self._transport.regions, storage_of(tensor), self._call(None))
                )
            yield


def _plain(message: Any) -> dict[str, Any]:
    def value(item: Any) -> Any:
        if hasattr(item, "DESCRIPTOR"):
            return _plain(item)
        return item if isinstance(item, str | int) else [value(entry) for entry in item]

    return {field.name: value(getattr(message, field.name)) for field in message.DESCRIPTOR.fields}
