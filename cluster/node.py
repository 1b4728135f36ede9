"""node.py IMAGE LOADTEST_IMAGE COMMAND...: starts Kubernetes, and then runs the command.

It runs under isolate.sh. There is no kube-proxy, so only headless Services carry calls.
"""

import json
import os
import resource
import secrets
import subprocess
import sys
import time
from pathlib import Path
from string import Template

from cluster.images import IMAGE, LOADTEST_IMAGE, load_image, load_pause_image
from cluster.programs import LOGS, STATE, Daemons, NodeError, last_lines, output_of, succeeds

ADDRESS = "10.88.0.1"
HAS_LIMITS, HAS_GPU = bool(os.getenv("NODE_LIMITS")), bool(os.getenv("NODE_GPU"))


def configure() -> None:
    """One key signs and identifies everything, and lives as long as the node."""
    output_of(
        *("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "2"),
        *("-subj", "/CN=node", "-addext", f"subjectAltName=IP:{ADDRESS}"),
        *("-keyout", STATE / "tls.key", "-out", STATE / "tls.crt"),
    )
    values = {
        "token": secrets.token_hex(),
        "limits": json.dumps(HAS_LIMITS),
        "no_limits": json.dumps(not HAS_LIMITS),
        "open_files": resource.getrlimit(resource.RLIMIT_NOFILE)[1],
        "oom_score": int(Path("/proc/self/oom_score_adj").read_text()),
    }
    for name in ("containerd.toml", "kubeconfig", "kubelet.yaml", "tokens.csv"):
        (STATE / name).write_text(Template((STATE / name).read_text()).substitute(values))
    (STATE / "kubeconfig").chmod(0o600)


def start_api_server(daemons: Daemons) -> None:
    daemons.start("etcd", "--data-dir=etcd")
    daemons.start(
        "kube-apiserver",
        "--etcd-servers=http://127.0.0.1:2379",
        f"--advertise-address={ADDRESS}",
        f"--bind-address={ADDRESS}",
        "--tls-cert-file=tls.crt",
        "--tls-private-key-file=tls.key",
        "--token-auth-file=tokens.csv",
        "--authorization-mode=RBAC",
        "--service-account-issuer=node",
        "--service-account-key-file=tls.crt",
        "--service-account-signing-key-file=tls.key",
        "--service-cluster-ip-range=10.96.0.0/24",
        "--kubelet-client-certificate=tls.crt",
        "--kubelet-client-key=tls.key",
        "--kubelet-preferred-address-types=InternalIP",
    )


def start_containerd(daemons: Daemons, images: dict[str, Path]) -> None:
    daemons.start("containerd", "--config=containerd.toml")
    daemons.wait_until(lambda: succeeds("ctr", "version"), "containerd answers")
    load_pause_image()
    for name, archive in images.items():
        load_image(archive, name)


def join_node(daemons: Daemons) -> None:
    daemons.wait_until(lambda: succeeds("kubectl", "get", "--raw=/readyz"), "the API is ready")
    controller = "--kubeconfig=kubeconfig", "--leader-elect=false", "--secure-port=0"
    volumes = "--flex-volume-plugin-dir=/var/lib/volume-plugins"
    daemons.start("kube-controller-manager", *controller, "--root-ca-file=tls.crt", volumes)
    daemons.start("kube-scheduler", *controller)
    daemons.start(
        "kubelet", "--kubeconfig=kubeconfig", "--config=kubelet.yaml", f"--node-ip={ADDRESS}"
    )
    daemons.start("coredns", "-conf=Corefile")
    ready = "kubectl", "wait", "--for=condition=Ready", "node/node", "--timeout=2s"
    daemons.wait_until(lambda: succeeds(*ready), "the node is ready")


def offer_gpus(daemons: Daemons) -> None:
    """The plugin names a pod's GPU in a variable, and the runtime adds what CDI lists for it."""
    hook = "--nvidia-cdi-hook-path=/run/parts/nvidia/nvidia-cdi-hook"
    output_of("nvidia-ctk", "cdi", "generate", "--output=/run/cdi/nvidia.yaml", hook)
    output_of("kubectl", "create", "--filename", STATE / "runtime-class.yaml")
    socket = Path("/var/lib/kubelet/device-plugins/kubelet.sock")
    daemons.wait_until(socket.exists, "the kubelet takes device plugins")
    daemons.start(
        "nvidia-device-plugin", "--device-discovery-strategy=nvml", "--container-driver-root=/"
    )
    count = r"--output=jsonpath={.status.allocatable.nvidia\.com/gpu}"
    daemons.wait_until(
        lambda: int(output_of("kubectl", "get", "node/node", count) or 0), "the node has a GPU"
    )


def main(image: str, loadtest_image: str, *command: str) -> int:
    began, daemons = time.monotonic(), Daemons()
    try:
        configure()
        start_api_server(daemons)
        start_containerd(daemons, {IMAGE: Path(image), LOADTEST_IMAGE: Path(loadtest_image)})
        join_node(daemons)
        if HAS_GPU:
            offer_gpus(daemons)
    except (NodeError, OSError) as error:
        for log in sorted(LOGS.glob("*.log")):
            print(last_lines(log, 4), file=sys.stderr)
        print(f"dev: the node did not start: {error}", file=sys.stderr)
        return 1
    print(f"dev: the node was ready after {time.monotonic() - began:.0f} s")
    return subprocess.run(command).returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
