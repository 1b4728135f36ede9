"""An upgrade with the chart's timing fails no call, though clients see a stale list of pods."""

import json
import signal
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from harness.processes import bench_command, wait_until
from narrowcast import Client, Error
from tests.deploy.caching_dns import CachingDns
from tests.deploy.rollout import Rollout
from tests.support.wire import Stub, cast

DNS_CACHE_SECONDS = 30
STOCK_SECONDS_BETWEEN_LOOKUPS = 30
FAST = 15
# Our clients' ten attempts span 4.3 s, which would hide a sped-up outage. Five span 0.3 s.
ATTEMPTS = {1: 10, FAST: 5}
VALUES = {"default": [], "cpu": ["--values=values-cpu.yaml"]}


def outcomes(call, stop):
    counts = Counter()
    while not stop.wait(0.005):
        try:
            counts["right" if call() else "wrong"] += 1
        except Error as error:
            counts[error.code] += 1
        except grpc.RpcError as error:
            counts[error.code().name] += 1
    return counts


@pytest.fixture
def roll(render, start_server, build_dir, monkeypatch):
    """Rolls under load from three clients, and returns how the calls of each ended."""
    monkeypatch.setenv("no_grpc_proxy", "narrowcast.test")

    def under_load(rollout, dns, speed):
        target = f"dns://127.0.0.1:{dns.port}/narrowcast.test:{rollout.port}"
        options = {"size": "1KiB", "concurrency": 2, "timeout": 30, "duration": 600}
        command = bench_command(build_dir, target, attempts=ATTEMPTS[speed], **options)
        between_lookups = STOCK_SECONDS_BETWEEN_LOOKUPS * 1000 // speed
        stock = Stub(
            target,
            lb_policy_name="round_robin",
            dns_min_time_between_resolutions_ms=between_lookups,
        )
        stop = threading.Event()
        with (
            stock.channel,
            Client(target, timeout=30, max_attempts=ATTEMPTS[speed]) as client,
            subprocess.Popen(command, stdout=subprocess.PIPE) as bench,
            ThreadPoolExecutor() as threads,
        ):
            calls = {
                "python": lambda: client.convert([300], "int8").tolist() == [127],
                "stock": lambda: stock.convert(cast([300]), timeout=30).output.data == b"\x7f",
            }
            loads = {name: threads.submit(outcomes, call, stop) for name, call in calls.items()}
            try:
                for pod in rollout.old:
                    wait_until(lambda s=pod.server: s.metric("requests_total") > 500, "it has load")
                rollout.run()
                time.sleep(dns.seconds / 2)
            finally:
                stop.set()
                bench.send_signal(signal.SIGINT)
            report = json.loads(bench.communicate()[0])
        counts = {name: load.result() for name, load in loads.items()}
        return counts | {"bench": +Counter(right=report["calls"], failed=report["failures"])}

    def run(speed, *options):
        with CachingDns(DNS_CACHE_SECONDS / speed) as dns:
            rollout = Rollout(render(*options)["Deployment"], speed, dns, start_server)
            counts = under_load(rollout, dns, speed)
        print(counts)
        assert [pod.server.child.returncode for pod in rollout.old] == [0, 0]
        for pod in rollout.new:
            pod.server.child.kill()  # It would wait out the drain delay.
            pod.server.child.wait()
        return counts

    return run


@pytest.mark.parametrize("speed", [FAST, pytest.param(1, marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize("values", VALUES)
def test_a_rollout_behind_a_dns_cache_fails_no_call(roll, values, speed):
    counts = roll(speed, *VALUES[values])
    # gRPC cancels a call that arrives just as a server stops, and the stock client never retries.
    assert counts["stock"].pop("CANCELLED", 0) <= 2
    for client in counts.values():
        assert client.keys() == {"right"}, counts


@pytest.mark.parametrize("speed", [FAST, pytest.param(1, marks=pytest.mark.exhaustive)])
def test_without_the_wait_every_client_loses_calls(roll, speed):
    counts = roll(speed, "--set=minReadySeconds=0")
    assert counts["bench"]["failed"] > 0
    assert counts["python"]["UNAVAILABLE"] > 0
    assert counts["stock"]["UNAVAILABLE"] > 0
