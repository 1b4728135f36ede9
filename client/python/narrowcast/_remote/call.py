"""What the pieces and attempts of one call to a server share."""

import contextvars
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from narrowcast._errors import DeadlineExceededError, Error
from narrowcast._remote.metadata import REQUEST_ID, Entry


class Call:
    """A deadline, metadata, and a way for any thread to give up all the call's RPCs."""

    def __init__(
        self, timeout: float | None, cancellable: bool = False, metadata: tuple[Entry, ...] = ()
    ) -> None:
        self._deadline = None if timeout is None else time.monotonic() + timeout
        self.cancellable = cancellable
        """Whether its RPCs run on threads that Ctrl-C does not reach. That costs a little time."""
        self.abandoned = threading.Event()
        self._rpcs: set[Any] = set()
        # The client chooses one, since a call that runs out of time gets no trailing metadata.
        self.request_id = str(dict(metadata).get(REQUEST_ID) or secrets.token_hex(7))
        others = (entry for entry in metadata if entry[0] != REQUEST_ID)
        self.metadata = ((REQUEST_ID, self.request_id), *others)
        self._context = contextvars.copy_context()

    def start(self, rpc: Callable[..., Any], request: object, **options: object) -> Any:
        """Interceptors see the caller's context variables, such as its trace, on any thread."""
        return self._context.copy().run(rpc, request, metadata=self.metadata, **options)

    def time_left(self) -> float | None:
        return None if self._deadline is None else max(self._deadline - time.monotonic(), 0)

    def abandon(self) -> None:
        self.abandoned.set()
        for rpc in self._rpcs.copy():
            rpc.cancel()

    def check_alive(self) -> None:
        if self.abandoned.is_set():
            raise Error("the call was cancelled", "CANCELLED")
        if self.time_left() == 0:
            raise DeadlineExceededError("Deadline Exceeded", request_id=self.request_id)

    @contextmanager
    def waiting_for(self, rpc: Any) -> Iterator[None]:
        """Cancels the RPC if the call is abandoned, or the block is left by an exception."""
        self._rpcs.add(rpc)
        try:
            if self.abandoned.is_set():
                rpc.cancel()
            yield
        except BaseException:
            rpc.cancel()
            raise
        finally:
            self._rpcs.discard(rpc)

    @contextmanager
    def holding(self, semaphore: threading.Semaphore) -> Iterator[None]:
        """Waits for the semaphore only for as long as the call lasts."""
        while not semaphore.acquire(timeout=0.05):
            self.check_alive()
        try:
            yield
        finally:
            semaphore.release()
