"""What a run has finished so far. It lies in the output's partial folder, which the checkpoint
library removes once the model is whole."""

import fcntl
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import narrowcast
from narrowcast._models.matrices import Matrix
from narrowcast._models.progress import note

_SUFFIX = ".safetensors"


class Saved:
    """Each file appears whole or not at all."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.scratch = folder / "scratch"
        """Empty at the start of each run."""

    def path(self, key: Matrix | str) -> Path:
        name = key if isinstance(key, str) else f"{key.step.index}-{key.number}"
        return self._folder / (name + _SUFFIX)

    def __contains__(self, key: Matrix | str) -> bool:
        return self.path(key).exists()

    def load(self, key: Matrix | str, device: object) -> Any:
        return narrowcast.load(self.path(key), device=device)["tensor"]

    def save(self, key: Matrix | str, tensor: Any) -> None:
        narrowcast.save(self.path(key), {"tensor": tensor})


@contextmanager
def resuming(partial: Path, fingerprint: str) -> Iterator[Saved]:
    """Keeps what a run with the same fingerprint has left. If this one fails before it has saved
    anything, it leaves nothing."""
    folder = partial / "compress"
    created = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ValueError(f"another run is writing to {str(partial.parent)!r}") from None
        saved = Saved(folder / fingerprint)
        for other in folder.iterdir():
            if other.is_dir() and other.name != fingerprint:
                note("an interrupted run had other inputs or options, so this one starts afresh")
                shutil.rmtree(other)
        shutil.rmtree(saved.scratch, ignore_errors=True)
        saved.scratch.mkdir(parents=True)
        try:
            yield saved
        finally:
            shutil.rmtree(saved.scratch, ignore_errors=True)
            if not any(folder.glob(f"*/*{_SUFFIX}")):
                shutil.rmtree(folder, ignore_errors=True)
                for path in created[1:]:
                    with suppress(OSError):  # It holds the model.
                        path.rmdir()
