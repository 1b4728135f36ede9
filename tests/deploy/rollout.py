"""Replaces local servers in the order, and at the times, that Kubernetes replaces pods."""

import itertools
import re
import time
from dataclasses import dataclass

from harness.processes import Server, free_address


@dataclass
class Pod:
    host: str
    server: Server
    ready_at: float


class Rollout:
    """Follows a rendered Deployment, `speed` times as fast. Each pod gets a new 127.0.0.x address.

    It takes the worst case wherever a cluster has a choice: a pod starts as soon as it may, and the
    DNS cache is filled just before the first new pod is ready.
    """

    def __init__(self, deployment, speed, dns, start_server):
        spec = deployment["spec"]
        container = spec["template"]["spec"]["containers"][0]
        rolling = spec["strategy"]["rollingUpdate"]
        self._replicas = spec["replicas"]
        self._most = self._replicas + rolling["maxSurge"]
        self._least_available = self._replicas - rolling["maxUnavailable"]
        self._min_ready = spec["minReadySeconds"] / speed
        self._holds_gpu = "nvidia.com/gpu" in container["resources"]["limits"]
        times = [re.fullmatch(r"(--\w+)=(\d+)s", flag) for flag in container["args"]]
        self._flags = [f"{m[1]}={int(m[2]) * 1000 // speed}ms" for m in times if m]
        self._dns, self._start_server = dns, start_server
        self._hosts = (f"127.0.0.{number}" for number in itertools.count(2))
        self.port = free_address().split(":")[1]
        self.old = [self._start() for _ in range(self._replicas)]
        self.new = []
        dns.ready = frozenset(pod.host for pod in self.old)

    def _start(self):
        host = next(self._hosts)
        server = self._start_server(f"--listen={host}:{self.port}", *self._flags)
        return Pod(host, server, time.monotonic())

    def run(self):
        """Returns when every new pod is ready and every old one has exited."""
        serving = list(self.old)
        while True:
            alive = sum(pod.server.child.poll() is None for pod in self.old)
            if alive == 0 and len(self.new) == self._replicas:
                return
            # A terminating pod does not count toward the surge, but it keeps its GPU.
            total = (alive if self._holds_gpu else len(serving)) + len(self.new)
            available = sum(time.monotonic() >= pod.ready_at + self._min_ready for pod in self.new)
            if len(self.new) < self._replicas and total < self._most:
                self.new.append(self._start())
                if len(self.new) == 1:
                    self._dns.fill_cache()
                self._dns.ready |= {self.new[-1].host}
            elif serving and len(serving) + available > self._least_available:
                pod = serving.pop()
                self._dns.ready -= {pod.host}
                pod.server.child.terminate()
            else:
                time.sleep(0.01)
