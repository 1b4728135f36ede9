"""Runs the `narrowcast` command for the sweep."""

import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# The options that give each family of schemes that is tried, by its name in the table.
FAMILIES = {
    "fp8-channel": "--scheme=fp8-channel",
    "fp8-channel (weights only)": "--scheme=fp8-channel --weights-only",
    "fp8-block": "--scheme=fp8-block",
    "int8-channel": "--scheme=int8-channel",
    "int8-channel (weights only)": "--scheme=int8-channel --weights-only",
    "mxfp8": "--scheme=mxfp8",
    "mxfp4": "--scheme=mxfp4",
    "nvfp4": "--scheme=nvfp4",
    "int4": "--scheme=int4-group128",
    "int4-asym": "--scheme=int4-group64-asym",
}
# These two are not tried. Each has the worst verdict of the families that share its tensors or its
# kernels.
IMPLIED = {
    "fp8-block (weights only)": ("fp8-block", "fp8-channel (weights only)"),
    "mxfp8 (weights only)": ("mxfp8",),
}


class RefusedError(Exception):
    pass


@dataclass(frozen=True)
class Program:
    path: Path
    table: Path | None = None
    """To read in place of the one that is built in."""

    def run(self, command: str, *arguments: object) -> dict[str, Any]:
        """Returns the command's summary."""
        done = subprocess.run(
            [self.path, command, "--json", "--device=cpu", *map(str, arguments)],
            env=os.environ | ({"NARROWCAST_ARCHITECTURES": str(self.table)} if self.table else {}),
            capture_output=True,
            text=True,
        )
        if done.returncode == 1:
            raise RefusedError(done.stderr)
        done.check_returncode()
        summary: dict[str, Any] = json.loads(done.stdout)
        return summary

    def trusting(self, folder: Path, layers: dict[str, Any]) -> "Program":
        """With a table that has only these facts of the model's layers, and no loader's faults."""
        config = json.loads((folder / "config.json").read_text())
        faultless: dict[str, Any] = {"layers": {}, "experts": {}}
        row = layers | {"transformers": faultless, "vllm": faultless}
        row["text_type"] = (config.get("text_config") or {}).get("model_type", "")
        table = folder.with_name(f"{folder.name}.json")
        table.write_text(json.dumps({"architectures": {config["model_type"]: row}}))
        return Program(self.path, table)
