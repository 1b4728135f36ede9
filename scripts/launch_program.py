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
    # It hands some commands to their scripts beside this one, whose folder may not be on the PATH.
    scripts = os.path.dirname(os.path.realpath(sys.argv[0]))  # noqa: PTH120
    os.environ["PATH"] = os.pathsep.join([scripts, *os.get_exec_path()])
    os.execv(program, [name, *sys.argv[1:]])
