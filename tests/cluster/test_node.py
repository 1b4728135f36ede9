"""The node keeps to itself, and is strict enough for the other tests to mean something."""

import os
import socket
from pathlib import Path
from signal import SIGKILL

import pytest


def test_its_only_route_is_to_its_own_pods():
    routes = Path("/proc/net/route").read_text().splitlines()[1:]
    destinations = [socket.inet_ntoa(bytes.fromhex(route.split()[1])[::-1]) for route in routes]
    assert destinations == ["10.88.0.0"]


@pytest.mark.parametrize("path", ["/proc/sys/kernel/panic", "/proc/sys/vm", "/sys/module"])
def test_the_machines_settings_are_read_only(path):
    assert os.statvfs(path).f_flag & os.ST_RDONLY


@pytest.mark.memory
def test_a_pod_that_passes_its_memory_limit_is_killed(namespace):
    hoard = "dd", "if=/dev/zero", "of=/dev/null", "bs=128M", "count=1"
    assert namespace.start("roomy", *hoard, memory="192Mi").ending()["exitCode"] == 0
    assert namespace.start("tight", *hoard, memory="64Mi").ending()["exitCode"] == 128 + SIGKILL
