"""What a run tells its user on the way, on standard error."""

import sys
from typing import Any

from tqdm import tqdm

SECONDS_BETWEEN_LOG_LINES = 15.0


def note(text: str) -> None:
    print(f"note: {text}", file=sys.stderr)


class _Lines(tqdm):  # type: ignore[misc]
    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        if msg is None:  # Otherwise tqdm is wiping its bar.
            print(self, file=sys.stderr)


def progress(label: str, total: int) -> Any:
    """A tqdm that shows the time left: as a bar on a terminal, and as whole lines in a log."""
    common = {"desc": label, "total": total, "leave": False, "miniters": 1}
    times = "{elapsed} so far, {remaining} left"
    if sys.stderr.isatty():
        return tqdm(bar_format="{l_bar}{bar}| " + times, **common)
    pause = SECONDS_BETWEEN_LOG_LINES
    line = "{desc}: {percentage:.0f}%, " + times
    return _Lines(bar_format=line, mininterval=pause, delay=pause, **common)
