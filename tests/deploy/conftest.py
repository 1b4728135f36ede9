import subprocess
from types import SimpleNamespace

import pytest

from tests.deploy.commands import run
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
    def lint_and_render(*options):
        subprocess.run(["helm", "lint", "--strict", ".", *options], cwd=chart, check=True)
        return template(chart, *options)

    return lint_and_render


@pytest.fixture(scope="session")
def packages(root, build_dir, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    wheel, tarball = run("scripts/package.sh", build_dir, folder, cwd=root).splitlines()
    return SimpleNamespace(wheel=wheel, tarball=tarball)
