"""The asyncio client."""

import asyncio
import contextvars
import os
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from narrowcast._remote.client import Client, given_call
from narrowcast._remote.cuda import callers_stream
from narrowcast._remote.metadata import Metadata

P = ParamSpec("P")
T = TypeVar("T")

_MOST_CALLS = 64


def _twin(
    method: Callable[Concatenate[Client, P], T],
) -> Callable[Concatenate["AsyncClient", P], Awaitable[T]]:
    @wraps(method)
    async def run(self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        timeout: Any = kwargs.get("timeout")
        call = self.blocking._new_call(timeout, cancellable=True)
        stream = callers_stream()

        def work() -> T:
            given_call.set(call)
            with stream:
                return method(self.blocking, *args, **kwargs)

        try:
            return await asyncio.wrap_future(self._threads.submit(contextvars.Context().run, work))
        except asyncio.CancelledError:
            call.abandon()
            raise

    return run


class AsyncClient:
    """Client's twin: it takes the same arguments, and its calls are awaited.

    Copying and packing a tensor would stall the event loop, so each call runs on a thread, up to 64
    at once. A call that is cancelled cancels its RPCs.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.blocking = Client(*args, **kwargs)
        """The client underneath, on the same connections. It has `share`."""
        self._pools: dict[int, ThreadPoolExecutor] = {}

    @property
    def _threads(self) -> ThreadPoolExecutor:
        """A forked child has none of its parent's threads."""
        if os.getpid() not in self._pools:
            self._pools[os.getpid()] = ThreadPoolExecutor(_MOST_CALLS, "narrowcast-async")
        return self._pools[os.getpid()]

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_pools": {}}

    async def __aenter__(self) -> "AsyncClient":
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def close(self) -> None:
        await asyncio.to_thread(self.blocking.close)
        self._threads.shutdown(wait=False, cancel_futures=True)

    def with_metadata(
        self, metadata: Metadata = (), *, request_id: str | None = None
    ) -> "AsyncClient":
        """As Client's. The two clients share their threads too."""
        other = object.__new__(type(self))
        blocking = self.blocking.with_metadata(metadata, request_id=request_id)
        vars(other).update(vars(self), blocking=blocking)
        return other

    convert = _twin(Client.convert)
    quantize = _twin(Client.quantize)
    dequantize = _twin(Client.dequantize)
    info = _twin(Client.info)
    zeros = _twin(Client.zeros)
