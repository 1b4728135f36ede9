"""Each oldest version that the package allows is one that CI runs."""

import re
import tomllib


def versions_in(text):
    return set(
        re.findall(r"([\w-]+)(?:\[\w+\])?[>=]?=(\d+\.\d+)", text.replace("pytorch-cpu", "torch"))
    )


def test_every_floor_is_pinned_in_an_environment_of_the_tests(root):
    project = tomllib.loads((root / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    core = [f"python{project['requires-python']}", *project["dependencies"], *extras["torch"]]
    for floors, pins in (core, "scripts/oldest.yml"), (extras["calibrate"], "requirements-dev.txt"):
        wanted = versions_in(" ".join(floors))
        assert len(wanted) == len(floors)
        assert wanted <= versions_in((root / pins).read_text())
