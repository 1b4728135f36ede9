"""Picks the rows of a table, and prints it as Markdown."""

import os
from collections.abc import Iterable, Sequence


def chosen(variable: str, rows: Iterable[str]) -> list[str]:
    """All the rows, unless the environment variable names some, with commas between."""
    return os.environ[variable].split(",") if variable in os.environ else list(rows)


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n{title}\n")
    print("| " + " | ".join(header) + " |")
    print("|" + "---|" * len(header))
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
