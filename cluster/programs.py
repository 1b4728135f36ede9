"""Runs the node's programs. None is ever stopped: they end with the node's PID namespace."""

import subprocess
from collections.abc import Callable
from pathlib import Path

from harness.processes import wait_until

STATE = Path("/run/node")
LOGS = Path("/var/log")


class NodeError(Exception):
    pass


def output_of(*command: str | Path, stdin: str = "", seconds: float = 600) -> str:
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=seconds)
    if done.returncode != 0:
        raise NodeError(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def succeeds(*command: str) -> bool:
    return subprocess.run(command, capture_output=True).returncode == 0


class Daemons:
    def __init__(self) -> None:
        self._started: dict[str, subprocess.Popen[bytes]] = {}

    def start(self, program: str, *flags: str) -> None:
        with (LOGS / f"{program}.log").open("w") as log:
            self._started[program] = subprocess.Popen(
                [program, *flags],
                cwd=STATE,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def wait_until(self, condition: Callable[[], object], what: str) -> None:
        """Gives up as soon as any of them has exited."""

        def holds() -> object:
            for program, process in self._started.items():
                if process.poll() is not None:
                    raise NodeError(f"{program} exited with status {process.returncode}")
            return condition()

        wait_until(holds, what)


def last_lines(log: Path, count: int) -> str:
    lines = log.read_text(errors="replace").splitlines()[-count:]
    return "\n".join([f"--- the end of {log.name}", *(line[:700] for line in lines)])
