"""Pods come and go under load, with the chart's own timing and CoreDNS's usual cache."""

from harness.processes import wait_until
from tests.cluster.kube import ON_CPU


def names(pods):
    return {pod.name for pod in pods}


def test_no_call_fails_in_a_rolling_upgrade(namespace):
    old = namespace.install(*ON_CPU)
    load = namespace.start_load()
    for server in old:
        server.wait_for_calls()
    new = namespace.install(*ON_CPU, "--set=server.logFormat=json")
    assert not names(old) & names(new)
    for server in new:
        server.wait_for_calls()
    load.stop_load()


def test_no_call_fails_when_a_pod_is_deleted_and_its_successor_gets_a_share(namespace):
    doomed, survivor = namespace.install(*ON_CPU)
    load = namespace.start_load()
    doomed.wait_for_calls()
    # The finalizer keeps the pod's last status for us to read.
    keep = '--patch={"metadata": {"finalizers": ["example.com/keep"]}}'
    namespace.kubectl("patch", "pod", doomed.name, keep)
    namespace.kubectl("delete", "pod", doomed.name, "--wait=false")
    ending = wait_until(lambda: doomed.container()["state"].get("terminated"), "the server exits")
    namespace.kubectl("patch", "pod", doomed.name, '--patch={"metadata": {"finalizers": null}}')
    assert ending["exitCode"] == 0
    [successor] = [pod for pod in namespace.ready_servers() if pod.name != survivor.name]
    successor.wait_for_calls()
    load.stop_load()
