"""./dev cluster stops before it fetches or starts anything, where it may not."""

import subprocess
import sys

import pytest

NO_MOUNTS = "--map-root-user", "setpriv", "--bounding-set=-sys_admin", "--inh-caps=-sys_admin"


@pytest.mark.parametrize(
    ("confinement", "message"),
    [(["--user"], "needs root"), (NO_MOUNTS, "needs namespaces and mounts of its own")],
)
def test_it_names_the_privilege_that_it_lacks(root, confinement, message):
    if subprocess.run(["unshare", *confinement, "true"], capture_output=True).returncode != 0:
        pytest.skip("this machine allows no user namespaces")
    command = ["unshare", *confinement, sys.executable, "-m", "cluster"]
    done = subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=60)
    assert done.returncode == 1
    assert done.stderr.startswith(f"dev: the cluster {message}")
