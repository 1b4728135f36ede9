"""The real programs, run with the exact commands of the chart's containers."""

import os
import shutil
import subprocess
import sys
from contextlib import ExitStack

import pytest

from harness.processes import Process
from tests.deploy.certificates import issue
from tests.deploy.helm import pod_of, server_of

CPU = "--values=values-cpu.yaml"
TLS = "--set=tls.secretName=server"
MUTUAL_TLS = f"{TLS},tls.requireClientCertificate=true"
HOST = "narrowcast.restricted.svc"

# With a network of its own, the server can have the chart's ports, and only loopback. Each
# container has mounts of its own too, and its first argument is a folder with its etc/ and run/.
NEW_POD = ["unshare", "--map-root-user", "--net", "sh", "-ec", 'ip link set lo up; exec "$@"', "-"]
MOUNT = 'for name in run etc; do mount --bind "$0/$name" /$name; done; exec "$@"'
NEW_CONTAINER = ["unshare", "--mount", "sh", "-ec", MOUNT]
PROBE = f"""
import sys
sys.path = {sys.path}
from tests.support.wire import Stub
print(Stub("127.0.0.1:" + sys.argv[1]).is_serving(sys.argv[2]))
"""


class Node:
    """Stands in for a kubelet. Each folder in `secrets` is a Secret."""

    def __init__(self, folder, build_dir):
        self.folder, self.programs = folder, build_dir / "bin"
        self.secrets = folder / "secrets"
        self.secrets.mkdir()
        self.processes = ExitStack()
        self._server = None

    def _files_of(self, pod, container):
        files = self.folder / container["name"]
        for name in ("etc", "run"):
            (files / name).mkdir(parents=True, exist_ok=True)
        (files / "etc/hosts").write_text(f"127.0.0.1 {HOST}\n")
        volumes = {volume["name"]: volume for volume in pod["volumes"] or []}
        for mount in container["volumeMounts"] or []:
            target = files / mount["mountPath"].lstrip("/")
            target.parent.mkdir(exist_ok=True)
            if secret := volumes[mount["name"]].get("secret"):
                source = self.secrets / secret["secretName"]
                every_key = [{"key": file.name, "path": file.name} for file in source.iterdir()]
                target.mkdir(exist_ok=True)
                for item in secret.get("items", every_key):
                    shutil.copy(source / item["key"], target / item["path"])
            elif not target.exists():
                shared = self.folder / "volumes" / mount["name"]
                shared.mkdir(parents=True, exist_ok=True)
                target.symlink_to(shared)
        return files

    def start_server(self, pod):
        server = server_of(pod)
        command = [self.programs / "narrowcast-server", *server["args"]]
        process = Process([*NEW_POD, *NEW_CONTAINER, self._files_of(pod, server), *command])
        self._server = self.processes.enter_context(process)
        self.processes.callback(process.child.kill)  # It would wait out the drain delay.
        process.wait_until(lambda: "is ready" in process.log())

    def run(self, *command):
        """In the server's network."""
        enter = ["nsenter", f"--target={self._server.child.pid}", "--user", "--net"]
        return subprocess.run(
            [*enter, "--preserve-credentials", *map(str, command)],
            env=os.environ | {"PATH": f"{self.programs}{os.pathsep}{os.environ['PATH']}"},
            capture_output=True,
            text=True,
            timeout=120,
        )

    def run_container(self, pod, container, *extra):
        words = [*container["command"], *container.get("args", []), *extra]
        for variable in container.get("env", []):
            words = [word.replace(f"$({variable['name']})", variable["value"]) for word in words]
        return self.run(*NEW_CONTAINER, self._files_of(pod, container), *words)

    def helm_test(self, objects):
        pod = objects["Pod"]["spec"]
        return self.run_container(pod, pod["containers"][0])


@pytest.fixture
def node(tmp_path, build_dir):
    if subprocess.run([*NEW_POD, "true"], capture_output=True).returncode != 0:
        pytest.skip("this machine allows no user namespaces, or has no ip command")
    node = Node(tmp_path, build_dir)
    with node.processes:
        yield node


def server_pod(objects):
    return pod_of(objects["Deployment"])["spec"]


def assert_passes(done):
    assert done.returncode == 0, done.stdout + done.stderr
    assert "as int8 is 127 -2 7," in done.stdout


@pytest.mark.parametrize(
    "options",
    [
        pytest.param([], id="default", marks=pytest.mark.gpu),
        pytest.param([CPU], id="cpu"),
        pytest.param([CPU, TLS], id="TLS"),
        pytest.param([CPU, MUTUAL_TLS, "--set=server.maxMessageBytes=33554432"], id="mutual TLS"),
        pytest.param(
            [CPU, "--set=server.logLevel=debug,server.logFormat=json,server.transport=grpc"],
            id="logs and transport",
        ),
    ],
)
def test_the_server_passes_its_probes_and_the_helm_test(render, node, options):
    authority = issue(node.secrets / "authority")
    secret = issue(node.secrets / "server", f"subjectAltName=DNS:{HOST}", issuer=authority)
    if MUTUAL_TLS in options:
        shutil.copy(authority / "tls.crt", secret / "ca.crt")
    objects = render(*options)
    node.start_server(server_pod(objects))
    for name in ("startupProbe", "readinessProbe", "livenessProbe"):
        probe = server_pod(objects)["containers"][0][name]["grpc"]
        done = node.run(sys.executable, "-c", PROBE, probe["port"], probe.get("service", ""))
        assert done.stdout == "True\n", done.stderr
    assert_passes(node.helm_test(objects))


def test_the_helm_test_takes_another_server_name_and_a_clients_own_certificate(render, node):
    for_servers, for_clients = issue(node.secrets / "a"), issue(node.secrets / "b")
    secret = issue(node.secrets / "server", "subjectAltName=DNS:other.example", issuer=for_servers)
    shutil.copy(for_clients / "tls.crt", secret / "ca.crt")
    issue(node.secrets / "tester", issuer=for_clients)
    settings = ["--set=tests.serverName=other.example", "--set=tests.clientSecretName=tester"]
    objects = render(CPU, MUTUAL_TLS, *settings)
    node.start_server(server_pod(objects))
    assert_passes(node.helm_test(objects))

    for only_one in settings:
        objects = render(CPU, MUTUAL_TLS, only_one)
        arguments = objects["Pod"]["spec"]["containers"][0]["args"]
        arguments[arguments.index("--attempts=100")] = "--attempts=1"
        done = node.helm_test(objects)
        assert done.returncode != 0
        assert "is unavailable" in done.stderr


def test_the_helm_test_fails_on_a_wrong_value(render, node):
    objects = render(CPU)
    node.start_server(server_pod(objects))
    pod = objects["Pod"]["spec"]
    done = node.run_container(pod, pod["containers"][0], "--overflow=wrap")
    assert done.returncode != 0
    assert "is 44 -2 7, and should be 127 -2 7" in done.stdout


def test_a_sidecar_reaches_the_server_through_shared_memory_whatever_its_tls(render, node):
    secret = issue(node.secrets / "server")
    shutil.copy(secret / "tls.crt", secret / "ca.crt")
    pod = server_pod(render(CPU, MUTUAL_TLS, "--values=values-sidecar.yaml"))
    node.start_server(pod)
    done = node.run_container(pod, pod["containers"][0], "--calls=8")
    assert "8 calls right and 0 failed" in done.stdout, done.stderr
