import subprocess

import pytest
import yaml


@pytest.fixture(scope="session")
def chart(root):
    return root / "deploy/helm/narrowcast"


@pytest.fixture(scope="session")
def render(chart):
    def run(*options):
        subprocess.run(["helm", "lint", "--strict", ".", *options], cwd=chart, check=True)
        command = ["helm", "template", "narrowcast", ".", "--namespace=restricted", *options]
        text = subprocess.run(command, cwd=chart, check=True, capture_output=True).stdout
        return {doc["kind"]: doc for doc in yaml.safe_load_all(text) if doc}

    return run
