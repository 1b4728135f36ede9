import json

import pytest

from tests.cluster.kube import ON_CPU, ONE_REPLICA, SERVER


def test_the_cpu_values_pass_the_helm_test_and_uninstall(namespace):
    assert len(namespace.install(*ON_CPU)) == 2
    namespace.helm_test()
    namespace.helm("uninstall", "narrowcast")
    assert namespace.kubectl("get", "deployments,services,poddisruptionbudgets", "-o=name") == ""


@pytest.mark.gpu
def test_the_default_values_get_a_gpu_and_convert_on_it(namespace):
    [server] = namespace.install(ONE_REPLICA)
    print(server.log())
    spec = namespace.get(f"pods/{server.name}")["spec"]
    assert spec["runtimeClassName"] == "nvidia"
    assert spec["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] == "1"
    namespace.helm_test()

    # The client has no GPU, and checks every reply against its own CPU's result.
    load = "--size=1KiB,1MiB", "--to=int8,nvfp4", "--calls=2000", "--duration=30s"
    client = namespace.start("load", "narrowcast", "bench", SERVER, *load, "--json")
    assert client.ending()["exitCode"] == 0, client.log()
    print(client.log())
    assert json.loads(client.log())["calls"] == 2000
    assert server.metric("kernel_launches_total") > 0
    assert server.metric("kernel_launches_total", 'device="cpu"') == 0
    assert server.metric("gpu_memory_total_bytes") > 0
