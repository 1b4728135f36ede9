"""Counts what the command does by default, against what the loaders were seen to do."""

from collections import Counter
from collections.abc import Mapping

from sweep.models import TEXT_GENERATORS
from sweep.program import FAMILIES
from sweep.table import LOADERS, Table, verdict_of
from sweep.trial import Verdict
from sweep.workers import Result

_COLUMNS = {
    Verdict.RIGHT: "right",
    Verdict.REJECTS: "rejected by the loader",
    None: "refused by us",
    Verdict.UNTESTED: "not built",
    Verdict.WRONG: "silently wrong",
}
_FOUR_BITS = ("mxfp4", "nvfp4", "int4", "int4-asym")


def print_report(table: Table, written: Mapping[str, Result]) -> bool:
    """`written` has each architecture, built or not. Returns whether nothing is silently wrong."""

    def case(name: str, loader: str, family: str) -> Verdict | None:
        row = table.architectures.get(name)
        if row is None or (loader == "vllm" and loader not in row):
            return Verdict.UNTESTED
        return None if written[name][family] is None else verdict_of(row, loader, family)

    print("| loader | architectures | " + " | ".join(_COLUMNS.values()) + " |")
    print("|---" * (len(_COLUMNS) + 2) + "|")
    generators = sorted(TEXT_GENERATORS & written.keys())
    groups = {"text generators": generators, "others": sorted(written.keys() - TEXT_GENERATORS)}
    for loader in LOADERS:
        for title, names in groups.items():
            counts = Counter(case(name, loader, family) for name in names for family in FAMILIES)
            cells = [f"{loader} {table.versions.get(loader)}", f"{len(names)} {title}"]
            print("| " + " | ".join(cells + [str(counts[key]) for key in _COLUMNS]) + " |")

    def right(name: str, *families: str) -> bool:
        return any(case(name, "transformers", family) == Verdict.RIGHT for family in families)

    built = [name for name in generators if name in table.architectures]
    short = [n for n in built if not (right(n, "fp8-channel") and right(n, *_FOUR_BITS))]
    print(
        f"\nOf {len(built)} text generators that were built, {len(built) - len(short)} are right "
        f"in transformers in fp8-channel and in a 4-bit scheme. These are not: {', '.join(short)}."
    )
    cases = ((n, loader, f) for n in written for loader in LOADERS for f in FAMILIES)
    return all(case(*each) != Verdict.WRONG for each in cases)
