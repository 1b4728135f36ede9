import subprocess

import pytest

from tests.deploy.helm import template


@pytest.fixture(scope="session")
def chart(root):
    return root / "deploy/helm/narrowcast"


@pytest.fixture(scope="session")
def released_chart(root):
    """An exact copy of the first release, which users' values were written against."""
    return root / "tests/deploy/chart-0.1.0"


@pytest.fixture(scope="session")
def render(chart):
    def run(*options):
        subprocess.run(["helm", "lint", "--strict", ".", *options], cwd=chart, check=True)
        return template(chart, *options)

    return run
