"""The chart, against a real API server and the real program."""

import copy
import json
import ssl
import subprocess
import sys
import urllib.error
import urllib.request

import pytest
import yaml

from bench.processes import Process, free_address, is_listening

EVERYTHING = (
    "autoscaling.enabled=true,networkPolicy.enabled=true,tls.secretName=certs,"
    "tls.requireClientCertificate=true,server.maxMessageBytes=33554432"
)
VARIANTS = {
    "default": [],
    "cpu": ["--values=values-cpu.yaml"],
    "everything": ["--values=values-sidecar.yaml", f"--set={EVERYTHING}"],
}
PLURALS = {"NetworkPolicy": "networkpolicies", "RuntimeClass": "runtimeclasses"}


def self_signed(folder):
    command = (
        "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -keyout tls.key -out tls.crt"
    )
    subprocess.run(
        [*command.split(), "-addext", "subjectAltName=IP:127.0.0.1"],
        cwd=folder,
        check=True,
        capture_output=True,
    )
    return folder / "tls.crt", folder / "tls.key"


@pytest.fixture(scope="module")
def create(tmp_path_factory):
    """Creates an object, strictly, in a namespace at the restricted level. Returns any refusal."""
    folder = tmp_path_factory.mktemp("cluster")
    cert, key = self_signed(folder)
    (folder / "tokens").write_text("secret,admin,admin,system:masters\n")
    store, peer, api = (free_address() for _ in range(3))
    context = ssl.create_default_context(cafile=cert)
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
    )

    def call(path, body=None):
        headers = {"Authorization": "Bearer secret", "Content-Type": "application/json"}
        request = urllib.request.Request(
            f"https://{api}{path}", body and json.dumps(body).encode(), headers
        )
        try:
            with opener.open(request, timeout=60) as response:
                return response.headers.get("Warning")
        except urllib.error.HTTPError as error:
            return error.read().decode()

    def post(doc, namespace="/namespaces/restricted", dry_run="&dryRun=All"):
        group = "/api/v1" if doc["apiVersion"] == "v1" else f"/apis/{doc['apiVersion']}"
        plural = PLURALS.get(doc["kind"], doc["kind"].lower() + "s")
        return call(f"{group}{namespace}/{plural}?fieldValidation=Strict{dry_run}", doc)

    etcd = ["etcd", f"--data-dir={folder}/etcd", f"--listen-peer-urls=http://{peer}"]
    etcd += [f"--{kind}-client-urls=http://{store}" for kind in ("listen", "advertise")]
    apiserver = [
        "kube-apiserver",
        f"--etcd-servers=http://{store}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        f"--secure-port={api.split(':')[1]}",
        f"--tls-cert-file={cert}",
        f"--tls-private-key-file={key}",
        f"--token-auth-file={folder}/tokens",
        f"--service-account-key-file={key}",
        f"--service-account-signing-key-file={key}",
        "--service-account-issuer=test",
        "--service-cluster-ip-range=10.0.0.0/24",
        "--disable-admission-plugins=ServiceAccount",
    ]
    with Process(etcd) as database:
        database.wait_until(lambda: is_listening(store))
        with Process(apiserver) as server:
            server.wait_until(lambda: is_listening(api) and call("/readyz") is None)
            labels = {
                f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")
            }
            for doc in (
                {
                    "apiVersion": "v1",
                    "kind": "Namespace",
                    "metadata": {"name": "restricted", "labels": labels},
                },
                {
                    "apiVersion": "node.k8s.io/v1",
                    "kind": "RuntimeClass",
                    "metadata": {"name": "nvidia"},
                    "handler": "nvidia",
                },
            ):
                assert post(doc, "", "") is None
            yield post
            server.child.kill()


def pod_of(workload):
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "pod"},
        "spec": workload["spec"]["template"]["spec"],
    }


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_api_server_accepts_every_object_and_its_pod(render, create, variant):
    objects = render(*VARIANTS[variant])
    assert len(objects) == (5 if variant == "everything" else 3)
    for doc in [*objects.values(), pod_of(objects["Deployment"])]:
        assert create(doc) is None


