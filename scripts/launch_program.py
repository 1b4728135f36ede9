"""The wheel's commands. Each replaces Python with the program, and so imports next to nothing."""

import os
import signal
import sys

import narrowcast_programs


def launch(name: str) -> None:
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    program = f"{next(iter(narrowcast_programs.__path__))}/bin/{name}"
    os.execv(program, [name, *sys.argv[1:]])
