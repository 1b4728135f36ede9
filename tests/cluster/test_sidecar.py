"""values-sidecar.yaml: a client with tensors in shared memory, and the server beside it."""

import json

import pytest
import yaml

from cluster.images import CHART
from cluster.waiting import wait_until
from tests.cluster.kube import ON_CPU, ONE_REPLICA


@pytest.fixture
def pod(namespace):
    example = CHART / "values-sidecar.yaml"
    [client] = yaml.safe_load(example.read_text())["regions"]["clients"]
    client["resources"]["limits"]["cpu"] = "20m"  # It keeps the load light.
    lighter = f"--set-json=regions.clients={json.dumps([client])}"
    [pod] = namespace.install(*ON_CPU, ONE_REPLICA, f"--values={example}", lighter)
    pod.wait_for_calls()
    return pod


@pytest.mark.parametrize(
    ("victim", "signal"), [("server", "SIGKILL"), ("server", "SIGTERM"), ("client", "SIGKILL")]
)
def test_the_region_is_shared_again_after_a_restart(pod, victim, signal):
    def restarts():
        return {name: pod.container(name)["restartCount"] for name in ("server", "client")}

    def files():
        return pod.run("ls", "-A", "/run/narrowcast").split()

    assert restarts() == {"server": 0, "client": 0}
    pod.signal(victim, signal)
    wait_until(lambda: restarts()[victim] and pod.container(victim)["ready"], "it is back")
    pod.wait_for_calls()
    assert pod.metric("regions") == 1
    wait_until(lambda: len(files()) == 2, "only the socket and the live region's file are left")
    assert restarts() == {"server": 0, "client": 0} | {victim: 1}

    pod.signal("client", "SIGTERM")
    wait_until(lambda: restarts()["client"] == (victim == "client") + 1, "the client reports")
    report = pod.namespace.kubectl("logs", pod.name, "-c=client", "--previous")
    print(report)
    assert " calls right and 0 failed" in report


def test_the_service_reaches_the_sidecar(namespace, pod):
    namespace.helm_test()
