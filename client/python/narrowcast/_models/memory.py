"""How much of the host's memory a run may take, inside a container too."""

from collections.abc import Iterator
from pathlib import Path

import psutil

# For cgroup versions 2 and 1: the file with the limit, and the rows of memory.stat for memory that
# the kernel cannot take back, as it can cached files.
_VERSIONS = {
    "memory.max": ("anon", "shmem"),
    "memory.limit_in_bytes": ("total_rss", "total_shmem"),
}


def _cgroup_folders(root: Path) -> Iterator[Path]:
    """The process's own and its ancestors. A container may see only the first or the last."""
    memberships = root / "proc/self/cgroup"
    for line in memberships.read_text().splitlines() if memberships.exists() else []:
        _, controllers, path = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            own = Path(path.lstrip("/"))
            yield from (root / "sys/fs/cgroup" / controllers / part for part in (own, *own.parents))


def _room_in(folder: Path) -> Iterator[int]:
    for name, held in _VERSIONS.items():
        if (folder / name).exists() and (limit := (folder / name).read_text().strip()) != "max":
            stat = folder / "memory.stat"  # Sandboxes such as gVisor have none.
            rows = map(str.split, stat.read_text().splitlines() if stat.exists() else [])
            yield max(0, int(limit) - sum(int(size) for row, size in rows if row in held))


def available_memory(root: Path = Path("/")) -> int:
    """In bytes. `root` stands for "/"."""
    rooms = [room for folder in _cgroup_folders(root) for room in _room_in(folder)]
    return min([int(psutil.virtual_memory().available), *rooms])
