"""Cgroups for the node, each made below this process's own, whose limits therefore still hold.

Only version 1 allows that. In version 2, a cgroup that holds a process cannot give its controllers
to a child, so we would have to change a cgroup that is not ours, or leave it.
"""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from harness.processes import wait_until


def current_folders() -> list[Path]:
    """This process's cgroup in each hierarchy of version 1 that has a controller."""
    rows = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    return [
        Path("/sys/fs/cgroup", controllers, path.lstrip("/"))
        for _, controllers, path in rows
        if controllers and not controllers.startswith("name=")
    ]


def can_enforce_limits() -> bool:
    folders = current_folders()
    has_memory = any((folder / "memory.limit_in_bytes").exists() for folder in folders)
    return has_memory and all(os.access(folder, os.W_OK) for folder in folders)


def remove_if_empty(folder: Path) -> bool:
    with suppress(OSError):
        for path, _, _ in os.walk(folder, topdown=False):
            Path(path).rmdir()
    return not folder.exists()


def remove(folder: Path) -> None:
    wait_until(lambda: remove_if_empty(folder), f"the processes of {folder} have ended")


@contextmanager
def made_below(parents: list[Path]) -> Iterator[list[Path]]:
    with ExitStack() as stack:
        folders = [parent / f"narrowcast-cluster-{os.getpid()}" for parent in parents]
        for folder in folders:
            folder.mkdir()
            stack.callback(remove, folder)
            # A new cpuset has no processors or memory, and so would take no process.
            for setting in (folder / "cpuset.cpus", folder / "cpuset.mems"):
                if setting.exists():
                    setting.write_text((folder.parent / setting.name).read_text())
            # A cgroup would undo `nice`. This weighs as much as one such process on each core.
            if (shares := folder / "cpu.shares").exists():
                cores = len(os.sched_getaffinity(0))
                shares.write_text(str(round(cores * 1024 / 1.25 ** os.nice(0))))
        yield folders


def entering(folders: list[Path]) -> list[str | Path]:
    """What to put before a command, so that it starts in these cgroups."""
    script = 'while [ "$1" != -- ]; do echo $$ >"$1/cgroup.procs"; shift; done; shift; exec "$@"'
    return ["sh", "-ec", script, "sh", *folders, "--"]
