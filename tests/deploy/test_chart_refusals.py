"""Values that would leave the server open to strangers, or let it be OOM-killed."""

import re

import pytest

from tests.deploy.helm import RefusedError, template

CPU = "--values=values-cpu.yaml"
MIB = 2**20


@pytest.mark.parametrize("kind", ["NodePort", "LoadBalancer"])
def test_an_exposed_service_needs_client_certificates_or_an_explicit_value(chart, kind):
    def exposed(settings):
        objects = template(chart, f"--set=service.type={kind},{settings}")
        return objects["Service/narrowcast-vip"]["spec"]["type"]

    for settings in ("", "tls.secretName=server", "networkPolicy.enabled=true"):
        with pytest.raises(RefusedError, match=f"service.type is {kind}.*allowUnauthenticated"):
            exposed(settings)
    with pytest.raises(RefusedError, match="allowUnauthenticated': got string"):
        exposed("service.allowUnauthenticated=no")
    assert exposed("tls.secretName=server,tls.requireClientCertificate=true") == kind
    assert exposed("service.allowUnauthenticated=true") == kind


@pytest.mark.parametrize(
    ("options", "needed"),
    [
        ([CPU], 1280 * MIB),
        ([], 4608 * MIB),
        (["--set=gpu.count=4"], 5376 * MIB),
        ([r"--set=resources.limits.nvidia\.com/gpu=2"], 4864 * MIB),
        ([CPU, "--values=values-sidecar.yaml"], 1280 * MIB),
        ([CPU, "--set=server.maxInflightBytes=1 gb"], 2 * 10**9 + 256 * MIB),
        ([CPU, "--set=server.maxInflightBytes=100m"], 2 * 10**8 + 256 * MIB),
        ([CPU, "--set=server.maxInflightBytes=100000KB"], 2 * 10**8 + 256 * MIB),
        ([CPU, "--set=server.maxInflightBytes=65536kib"], 384 * MIB),
        ([CPU, "--set-json=server.maxInflightBytes=4294967296"], 8448 * MIB),
        ([CPU, "--set=server.extraArgs={--max_inflight_bytes=64MiB}"], 384 * MIB),
    ],
)
def test_the_memory_limit_must_cover_the_bound_to_the_byte(chart, options, needed):
    template(chart, *options, f"--set=resources.limits.memory={needed}")
    with pytest.raises(RefusedError, match=f"the server can take {-(-needed // MIB)}Mi"):
        template(chart, *options, f"--set=resources.limits.memory={needed - 1}")


@pytest.mark.parametrize(
    ("enough", "too_little"),
    [
        ("1280Mi", "640Mi"),
        ("1.25Gi", "1.24Gi"),
        ("1343M", "1280M"),
        ("1342178k", "1310719Ki"),
        ("1.4e9", "13E8"),
        ("1342177280000m", "1280m"),
    ],
)
def test_the_limit_is_read_as_kubernetes_reads_it(chart, enough, too_little):
    template(chart, CPU, f"--set=resources.limits.memory={enough}")
    with pytest.raises(RefusedError, match=re.escape(f"limits.memory is {too_little}, but")):
        template(chart, CPU, f"--set=resources.limits.memory={too_little}")
