"""values-sidecar.yaml: a client with tensors in shared memory, and the server beside it."""

import json

import pytest
import yaml

from cluster.images import CHART
from harness.processes import wait_until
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


def test_the_region_is_shared_again_after_either_container_restarts(pod):
    def restarts():
        return {name: pod.container(name)["restartCount"] for name in ("server", "client")}

    def files():
        return pod.run("ls", "-A", "/run/narrowcast").split()

    def restart(name, signal):
        expected[name] += 1
        pod.signal(name, signal)
        wait_until(lambda: restarts()[name] == expected[name], f"the {name} is back")
        wait_until(lambda: pod.container(name)["ready"], f"the {name} is ready")
        pod.wait_for_calls()
        assert pod.metric("regions") == 1
        wait_until(lambda: len(files()) == 2, "only the socket and the live region's file are left")
        assert restarts() == expected

    expected = {"server": 0, "client": 0}
    restart("server", "SIGKILL")
    restart("server", "SIGTERM")
    restart("client", "SIGTERM")
    report = pod.namespace.kubectl("logs", pod.name, "-c=client", "--previous")
    print(report)
    assert " calls right and 0 failed" in report
    restart("client", "SIGKILL")


def test_the_service_reaches_the_sidecar(namespace, pod):
    namespace.helm_test()
