"""Checks that each source file compiles alone, which a unity build hides: BUILD_DIR"""

import json
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def commands(build_dir: Path) -> Iterator[list[str]]:
    """Each unity file's own command, for each of the files that it joins."""
    for entry in json.loads((build_dir / "compile_commands.json").read_text()):
        if not entry["file"].endswith(".cxx"):
            continue
        sources = re.findall(r'#include "(.*)"', Path(entry["file"]).read_text())
        words = shlex.split(entry["command"])
        compiler = [*words[: words.index("-o")], "-O0", "-fsyntax-only"]
        if len(sources) > 1:
            yield from ([*compiler, source] for source in sources if ".pb." not in source)


def main(build_dir: Path) -> None:
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as threads:
        statuses = list(threads.map(subprocess.call, commands(build_dir)))
    if not statuses or any(statuses):
        sys.exit(f"{sum(map(bool, statuses))} of {len(statuses)} files do not compile alone")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
