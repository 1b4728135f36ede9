"""Builds the images, starts a private cluster of one node, tests the chart on it, and removes it.

Other arguments go to pytest, such as -k tls. The node's logs stay in build/cluster/logs.
"""

import argparse
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

from cluster import cgroups

ROOT = Path(__file__).parent.parent
OUTPUT = ROOT / "build/cluster"
# When the first process of a PID namespace ends, the kernel ends the others and their mounts.
UNSHARE = ["unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
UNSHARE_ALL = [*UNSHARE, "--net", "--uts", "--ipc", "--cgroup"]


def parse_arguments() -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(prog="./dev cluster", description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("--gpu", action="store_true", help="give the node this machine's GPUs, and test on one")
    add("--image", type=existing, help="an archive from `docker save` to test, in place of a build")
    add("--loadtest-image", type=existing, help="the same, for the Dockerfile's loadtest target")
    add("--base", default="", help="an image to pull and build on, in place of an assembled one")
    add("--parts", type=existing, help="a copy of .toolchain/cluster, so that nothing is fetched")
    add("--build-only", action="store_true", help="only fetch the parts and build the images")
    add("--no-limits", action="store_true", help="make no cgroup, and so enforce no pod's limits")
    add("--shell", action="store_true", help="run a shell on the node in place of the tests")
    options, for_pytest = parser.parse_known_args()
    if options.parts and not (options.image and options.loadtest_image):
        parser.error("--parts needs --image and --loadtest-image, since a build fetches packages")
    return options, for_pytest


def existing(text: str) -> Path:
    if not Path(text).exists():
        raise argparse.ArgumentTypeError(f"{text!r} does not exist")
    return Path(text).resolve()


def check_machine() -> None:
    if os.geteuid() != 0:
        sys.exit("dev: the cluster needs root, for its namespaces, mounts and containers")
    for program in ("findmnt", "mount", "openssl", "unshare"):
        if not shutil.which(program):
            sys.exit(f"dev: the cluster needs {program}, which is not on PATH")
    trial = subprocess.run(
        [*UNSHARE_ALL, "mount", "-t", "tmpfs", "tmpfs", "/run"], capture_output=True, text=True
    )
    if trial.returncode != 0:
        sys.exit(
            "dev: the cluster needs namespaces and mounts of its own, and root may not make them "
            f"here ({trial.stderr.strip()}). Use a virtual machine or a privileged container."
        )
    if any(ROOT.is_relative_to(hidden) for hidden in ("/run", "/var/lib", "/var/log")):
        sys.exit(f"dev: the node has its own /run, /var/lib and /var/log, which would hide {ROOT}")


def run(*command: str | Path, environment: dict[str, str] | None = None) -> None:
    """Ends this program with the command's status if that fails."""
    if status := subprocess.run(command, cwd=ROOT, env=environment).returncode:
        sys.exit(status)


def build_image(name: str, base: str, *flags: str) -> Path:
    archive = OUTPUT / f"{name}.tar"
    run(*UNSHARE, "cluster/build_image.sh", archive, base, *flags)
    return archive


def run_node(options: argparse.Namespace, command: list[str]) -> None:
    logs = OUTPUT / "logs"
    shutil.rmtree(logs, ignore_errors=True)
    logs.mkdir(parents=True)
    limits = not options.no_limits and cgroups.can_enforce_limits()
    if not limits:
        print("dev: the node makes no cgroup, so pods have no limits, and their tests are skipped")
    with cgroups.made_below(cgroups.current_folders() if limits else []) as folders:
        # The user's other settings stay out, above all a KUBECONFIG or a proxy.
        environment = {
            "PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
            "TERM": os.getenv("TERM", "dumb"),
            "PYTHONPATH": os.getenv("PYTHONPATH", ""),
            "PYTHONUNBUFFERED": "1",
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "NODE_LIMITS": "1" if limits else "",
            "NODE_GPU": "1" if options.gpu else "",
        }
        node = [sys.executable, "-m", "cluster.node", options.image, options.loadtest_image]
        isolated = [*UNSHARE_ALL, "cluster/isolate.sh", options.parts, logs]
        run(*cgroups.entering(folders), *isolated, *node, *command, environment=environment)


def main() -> None:
    options, for_pytest = parse_arguments()
    check_machine()
    if options.gpu and not options.build_only and not Path("/dev/nvidiactl").exists():
        sys.exit("dev: --gpu needs NVIDIA's driver, and this machine has no /dev/nvidiactl")
    if not options.parts:
        run("cluster/fetch.sh", *(["nvidia"] if options.gpu else []))
        options.parts = ROOT / ".toolchain/cluster"
    architectures = f"--build-arg=CUDAARCHS={os.getenv('CUDAARCHS', '')}"
    options.image = options.image or build_image("narrowcast", options.base, architectures)
    options.loadtest_image = options.loadtest_image or build_image(
        "loadtest", options.base, "--target=loadtest"
    )
    if options.build_only:
        print(options.parts, options.image, options.loadtest_image, sep="\n")
        return
    # The other tests' conftest.py needs a build in the checkout, and these do not.
    tests = [sys.executable, "-m", "pytest", "--confcutdir=tests/cluster", "tests/cluster"]
    run_node(options, ["bash"] if options.shell else [*tests, "-v", "-raP", *for_pytest])


if __name__ == "__main__":
    # Leaving by an exception kills the namespaces, and removes the cgroups.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    main()
