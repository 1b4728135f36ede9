"""A real Prometheus, with the chart's rules and the dashboard's queries."""

import json
import shutil
import subprocess
import urllib.parse

import pytest
import yaml

from harness.processes import Process, fetch, free_address, is_listening, send_load, wait_until

needs_promtool = pytest.mark.skipif(not shutil.which("promtool"), reason="no promtool")

JOB = 'job="narrowcast", namespace="restricted", instance="a"'


@pytest.fixture
def gpu_like_server(start_server, build_dir):
    return start_server(
        program="faulty-server", env={"LD_LIBRARY_PATH": str(build_dir / "fake_nvml")}
    )


@pytest.fixture
def rules(render, tmp_path):
    objects = render("--set=serviceMonitor.enabled=true,prometheusRule.enabled=true")
    monitor, service = objects["ServiceMonitor"]["spec"], objects["Service"]
    assert monitor["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert monitor["endpoints"][0]["port"] in [port["name"] for port in service["spec"]["ports"]]
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(objects["PrometheusRule"]["spec"]))
    return objects["PrometheusRule"]["spec"]["groups"][0]["rules"]


@needs_promtool
def test_promtool_passes_the_metrics_and_nvml_is_read(gpu_like_server):
    subprocess.run(
        ["promtool", "check", "metrics"], input=gpu_like_server.scrape().encode(), check=True
    )
    names = "gpu_memory_used_bytes", "gpu_memory_total_bytes", "gpu_utilization_ratio"
    assert [gpu_like_server.metric(name, device="cuda:0") for name in names] == [3000, 8000, 0.25]


def test_a_mig_instance_reports_its_memory_and_no_utilization(start_server, build_dir):
    env = {"LD_LIBRARY_PATH": str(build_dir / "fake_nvml"), "NARROWCAST_FAKE_MIG": "1"}
    server = start_server(program="faulty-server", env=env)
    assert server.metric("gpu_memory_total_bytes") == 8000
    assert "narrowcast_gpu_utilization_ratio{" not in server.scrape()


@pytest.mark.gpu
def test_the_real_nvml_is_read(server):
    assert 0 < server.metric("gpu_memory_used_bytes") < server.metric("gpu_memory_total_bytes")


@needs_promtool
def test_each_alert_fires_on_its_trouble_and_not_without_it(rules, tmp_path, root):
    healthy = {
        "ready{}": "1x40",
        "start_time_seconds{}": "5x40",
        'requests_total{code="OK"}': "0+1000x40",
        'requests_total{code="UNAVAILABLE"}': "0+1x40",
        "queued_calls{}": "0 9 " * 20,
        "stalled_calls_total{}": "0x20 1x20",
        "gpu_memory_used_bytes{}": "50x40",
        "gpu_memory_total_bytes{}": "100x40",
    }
    troubles = {
        "NarrowcastDown": {"ready{}": "0x40"},
        "NarrowcastRestarting": {"start_time_seconds{}": "5x10 660x3 900x30"},
        "NarrowcastFailingCalls": {'requests_total{code="UNAVAILABLE"}': "0+50x40"},
        "NarrowcastOverloaded": {"queued_calls{}": "9x40"},
        "NarrowcastStalledClients": {"stalled_calls_total{}": "0+1x40"},
        "NarrowcastGpuMemoryLow": {"gpu_memory_used_bytes{}": "99x40"},
    }
    assert [rule["alert"] for rule in rules] == list(troubles)
    assert all(f"`{name}`" in (root / "docs/operations.md").read_text() for name in troubles)

    def case(alert, trouble):
        series = [
            {"series": "narrowcast_" + name.replace("{", "{" + JOB + ","), "values": values.strip()}
            for name, values in (healthy | trouble).items()
        ]
        firing = [{"labels": f'{{alertname="{alert}"}}', "value": 1}] if alert else []
        check = {
            "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
            "eval_time": "30m",
            "exp_samples": firing,
        }
        return {"interval": "1m", "input_series": series, "promql_expr_test": [check]}

    tests = [case(alert, trouble) for alert, trouble in {"": {}, **troubles}.items()]
    # The window begins at time 0. Only the starts within it count, and it takes three.
    for alert, starts in (
        ("", "5x10 660x30"),
        ("", "-9000x10 660x3 900x30"),
        ("NarrowcastRestarting", "-9000x10 660x3 900x3 1140x30"),
    ):
        tests.append(case(alert, {"start_time_seconds{}": starts}))
    (tmp_path / "tests.yaml").write_text(
        yaml.safe_dump({"rule_files": ["rules.yaml"], "tests": tests})
    )
    subprocess.run(["promtool", "check", "rules", "rules.yaml"], cwd=tmp_path, check=True)
    subprocess.run(["promtool", "test", "rules", "tests.yaml"], cwd=tmp_path, check=True)


def test_every_dashboard_query_returns_data(gpu_like_server, rules, build_dir, root, tmp_path):
    targets = [
        {"targets": [gpu_like_server.address_of("metrics")], "labels": {"namespace": "restricted"}}
    ]
    scrape = {"job_name": "narrowcast", "scrape_interval": "200ms", "static_configs": targets}
    (tmp_path / "prometheus.yaml").write_text(
        yaml.safe_dump({"scrape_configs": [scrape], "rule_files": ["rules.yaml"]})
    )
    dashboard = json.loads((root / "deploy/grafana/narrowcast.json").read_text())
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    assert len(queries) > 12
    address = free_address()

    def numbers(query):
        query = (
            query.replace("$__rate_interval", "1m")
            .replace("$job", "narrowcast")
            .replace("$instance", ".*")
        )
        results = json.loads(
            fetch(f"http://{address}/api/v1/query?query={urllib.parse.quote(query)}")
        )
        return [result for result in results["data"]["result"] if result["value"][1] != "NaN"]

    flags = f"--config.file={tmp_path}/prometheus.yaml", f"--storage.tsdb.path={tmp_path}/data"
    with Process(["prometheus", *flags, f"--web.listen-address={address}"]) as prometheus:
        prometheus.wait_until(
            lambda: is_listening(address) and "ready to receive" in prometheus.log()
        )
        wait_until(lambda: numbers("up == 1"), "it has scraped")
        send_load(build_dir, gpu_like_server.address, size="1KiB,1MiB", concurrency=4, duration=1)
        assert [query for query in queries if not numbers(query)] == []
