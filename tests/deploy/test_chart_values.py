"""The schema refuses mistakes, and values for the released chart keep their meaning."""

import json
import re
import shutil

import pytest
import yaml

from tests.deploy.helm import RefusedError, server_of, template

MISTAKES = {
    "server.drainDelaySeconds=10s": "'/server/drainDelaySeconds': '10s' does not match",
    "server.shutdownTimeoutSeconds=2.5": "'/server/shutdownTimeoutSeconds': '2.5' does not match",
    "server.maxInflightBytes=1.5GiB": "'/server/maxInflightBytes': '1.5GiB' does not match",
    "server.logLevel=verbose": "must be one of 'debug', 'info', 'warning', 'error'",
    "server.extraArgs=--streams=4": "'/server/extraArgs': got string",
    "tls.secretname=x": "'/tls': additional properties 'secretname' not allowed",
    "tls.requireClientCertificate=no": "'/tls/requireClientCertificate': value must be one of",
    "tls.requireClientCertificate=true": "needs tls.secretName",
    "replicas=3": "additional properties 'replicas' not allowed",
    "replicaCount=-1": "'/replicaCount': minimum",
    "resources.limit.memory=1Gi": "additional properties 'limit' not allowed",
    "regions.size=8GiB": "'/regions/size': '8GiB' does not match",
    "image.digest=abc": "'/image/digest': 'abc' does not match",
    "image.repository=": "image.repository must name an image",
    "service.type=Headless": "must be one of 'ClusterIP', 'NodePort', 'LoadBalancer'",
    "env.NAME=value": "'/env': got object",
    r"podLabels.app\.kubernetes\.io/name=x": "podLabels sets app.kubernetes.io/name",
    r"commonLabels.app\.kubernetes\.io/instance=x": "commonLabels sets app.kubernetes.io/instance",
}

ALL_OBJECTS = ",".join(
    f"{group}.enabled=true"
    for group in ("autoscaling", "networkPolicy", "serviceMonitor", "prometheusRule", "regions")
)
RELEASED_VALUES = {
    "numbers for text": """
        image: {tag: 1.5}
        server: {maxInflightBytes: 4294967296, maxMessageBytes: 1048576}
        regions: {size: 8589934592}
        resources: {requests: {cpu: 0.5}, limits: {cpu: 8, memory: 9Gi}}
        tls: {secretName: 2024, requireClientCertificate: 1}
    """,
    "text for numbers": """
        replicaCount: "3"
        gpu: {count: "2"}
        server: {drainDelaySeconds: "0", shutdownTimeoutSeconds: "5", maxConnectionAgeSeconds: "9"}
        autoscaling: {minReplicas: "1", maxReplicas: "3", targetCPUUtilizationPercentage: "150"}
        podDisruptionBudget: {enabled: "true"}
    """,
    "units": """
        server: {maxInflightBytes: 3 gb, maxMessageBytes: 32Mi}
        resources: {limits: {memory: 7G}}
        regions: {size: 500M}
        serviceMonitor: {interval: 1m30s}
    """,
    "percentages": """
        strategy: {rollingUpdate: {maxSurge: 25%, maxUnavailable: 0%}}
        podDisruptionBudget: {maxUnavailable: 50%}
    """,
    "nulls": """
        strategy: {type: Recreate, rollingUpdate: null}
        resources: {requests: null, limits: {memory: null, cpu: "2"}}
        gpu: {runtimeClassName: null}
        image: {tag: null, pullPolicy: null}
        server: {extraArgs: null, maxConnectionAgeSeconds: null}
        networkPolicy: {scrapers: null}
        tls: {secretName: null}
        tolerations: null
        affinity: null
        podAnnotations: null
    """,
    "empty strings": """
        gpu: {runtimeClassName: ""}
        image: {pullPolicy: ""}
        serviceMonitor: {interval: ""}
    """,
    "Kubernetes objects": """
        image: {repository: "registry.example:5000/narrowcast", tag: "0.1.0@sha256:abc"}
        imagePullSecrets: [{name: pull}]
        server: {extraArgs: [--streams=4], maxInflightBytes: 1GiB}
        resources: {limits: {nvidia.com/gpu: 4, hugepages-2Mi: 1Gi}, claims: [{name: gpu}]}
        podAnnotations: {prometheus.io/port: "9464", note: "two\\nlines"}
        nodeSelector: {pool: gpu, spot: "false"}
        affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{}]}}
        tolerations: [{operator: Exists, tolerationSeconds: 60}]
        networkPolicy: {clients: [{ipBlock: {cidr: 192.0.2.0/24}}]}
        serviceMonitor: {labels: {release: prometheus, app.kubernetes.io/instance: prometheus}}
        regions: {clients: [{name: app, image: app, env: [{name: A, value: b}], tty: true}]}
    """,
}


