"""Keeps track of whether gRPC can be used in a forked process.

It can, unless a thread was inside it at the moment of the fork. Then a child's next call may hang
or abort the process, so it is refused. An open RPC has such a thread. gRPC restarts its own threads
in that child before any Python runs, and nothing here can keep them from aborting it.
"""

import os
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol

from narrowcast._errors import Error

_SETTLING_SECONDS = 0.5


class Holder(Protocol):
    def release_idle(self) -> None:
        """Ends the RPCs that it can start again when it needs them."""


holders: "weakref.WeakSet[Holder]" = weakref.WeakSet()
_open_rpcs: set[object] = set()
_forked_in_mid_rpc = False


def check_usable() -> None:
    if _forked_in_mid_rpc:
        raise Error(
            "this process was forked while its parent had a call in flight, and gRPC cannot work "
            "after that. Start it with the 'spawn' or 'forkserver' method, or convert in this "
            "process with narrowcast.convert",
            "FAILED_PRECONDITION",
        )


@contextmanager
def blocking_rpc() -> Iterator[None]:
    _open_rpcs.add(token := object())
    try:
        yield
    finally:
        _open_rpcs.discard(token)


def start_rpc(start: Callable[[], Any]) -> Any:
    """Returns the future that `start` does. It counts as open until gRPC has ended it."""
    with blocking_rpc():
        rpc = start()
        _open_rpcs.add(token := object())
        rpc.add_done_callback(lambda _: _open_rpcs.discard(token))
    return rpc


def _before_fork() -> None:
    for holder in list(holders):
        holder.release_idle()
    deadline = time.monotonic() + _SETTLING_SECONDS
    while _open_rpcs and not _forked_in_mid_rpc and time.monotonic() < deadline:
        time.sleep(0.001)


def _in_child() -> None:
    global _forked_in_mid_rpc
    _forked_in_mid_rpc = _forked_in_mid_rpc or bool(_open_rpcs)
    holders.clear()


if hasattr(os, "register_at_fork"):  # Windows has no fork.
    os.register_at_fork(before=_before_fork, after_in_child=_in_child)
