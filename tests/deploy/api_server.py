"""A real kube-apiserver on loopback, with no controllers and no nodes."""

import json
import ssl
import subprocess
import urllib.error
import urllib.request
from contextlib import contextmanager

from harness.processes import Process, free_address, is_listening
from tests.deploy.certificates import issue

PLURALS = {
    "NetworkPolicy": "networkpolicies",
    "PriorityClass": "priorityclasses",
    "RuntimeClass": "runtimeclasses",
}
RESTRICTED = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
CLUSTER_OBJECTS = [
    {
        "apiVersion": "v1",
        "kind": "Namespace",
        "metadata": {"name": "restricted", "labels": RESTRICTED},
    },
    {
        "apiVersion": "node.k8s.io/v1",
        "kind": "RuntimeClass",
        "metadata": {"name": "nvidia"},
        "handler": "nvidia",
    },
    {
        "apiVersion": "scheduling.k8s.io/v1",
        "kind": "PriorityClass",
        "metadata": {"name": "urgent"},
        "value": 1000,
    },
]


class Api:
    """An administrator's view of the namespace "restricted", which enforces that security level."""

    def __init__(self, address, folder):
        self._url, self._folder = f"https://{address}", folder
        context = ssl.create_default_context(cafile=folder / "tls.crt")
        self._opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
        )
        cluster = {"server": self._url, "certificate-authority": "tls.crt"}
        config = {
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": "secret"}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        (folder / "kubeconfig").touch(0o600)
        (folder / "kubeconfig").write_text(json.dumps(config))

    def _open(self, path, body=None):
        headers = {"Authorization": "Bearer secret", "Content-Type": "application/json"}
        data = body and json.dumps(body).encode()
        return self._opener.open(
            urllib.request.Request(self._url + path, data, headers), timeout=60
        )

    def complaint(self, path, body=None):
        """The request's refusal or warning, if it has one."""
        try:
            with self._open(path, body) as response:
                return response.headers.get("Warning")
        except urllib.error.HTTPError as error:
            return error.read().decode()

    def create(self, doc, namespace="/namespaces/restricted", dry_run="&dryRun=All"):
        """Creates an object, strictly. Returns any complaint."""
        group = "/api/v1" if doc["apiVersion"] == "v1" else f"/apis/{doc['apiVersion']}"
        plural = PLURALS.get(doc["kind"], doc["kind"].lower() + "s")
        return self.complaint(f"{group}{namespace}/{plural}?fieldValidation=Strict{dry_run}", doc)

    def deployment(self, name):
        with self._open(f"/apis/apps/v1/namespaces/restricted/deployments/{name}") as response:
            return json.load(response)

    def helm(self, *arguments):
        cluster = f"--kubeconfig={self._folder}/kubeconfig", "--namespace=restricted"
        subprocess.run(["helm", *cluster, *arguments], check=True, timeout=120)


@contextmanager
def running_api_server(folder):
    issue(folder, "subjectAltName=IP:127.0.0.1")
    (folder / "tokens").write_text("secret,admin,admin,system:masters\n")
    store, peer, address = (free_address() for _ in range(3))
    etcd = ["etcd", f"--data-dir={folder}/etcd", f"--listen-peer-urls=http://{peer}"]
    etcd += [f"--{kind}-client-urls=http://{store}" for kind in ("listen", "advertise")]
    apiserver = [
        "kube-apiserver",
        f"--etcd-servers=http://{store}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        f"--secure-port={address.split(':')[1]}",
        f"--tls-cert-file={folder}/tls.crt",
        f"--tls-private-key-file={folder}/tls.key",
        f"--token-auth-file={folder}/tokens",
        f"--service-account-key-file={folder}/tls.crt",
        f"--service-account-signing-key-file={folder}/tls.key",
        "--service-account-issuer=test",
        "--service-cluster-ip-range=10.0.0.0/24",
        "--disable-admission-plugins=ServiceAccount",
    ]
    api = Api(address, folder)
    with Process(etcd) as database:
        database.wait_until(lambda: is_listening(store))
        with Process(apiserver) as server:
            server.wait_until(lambda: is_listening(address) and api.complaint("/readyz") is None)
            for doc in CLUSTER_OBJECTS:
                assert api.create(doc, "", "") is None
            yield api
            server.child.kill()
