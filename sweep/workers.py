"""Runs a job for each architecture in a process of its own, which may hang or crash."""

import multiprocessing
import os
import signal
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from sweep.trial import one_line

Result = dict[str, Any]


def _work(job: Callable[[str], Result], name: str, pipe: Connection) -> None:
    os.setpgid(0, 0)  # So that whatever it starts ends with it.
    os.dup2(2, 1)  # Standard output is for the results.
    warnings.simplefilter("ignore")
    try:
        pipe.send(job(name))
    except Exception as error:
        pipe.send({"failure": one_line(error)})


def run_each(
    job: Callable[[str], Result], names: Iterable[str], *, preload: str, jobs: int, seconds: float
) -> Iterator[tuple[str, Result]]:
    """A job that does not return gives a "failure". Each is forked with `preload` imported."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["sweep.preload", "sweep.jobs", preload])

    def run(name: str) -> tuple[str, Result]:
        reader, writer = context.Pipe(duplex=False)
        process = context.Process(target=_work, args=(job, name, writer))
        process.start()
        writer.close()
        try:
            return name, reader.recv() if reader.poll(seconds) else {"failure": "it took too long"}
        except EOFError:
            return name, {"failure": "its process died"}
        finally:
            process.join(2)
            assert process.pid is not None
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.join()

    pool = ThreadPoolExecutor(jobs)
    try:
        yield from (each.result() for each in as_completed([pool.submit(run, n) for n in names]))
    finally:
        pool.shutdown(cancel_futures=True)
