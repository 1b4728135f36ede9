"""kubectl and helm, as a user runs them, in one namespace of the private cluster."""

import json
import re
import ssl
import urllib.request

import yaml

from cluster.images import CHART, IMAGE
from cluster.node import ADDRESS
from cluster.programs import STATE, output_of
from harness.processes import wait_until

KUBECONFIG = f"--kubeconfig={STATE}/kubeconfig"
GROUPS = {"deployments": "apis/apps/v1", "jobs": "apis/batch/v1"}
FATAL_EVENTS = {"Failed", "FailedCreate", "FailedCreatePodSandBox", "UnexpectedAdmissionError"}
SERVER = "--server=narrowcast:50051"
# Small requests, so that the pods fit on a machine with two cores.
ON_CPU = f"--values={CHART}/values-cpu.yaml", "--set=resources.requests.cpu=50m"
ONE_REPLICA = "--set=replicaCount=1,minReadySeconds=0"


def containers_in(status):
    return status.get("initContainerStatuses", []) + status.get("containerStatuses", [])


class Pod:
    def __init__(self, namespace, name):
        self.namespace, self.name = namespace, name

    def status(self):
        return self.namespace.get(f"pods/{self.name}")["status"]

    def container(self, name="server"):
        """Its status, or {} if it has none yet."""
        return next((c for c in containers_in(self.status()) if c["name"] == name), {})

    def log(self):
        return self.namespace.kubectl("logs", self.name)

    def run(self, *command, container="server"):
        return self.namespace.kubectl("exec", self.name, f"-c={container}", "--", *command)

    def metric(self, name, label=""):
        """The sum of a server's series of that name, or of those with the label."""
        url = f"http://{self.status()['podIP']}:9464/metrics"
        with urllib.request.urlopen(url, timeout=60) as response:
            series = re.findall(
                rf"(?m)^narrowcast_{name}({{.*}})? (\S+)$", response.read().decode()
            )
        return sum(float(value) for labels, value in series if label in labels)

    def calls(self):
        return self.metric("requests_total", 'code="OK"')

    def wait_for_calls(self):
        before = self.calls()
        wait_until(lambda: self.calls() > before + 100, f"{self.name} serves more calls")

    def signal(self, container, name):
        """From the node, since a container's first process cannot kill itself."""
        identity = self.container(container)["containerID"].removeprefix("containerd://")
        output_of("ctr", "--namespace=k8s.io", "tasks", "kill", f"--signal={name}", identity)

    def ending(self, seconds=180):
        """Waits for a pod from `Namespace.start` to end, and returns how it did."""
        return wait_until(
            lambda: self.container("main").get("state", {}).get("terminated"),
            f"{self.name} has ended",
            seconds,
        )

    def stop_load(self):
        """Ends a `narrowcast bench` that must still be running. Every call must have been right."""
        assert "running" in self.container("main")["state"], self.log()
        self.signal("main", "SIGTERM")
        assert self.ending()["exitCode"] == 0, self.log()
        report = json.loads(self.log())
        print(report)
        assert report["calls"] > 0
        assert report["failures"] == 0
        return report


class Namespace:
    """It enforces the restricted Pod Security level. Its one release is named narrowcast."""

    def __init__(self, name):
        self.name = name
        self.kubectl("create", "namespace", name)
        self.kubectl("label", "namespace", name, "pod-security.kubernetes.io/enforce=restricted")
        wait_until(lambda: self.get("serviceaccounts")["items"], "the namespace has its account")

    def kubectl(self, *arguments, stdin=""):
        return output_of("kubectl", KUBECONFIG, f"--namespace={self.name}", *arguments, stdin=stdin)

    def helm(self, *arguments):
        return output_of("helm", KUBECONFIG, f"--namespace={self.name}", *arguments)

    def get(self, path):
        """Such as "pods/NAME". Polling with kubectl would take much of a small machine's CPU."""
        group = GROUPS.get(path.split("/")[0], "api/v1")
        [user] = yaml.safe_load((STATE / "kubeconfig").read_text())["users"]
        request = urllib.request.Request(
            f"https://{ADDRESS}:6443/{group}/namespaces/{self.name}/{path}",
            headers={"Authorization": f"Bearer {user['user']['token']}"},
        )
        trust = ssl.create_default_context(cafile=STATE / "tls.crt")
        with urllib.request.urlopen(request, context=trust, timeout=60) as response:
            return json.load(response)

    def apply(self, doc):
        self.kubectl("apply", "--filename=-", stdin=json.dumps(doc))

    def install(self, *options):
        """Installs or upgrades, and returns the server's pods once all are ready and up to date."""
        self.helm("upgrade", "--install", "narrowcast", CHART, *options)
        return self.ready_servers()

    def ready_servers(self):
        return wait_until(self._servers_if_ready, "the replicas are ready", seconds=420)

    def _servers_if_ready(self):
        pods = self.get("pods?labelSelector=app.kubernetes.io/name=narrowcast")["items"]
        servers = [Pod(self, pod["metadata"]["name"]) for pod in pods]
        for pod in pods:
            assert not any(c["restartCount"] for c in containers_in(pod["status"])), "one crashed"
        for event in self.get("events?fieldSelector=type=Warning")["items"]:
            assert event["reason"] not in FATAL_EVENTS, event["message"]
        deployment = self.get("deployments/narrowcast")
        status, wanted = deployment["status"], deployment["spec"]["replicas"]
        counts = {len(servers), status.get("updatedReplicas"), status.get("readyReplicas")}
        is_current = status.get("observedGeneration") == deployment["metadata"]["generation"]
        return is_current and counts == {wanted} and servers

    def helm_test(self):
        log = self.helm("test", "narrowcast", "--logs")
        assert "300 -2.5 7 as int8 is 127 -2 7," in log

    def start(self, name, *command, secret=None, cpu="1", memory="256Mi"):
        """A pod that runs a command of our image. The Secret's files are in /secret."""
        container = {
            "name": "main",
            "image": IMAGE,
            "command": command,
            "resources": {"requests": {"cpu": "10m"}, "limits": {"cpu": cpu, "memory": memory}},
            "securityContext": {
                "runAsNonRoot": True,
                "allowPrivilegeEscalation": False,
                "capabilities": {"drop": ["ALL"]},
                "seccompProfile": {"type": "RuntimeDefault"},
            },
        }
        spec = {"restartPolicy": "Never", "containers": [container]}
        if secret:
            container["volumeMounts"] = [{"name": "secret", "mountPath": "/secret"}]
            spec["volumes"] = [{"name": "secret", "secret": {"secretName": secret}}]
        self.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec})
        return Pod(self, name)

    def start_load(self, *flags, secret=None):
        """Steady calls through the Service, each checked. The CPU limit keeps them light."""
        load = "--size=1KiB,256KiB", "--concurrency=8", "--duration=10m", "--json"
        command = "narrowcast", "bench", SERVER, *load, *flags
        return self.start("load", *command, secret=secret, cpu="100m")
