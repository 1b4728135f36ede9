"""These tests run on the node of ./dev cluster, and never on a cluster of the user's."""

import itertools
import subprocess

import pytest

from cluster.node import HAS_GPU, HAS_LIMITS
from cluster.programs import LOGS, STATE, last_lines
from tests.cluster.kube import KUBECONFIG, Namespace

NUMBERS = itertools.count(1)


def pytest_runtest_setup(item):
    if not STATE.exists():
        pytest.exit("run these tests with ./dev cluster", returncode=2)
    if item.get_closest_marker("gpu") and not HAS_GPU:
        pytest.skip("needs --gpu")
    if item.get_closest_marker("memory") and not HAS_LIMITS:
        pytest.skip("this node enforces no limits")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    try:
        return (yield)
    except Exception:
        if namespace := item.funcargs.get("namespace"):
            describe(namespace)
        raise


def describe(namespace):
    """Prints what would explain a failure, since the cluster will be gone."""
    for name in ("containerd", "kubelet", "nvidia-device-plugin"):
        if (log := LOGS / f"{name}.log").exists():
            print(last_lines(log, 3))
    for arguments in (
        "get pods --output=wide",
        "get events --field-selector=type=Warning",
        "logs --selector=!none --all-containers --ignore-errors --prefix --tail=8",
    ):
        subprocess.run(["kubectl", KUBECONFIG, f"--namespace={namespace.name}", *arguments.split()])


@pytest.fixture
def namespace():
    namespace = Namespace(f"test-{next(NUMBERS)}")
    yield namespace
    namespace.kubectl("delete", "deployments,jobs", "--all", "--wait=false")
    namespace.kubectl("delete", "pods", "--all", "--grace-period=1", "--wait=false")
