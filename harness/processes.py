"""Starts servers on loopback and sends them load."""

import json
import os
import re
import socket
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")
P = TypeVar("P", bound="Process")


def free_address() -> str:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


def is_listening(address: str) -> bool:
    host, port = address.rsplit(":", 1)
    with socket.socket() as probe:
        return probe.connect_ex((host, int(port))) == 0


def wait_until(condition: Callable[[], T], what: str, seconds: float = 180) -> T:
    """Returns the condition's first true value. The longer that takes, the less often it asks."""
    start = time.monotonic()
    while not (value := condition()):
        if (waited := time.monotonic() - start) > seconds:
            raise TimeoutError(f"waited {seconds} s until {what}")
        time.sleep(max(waited / 50, 0.01))
    return value


def fetch(url: str) -> str:
    """Past any proxy that the environment names."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(url, timeout=30) as response:
        return str(response.read().decode())


class Process:
    """A child process with a log. Leaving its `with` block stops it."""

    def __init__(self, command: Sequence[object], env: Mapping[str, str] | None = None) -> None:
        self._log = tempfile.NamedTemporaryFile()  # noqa: SIM115
        self.child = subprocess.Popen(
            list(map(str, command)),
            stdout=self._log,
            stderr=self._log,
            env={**os.environ, **(env or {})},
        )

    def __enter__(self: P) -> P:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def log(self) -> str:
        return Path(self._log.name).read_text(errors="replace")

    def wait_until(self: P, ready: Callable[[], object], seconds: float = 120) -> P:
        try:
            wait_until(lambda: self.child.poll() is not None or ready(), "it is ready", seconds)
        except TimeoutError:
            self.child.kill()
        if self.child.poll() is not None:
            raise RuntimeError(f"{self.child.args!r} did not start:\n{self.log()}")
        return self

    def stop(self) -> int:
        self.child.terminate()
        try:
            return self.child.wait(60)
        except subprocess.TimeoutExpired:
            self.child.kill()
            return self.child.wait()

    def memory(self, field: str = "VmRSS") -> int:
        """Bytes resident now, or at the most for "VmHWM"."""
        status = Path(f"/proc/{self.child.pid}/status").read_text()
        return 1024 * int(status.split(f"{field}:")[1].split()[0])

    def cpu_seconds(self) -> float:
        """User and system time so far."""
        fields = Path(f"/proc/{self.child.pid}/stat").read_text().rsplit(")", 1)[1].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


class Server(Process):
    """narrowcast-server, on ports of its own choice unless the flags say otherwise."""

    def __init__(
        self,
        program: Path,
        *flags: str,
        env: Mapping[str, str] | None = None,
        prefix: Sequence[object] = (),
    ) -> None:
        defaults = ["--listen=127.0.0.1:0", "--metrics_listen=127.0.0.1:0"]
        super().__init__([*prefix, program, *defaults, *flags], env)
        self.wait_until(lambda: "is ready" in self.log())
        self.addresses = self.addresses_of("listening")
        self.address: str = self.addresses[0]

    def addresses_of(self, purpose: str) -> list[str]:
        """From a log in either format."""
        return re.findall(rf'(?:\] |"){purpose} on ([^\s"]+)', self.log())

    def address_of(self, purpose: str) -> str:
        return self.addresses_of(purpose)[0]

    def scrape(self) -> str:
        return fetch(f"http://{self.address_of('metrics')}/metrics")

    def metric(self, name: str, **labels: str) -> float:
        """The sum over the series that have these labels."""
        samples = re.findall(rf"^narrowcast_{name}(\{{.*\}})? (\S+)$", self.scrape(), re.MULTILINE)
        wanted = [f'{key}="{value}"' for key, value in labels.items()]
        return sum(float(value) for text, value in samples if all(w in text for w in wanted))


def bench_command(build_dir: Path, address: str, **options: object) -> list[str]:
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    return [str(build_dir / "bin/narrowcast"), "bench", "--json", f"--server={address}", *flags]


def run_json(command: Sequence[object]) -> dict[str, Any]:
    """A load generator's report. A failed call or a wrong reply is an error."""
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=3600)
    if done.returncode != 0:
        raise RuntimeError(f"{command} failed:\n{done.stdout}{done.stderr}")
    return dict(json.loads(done.stdout))


def send_load(build_dir: Path, address: str, **options: object) -> dict[str, Any]:
    return run_json(bench_command(build_dir, address, **options))


def timed(command: Sequence[object]) -> tuple[float, int]:
    """Seconds, and peak resident bytes. It polls, since a child's rusage includes its parent's."""
    os.sync()
    start, peak = time.perf_counter(), 0
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL) as child:
        while child.poll() is None:
            fields = Path(f"/proc/{child.pid}/status").read_text().partition("VmHWM:")[2].split()
            peak = max(peak, 1024 * int(fields[0]) if fields else 0)
            time.sleep(0.01)
    if child.returncode != 0:
        raise SystemExit(f"{command} failed")
    return time.perf_counter() - start, peak
