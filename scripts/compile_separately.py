"""Checks that each source file compiles alone, which a unity build hides: BUILD_DIR

Parsing a few large libraries would take most of the time. So files that include the same ones share
a precompiled header of just those, which shows no file a name that it would not see anyway.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

LARGE_HEADERS = (
    "absl/status/statusor.h",
    "absl/strings/cord.h",
    "absl/synchronization/mutex.h",
    "gmock/gmock.h",
    "grpc/event_engine/event_engine.h",
    "grpcpp/server_context.h",
    "narrowcast/v1/converter.pb.h",
    "nlohmann/json.hpp",
)


def read_build(build_dir: Path) -> tuple[list[str], list[str]]:
    """The files that the unity files join, and one command that has all their definitions."""
    sources: set[str] = set()
    flags: dict[str, None] = {}
    for entry in json.loads((build_dir / "compile_commands.json").read_text()):
        if entry["file"].endswith(".cxx"):
            sources.update(re.findall(r'#include "(.*)"', Path(entry["file"]).read_text()))
            words = shlex.split(entry["command"].replace("-isystem ", "-isystem"))
            flags.update(
                dict.fromkeys(w for w in words if w.startswith(("-D", "-I", "-i", "-std")))
            )
    return sorted(s for s in sources if ".pb." not in s), ["clang++", "-w", *flags]


def main(build_dir: Path, scratch: Path) -> None:
    sources, compiler = read_build(build_dir)

    def large_headers(source: str) -> tuple[str, ...]:
        included = subprocess.check_output([*compiler, "-M", source], text=True)
        return tuple(header for header in LARGE_HEADERS if f"/{header}" in included)

    def check(headers: tuple[str, ...], group: list[str]) -> int:
        command = [*compiler, "-fsyntax-only"]
        if headers and len(group) > 1:
            header = scratch / f"{hash(headers)}.hpp"
            header.write_text("".join(f"#include <{name}>\n" for name in headers))
            quick = "-Xclang", "-skip-function-bodies", "-fpch-instantiate-templates"
            subprocess.check_call([*compiler, *quick, "-c", header, "-o", f"{header}.pch"])
            command += ["-include-pch", f"{header}.pch"]
        return subprocess.call([*command, *group])

    groups = defaultdict(list)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as threads:
        for source, headers in zip(sources, threads.map(large_headers, sources), strict=True):
            groups[headers].append(source)
        if not groups or any(list(threads.map(check, groups, groups.values()))):
            sys.exit("not every source file compiles alone")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]), Path(folder))
