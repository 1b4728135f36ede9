"""Renders charts as a release named narrowcast, in the namespace "restricted"."""

import subprocess

import yaml


class RefusedError(Exception):
    """Helm's own message."""


def template(chart, *options):
    """The objects by kind. A second one of a kind is under KIND/NAME."""
    command = ["helm", "template", "narrowcast", ".", "--namespace=restricted", *options]
    done = subprocess.run(command, cwd=chart, capture_output=True, text=True)
    if done.returncode != 0:
        raise RefusedError(done.stderr)
    objects = {}
    for doc in filter(None, yaml.safe_load_all(done.stdout)):
        kind = doc["kind"]
        objects[f"{kind}/{doc['metadata']['name']}" if kind in objects else kind] = doc
    return objects


def pod_of(workload):
    template = workload["spec"]["template"]
    metadata = template.get("metadata", {}) | {"name": "pod"}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}


def server_of(pod):
    """The server's container in a pod's spec. It comes first, as a sidecar or not."""
    return pod.get("initContainers", pod["containers"])[0]


def selects(labels, pod):
    return labels.items() <= pod["metadata"]["labels"].items()
