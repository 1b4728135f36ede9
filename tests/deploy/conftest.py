import shutil
import subprocess
from types import SimpleNamespace

import pytest

from tests.deploy.commands import run
from tests.deploy.helm import template


@pytest.fixture(scope="session")
def chart(root):
    return root / "deploy/helm/narrowcast"


@pytest.fixture(scope="session")
def first_release(root, tmp_path_factory):
    """Its source, which users' programs and values were written against."""
    folder = tmp_path_factory.mktemp("release")
    try:
        run("git", "archive", f"--output={folder}/source.zip", "ed4ff59", cwd=root)
    except AssertionError:
        pytest.skip("this copy of the source has no history")
    shutil.unpack_archive(folder / "source.zip", folder)
    return folder


@pytest.fixture(scope="session")
def released_chart(first_release):
    return first_release / "deploy/helm/narrowcast"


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
