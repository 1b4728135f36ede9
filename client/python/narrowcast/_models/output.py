"""Writes a result whole or not at all, and never over an input."""

import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


def checked_target(output: Path, model: Path, text: Path | None) -> Path:
    """The file that writing to `output` would replace or create, with links followed."""
    name, target = repr(str(output)), Path(os.path.realpath(output))
    if any(path.is_relative_to(model.resolve()) for path in (target, output.parent.resolve())):
        raise ValueError(f"-o must name a file outside the model's folder, and {name} is inside")
    try:
        existing = output.stat()
    except FileNotFoundError:
        if not target.parent.is_dir():
            raise ValueError(f"-o {name}: there is no folder {str(target.parent)!r}") from None
        return target
    if not stat.S_ISREG(existing.st_mode):
        raise ValueError(f"-o must name a regular file, and {name} is a folder, pipe or device")
    # A model's files may themselves be links, as they are in a Hugging Face cache.
    for source in [*model.rglob("*"), *([text] if text else [])]:
        if source.exists() and source.samefile(output):
            raise ValueError(f"-o {name} would overwrite the input {str(source)!r}")
    if not os.access(target, os.W_OK):
        raise ValueError(f"-o {name} is read-only")
    return target


@contextmanager
def scratch_beside(target: Path) -> Iterator[Path]:
    """A temporary folder on the target's file system. Making it shows that this can be written."""
    try:
        folder = tempfile.TemporaryDirectory(prefix=".narrowcast-", dir=target.parent)
    except OSError as error:
        raise ValueError(f"cannot write in {str(target.parent)!r}: {error.strerror}") from None
    with folder as name:
        yield Path(name)


def require_space(target: Path, size: int) -> None:
    if size > (free := shutil.disk_usage(target.parent).free):
        raise ValueError(f"{str(target)!r} needs {size:,} bytes, but its disk has {free:,} free")


@contextmanager
def replacing(target: Path, scratch: Path) -> Iterator[BinaryIO]:
    """A new file gets its mode from the umask, and one that is replaced keeps its own."""
    partial = scratch / "partial"
    with partial.open("wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())
    if target.exists():
        shutil.copymode(target, partial)
    partial.replace(target)
