"""The asyncio client."""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from narrowcast._channels import Call
from narrowcast._client import Client, started_calls
from narrowcast._cuda import callers_stream

P = ParamSpec("P")
T = TypeVar("T")

_MOST_CALLS = 64


def _twin(
    method: Callable[Concatenate[Client, P], T],
) -> Callable[Concatenate["AsyncClient", P], Awaitable[T]]:
    @wraps(method)
    async def run(self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        calls: list[Call] = []
        stream = callers_stream()

        def work() -> T:
            started_calls.set(calls)
            with stream:
                return method(self.blocking, *args, **kwargs)

        try:
            return await asyncio.wrap_future(self._threads.submit(contextvars.Context().run, work))
        except asyncio.CancelledError:
            for call in calls:
                call.abandoned.set()
            raise

    return run


class AsyncClient:
    """Client's twin: it takes the same arguments, and its calls are awaited.

    Copying and packing a tensor would stall the event loop, so each call runs on a thread, up to 64
    at once. A call that is cancelled sends no more pieces.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.blocking = Client(*args, **kwargs)
        """The client underneath, on the same connections. It has `share`."""
        self._threads = ThreadPoolExecutor(_MOST_CALLS, "narrowcast-async")

    async def __aenter__(self) -> "AsyncClient":
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def close(self) -> None:
        await asyncio.to_thread(self.blocking.close)
        self._threads.shutdown(wait=False, cancel_futures=True)

    convert = _twin(Client.convert)
    quantize = _twin(Client.quantize)
    dequantize = _twin(Client.dequantize)
    info = _twin(Client.info)
    zeros = _twin(Client.zeros)