def test_the_load_test_job_is_accepted_and_a_lax_pod_is_not(root, create):
    job = yaml.safe_load((root / "deploy/ghz/job.yaml").read_text())
    assert create(job) is None
    lax = copy.deepcopy(pod_of(job))
    assert create(lax) is None
    del lax["spec"]["securityContext"]
    assert "violates PodSecurity" in create(lax)


def test_the_gpu_is_asked_for_unless_it_is_turned_off(render):
    for options, gpu in (([], True), (VARIANTS["cpu"], False)):
        objects = render(*options)
        pod = pod_of(objects["Deployment"])["spec"]
        server = pod["containers"][0]
        assert pod.get("runtimeClassName") == ("nvidia" if gpu else None)
        assert server["resources"]["limits"].get("nvidia.com/gpu") == (1 if gpu else None)
        assert ("--device=gpu" if gpu else "--device=cpu") in server["args"]
        assert objects["Service"]["spec"]["clusterIP"] == "None"


# In namespaces of its own, the server can have the chart's ports and paths, and only loopback.
POD = """
set -e
ip link set lo up
for folder in /run /etc; do mount -t tmpfs none $folder; mkdir $folder/narrowcast; done
cp "$0"/tls.* /etc/narrowcast
cp "$0/tls.crt" /etc/narrowcast/ca.crt
exec "$@"
"""
PROBE = f"""
import sys
sys.path = {sys.path}
from tests.support.wire import Stub
print(Stub("127.0.0.1:" + sys.argv[1]).is_serving(sys.argv[2]))
"""


@pytest.mark.parametrize(
    "variant", ["cpu", "everything", pytest.param("default", marks=pytest.mark.gpu)]
)
def test_the_server_starts_with_the_charts_exact_arguments(render, build_dir, tmp_path, variant):
    options = [] if variant == "default" else VARIANTS["cpu"]
    server, *clients = pod_of(render(*options, *VARIANTS[variant])["Deployment"])["spec"][
        "containers"
    ]
    self_signed(tmp_path)
    unshare = ["unshare", "--map-root-user", "--net", "--mount", "sh", "-c", POD, tmp_path]
    if subprocess.run([*unshare, "true"], capture_output=True).returncode != 0:
        pytest.skip("this machine allows no user namespaces, or has no ip command")
    with Process([*unshare, build_dir / "bin/narrowcast-server", *server["args"]]) as pod:
        pod.wait_until(lambda: "is ready" in pod.log())

        def inside(*command):
            enter = [
                "nsenter",
                f"--target={pod.child.pid}",
                "--user",
                "--net",
                "--mount",
                "--preserve-credentials",
            ]
            return subprocess.run(
                [*enter, *map(str, command)], check=True, capture_output=True, text=True
            ).stdout

        for name in ("startupProbe", "readinessProbe", "livenessProbe"):
            probe = server[name]["grpc"]
            assert (
                inside(sys.executable, "-c", PROBE, probe["port"], probe.get("service", ""))
                == "True\n"
            )
        tls = [
            f"--tls-{flag}=/etc/narrowcast/{file}"
            for flag, file in (("ca", "ca.crt"), ("cert", "tls.crt"), ("key", "tls.key"))
        ]
        cli = build_dir / "bin/narrowcast"
        assert (
            inside(
                cli,
                "convert",
                300,
                "--to=int8",
                "--server=127.0.0.1:50051",
                *(tls if clients else []),
            )
            == "127\n"
        )
        for client in clients:
            words = [
                word.replace("$(NARROWCAST_SERVER)", client["env"][0]["value"])
                for word in client["command"]
            ]
            assert "8 calls right and 0 failed" in inside(cli, *words[1:], "--calls=8")
        pod.child.kill()
