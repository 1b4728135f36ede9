"""The smallest memory limit that the chart accepts is enough, under overload and floods."""

import json
from contextlib import ExitStack

import pytest

from cluster.programs import NodeError
from tests.cluster.kube import ON_CPU, ONE_REPLICA, SERVER
from tests.support.floods import LOADS
from tests.support.http2 import DeafClient

pytestmark = pytest.mark.memory

MIB = 2**20


def assert_serves(namespace, name, size, concurrency, calls):
    load = f"--size={size}", f"--concurrency={concurrency}", f"--calls={calls}", "--duration=5m"
    client = namespace.start(name, "narrowcast", "bench", SERVER, *load, "--json", memory="4Gi")
    assert client.ending(seconds=360)["exitCode"] == 0, client.log()
    assert json.loads(client.log())["calls"] == calls


@pytest.mark.parametrize(("budget_mib", "limit_mib"), [(1, 258), (64, 384), (512, 1280)])
def test_no_load_gets_the_smallest_pod_killed(namespace, budget_mib, limit_mib):
    def install(limit):
        memory = f"--set=resources.limits.memory={limit},resources.requests.memory={limit}"
        budget = f"--set=server.maxInflightBytes={budget_mib}MiB"
        message = f"--set=server.maxMessageBytes={min(budget_mib, 64)}MiB"
        return namespace.install(*ON_CPU, ONE_REPLICA, budget, message, memory)

    def assert_alive(load):
        assert server.container()["restartCount"] == 0, load
        peak = int(server.run("cat", "/sys/fs/cgroup/memory/memory.max_usage_in_bytes"))
        print(f"after {load}, the peak is {peak / MIB:.0f} of {limit_mib} MiB")
        assert peak < limit_mib * MIB

    with pytest.raises(NodeError, match=f"the server can take {limit_mib}Mi"):
        install(limit_mib * MIB - 1)
    [server] = install(f"{limit_mib}Mi")
    address = f"{server.status()['podIP']}:50051"

    size = f"{min(budget_mib, 16)}MiB"
    assert_serves(namespace, "overload", size, concurrency=256, calls=512)
    assert_alive(f"256 calls of {size} at once")
    for number, (load, (connections, frames)) in enumerate(LOADS.items()):
        with ExitStack() as stack:
            clients = [stack.enter_context(DeafClient(address)) for _ in range(connections)]
            for client in clients:
                client.send(frames(client), seconds=0.05)
            assert_serves(namespace, f"healthy-{number}", "1MiB", concurrency=1, calls=4)
        assert_alive(load)
