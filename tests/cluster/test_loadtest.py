"""The ghz Job, and the commands with which the docs fetch its results."""

import re

import yaml

from cluster.images import CHART
from cluster.programs import output_of
from harness.processes import wait_until
from tests.cluster.kube import KUBECONFIG, ON_CPU

JOB = "jobs/narrowcast-loadtest"
LOADS = ["large", "mixed", "small"]


def run_job(namespace, folder):
    """Returns whether it succeeded. Its reports are fetched into the folder after it has ended."""
    job = yaml.safe_load((CHART.parent.parent / "ghz/job.yaml").read_text())
    [ghz] = job["spec"]["template"]["spec"]["initContainers"]
    ghz["resources"]["requests"]["cpu"] = "50m"
    ghz["args"] += ["--duration=3s"]
    namespace.apply(job)
    endings = {"succeeded", "failed"}
    ending = wait_until(lambda: endings & namespace.get(JOB)["status"].keys(), "it ends", 600)
    fetch = f'kubectl "$@" logs {JOB} -c reports | base64 -d | tar -xz -C "$0"'
    output_of("bash", "-o", "pipefail", "-c", fetch, folder, KUBECONFIG, f"-n={namespace.name}")
    assert sorted(report.stem for report in folder.iterdir()) == LOADS
    return ending == {"succeeded"}


def test_every_call_succeeds_and_the_reports_outlast_the_job(namespace, tmp_path):
    servers = namespace.install(*ON_CPU)
    assert run_job(namespace, tmp_path)
    log = namespace.kubectl("logs", JOB)
    print(log)
    counts = dict(re.findall(r"(\w+): (\d+) calls, all OK", log))
    for load in LOADS:
        assert f"const count = {counts[load]};" in (tmp_path / f"{load}.html").read_text()
    served = [server.calls() for server in servers]
    assert min(served) > 0
    assert sum(served) == sum(map(int, counts.values()))


def test_failed_calls_fail_the_job_and_are_in_its_reports(namespace, tmp_path):
    namespace.install(*ON_CPU, "--set=server.maxMessageBytes=512KiB")
    assert not run_job(namespace, tmp_path)
    assert "large: not all of" in namespace.kubectl("logs", JOB)
    assert "ResourceExhausted" in (tmp_path / "large.html").read_text()
