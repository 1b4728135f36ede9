"""Copies the licences of what the tarball and the wheel hold: licences.py FOLDER LIBRARY..."""

import json
import shutil
import sys
from pathlib import Path

COMPILED_IN = {
    "cccl",
    "cli11",
    "cuda-cudart-static_linux-64",
    "dlpack",
    "indicators",
    "nlohmann_json",
    "xxhash",
}


def main(folder: Path, libraries: set[str]) -> None:
    folder.mkdir()
    listing = []
    for record in sorted(Path(sys.prefix, "conda-meta").glob("*.json")):
        package = json.loads(record.read_text())
        owned = libraries.intersection(package["files"])
        if not owned and package["name"] not in COMPILED_IN:
            continue
        libraries -= owned
        listing.append(f"{package['name']} {package['version']}: {package['license']}\n")
        unpacked = Path(package["extracted_package_dir"], "info")
        if not unpacked.exists():
            print(f"the package cache has lost {package['name']}'s licence text", file=sys.stderr)
        elif (unpacked / "licenses").exists():
            shutil.copytree(unpacked / "licenses", folder / package["name"])
    if libraries:
        sys.exit(f"no package owns {', '.join(sorted(libraries))}")
    (folder / "PACKAGES").write_text("".join(listing))


if __name__ == "__main__":
    prefix = Path(sys.prefix).resolve()
    main(Path(sys.argv[1]), {str(Path(p).resolve().relative_to(prefix)) for p in sys.argv[2:]})
