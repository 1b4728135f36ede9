"""The table that the sweep writes, and the checkpoint library compiles in."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sweep.trial import Verdict

Row = dict[str, Any]

PATH = Path(__file__).parent.parent / "checkpoint/architectures/architectures.json"
LOADERS = ("transformers", "vllm")


def layers_of(row: Row) -> Row:
    return {name: value for name, value in row.items() if name not in LOADERS}


def verdict_of(row: Row, loader: str, family: str) -> Verdict:
    """Of the whole model."""
    if loader not in row:
        return Verdict.UNTESTED
    found = (v for kind in row[loader].values() for v, each in kind.items() if family in each)
    return max((Verdict[name.upper()] for name in found), default=Verdict.RIGHT)


@dataclass
class Table:
    versions: dict[str, str]
    architectures: dict[str, Row]

    @staticmethod
    def read() -> "Table":
        return Table(**json.loads(PATH.read_text()))

    def write(self) -> None:
        """With a line for each architecture, so that a new release's diff shows what changed."""
        rows = (f"{json.dumps(k)}: {json.dumps(v)}" for k, v in sorted(self.architectures.items()))
        head = f'{{"versions": {json.dumps(self.versions)}, "architectures": {{\n'
        partial = PATH.with_suffix(".partial")  # Workers read the table meanwhile.
        partial.write_text(head + ",\n".join(rows) + "\n}}\n")
        partial.replace(PATH)