def meaning(objects):
    """The objects without empty fields and versions, and as the release would have put them."""

    def prune(value):
        if isinstance(value, dict):
            if value.keys() == {"port"}:
                value["port"] = {"grpc": 50051, "metrics": 9464}.get(value["port"], value["port"])
            if value.get("name") == "server" and value["image"] == f"narrowcast:{version}":
                value["image"] = "narrowcast"
            for field in ("app.kubernetes.io/version", "targetPort"):
                value.pop(field, None)
            return {k: prune(v) for k, v in value.items() if v not in (None, [], {})}
        return [prune(item) for item in value] if isinstance(value, list) else value

    version = objects["Deployment"]["metadata"]["labels"]["app.kubernetes.io/version"]
    pod = objects["Deployment"]["spec"]["template"]["spec"]
    server = server_of(pod)
    server["env"] = [entry for entry in server.get("env", []) if entry["name"] != "LD_LIBRARY_PATH"]
    if server.pop("restartPolicy", None):
        pod["containers"][:0] = pod.pop("initContainers")
    if objects.pop("Pod", None) and "NetworkPolicy" in objects:
        objects["NetworkPolicy"]["spec"]["ingress"].pop()
    if "PrometheusRule" in objects:
        del objects["PrometheusRule"]["spec"]
    for field in ("minReadySeconds", "progressDeadlineSeconds"):
        objects["Deployment"]["spec"].pop(field, None)
    return prune(objects)


@pytest.mark.parametrize("setting", MISTAKES)
def test_a_mistake_is_refused_by_name(chart, setting):
    with pytest.raises(RefusedError, match=re.escape(MISTAKES[setting])):
        template(chart, f"--set={setting}")


def test_every_group_refuses_an_unknown_key_and_every_key_has_a_default(chart):
    schema = json.loads((chart / "values.schema.json").read_text())["properties"]
    values = yaml.safe_load((chart / "values.yaml").read_text())
    assert schema.keys() - values.keys() == {"global", "enabled"}
    groups = [name for name in values if "properties" in schema[name]]
    for name in set(groups) - {"resources"}:
        assert schema[name]["properties"].keys() == values[name].keys()
    with pytest.raises(RefusedError) as refusal:
        template(chart, *(f"--set={name}.typo=1" for name in groups))
    assert str(refusal.value).count("'typo' not allowed") == len(groups) > 10


@pytest.mark.parametrize("name", ["values.yaml", "values-cpu.yaml", "values-sidecar.yaml"])
def test_a_released_values_file_gives_what_it_gave(chart, released_chart, name):
    values = f"--values={released_chart / name}"
    assert meaning(template(chart, values)) == meaning(template(released_chart, values))


@pytest.mark.parametrize("case", RELEASED_VALUES)
def test_a_setting_that_worked_gives_what_it_gave(chart, released_chart, tmp_path, case):
    (tmp_path / "values.yaml").write_text(RELEASED_VALUES[case])
    options = f"--values={tmp_path}/values.yaml", f"--set={ALL_OBJECTS}"
    assert meaning(template(chart, *options)) == meaning(template(released_chart, *options))


def test_numbers_on_the_command_line_give_what_they_gave(chart, released_chart):
    options = "--set=image.tag=20240101,server.maxInflightBytes=1073741824,replicaCount=0"
    assert meaning(template(chart, options)) == meaning(template(released_chart, options))


def test_it_works_as_a_subchart_with_globals_a_condition_and_nulls(chart, released_chart, tmp_path):
    def as_subchart(child, parent):
        shutil.copytree(child, parent / "charts/narrowcast")
        dependency = {"name": "narrowcast", "version": "*", "condition": "narrowcast.enabled"}
        about = {"apiVersion": "v2", "name": "app", "version": "1.0.0"}
        (parent / "Chart.yaml").write_text(json.dumps(about | {"dependencies": [dependency]}))
        values = yaml.safe_load(RELEASED_VALUES["nulls"]) | {"enabled": True}
        (parent / "values.yaml").write_text(json.dumps({"global": {"a": 1}, "narrowcast": values}))
        return meaning(template(parent))

    assert as_subchart(chart, tmp_path / "new") == as_subchart(released_chart, tmp_path / "old")
