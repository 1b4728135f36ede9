"""Adds the native module and the two programs to the wheel, where the pinned toolchain runs.

NARROWCAST_PURE=1 leaves them out. NARROWCAST_STAGED names a folder that stage.sh has filled.
"""

import os
import platform
import subprocess
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

TAG = "cp310-abi3-manylinux_2_28_x86_64"


def wants_native() -> bool:
    libc, release = platform.libc_ver()
    return (
        os.environ.get("NARROWCAST_PURE", "0") in ("", "0")
        and sysconfig.get_platform() == "linux-x86_64"
        and libc == "glibc"
        and tuple(map(int, release.split(".")[:2])) >= (2, 28)
        and platform.python_implementation() == "CPython"
        and not sysconfig.get_config_var("Py_GIL_DISABLED")  # It has no stable ABI.
    )


class NativeHook(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if not wants_native():
            return
        if version == "editable":
            self._dev("build")
            return
        if not (staged := os.environ.get("NARROWCAST_STAGED")):
            self._scratch = tempfile.TemporaryDirectory()
            self._dev("stage", staged := self._scratch.name)
        build_data.update(pure_python=False, tag=TAG)
        for file in filter(Path.is_file, Path(staged).rglob("*")):
            build_data["force_include"][str(file)] = str(file.relative_to(staged))
        # Each source file can be listed only once, so the second command gets a copy of the script.
        launcher = Path(self.root, "scripts/launch_program.py").read_text()
        self._launchers = tempfile.TemporaryDirectory()
        for name in ("narrowcast", "narrowcast-server"):
            script = Path(self._launchers.name, name)
            script.write_text(f"#!python\n{launcher}\n\nlaunch({name!r})\n")
            script.chmod(0o755)
            build_data["shared_scripts"][str(script)] = name

    def _dev(self, *arguments: str) -> None:
        # pip points these at its own build environment, which the toolchain's Python must not see.
        env = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "PIP_"))}
        if subprocess.run(["bash", "dev", *arguments], cwd=self.root, env=env).returncode != 0:
            raise SystemExit(
                "The native parts could not be built; the reason is above. To install only the "
                "client, which calls a server, set NARROWCAST_PURE=1."
            )
