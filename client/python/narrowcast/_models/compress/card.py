"""The output's README.md: how it was made and how good it is, and then the original's own card."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from huggingface_hub.repocard import REGEX_YAML_BLOCK

import narrowcast
from narrowcast._models.evaluate.table import figure_rows, figures_caption, what_is_left_out

MOST_ADDED_BYTES = 8192
# These describe the original, and would be false of the output.
_DROPPED = ("base_model", "base_model_relation", "model-index", "new_version")


def _original(folder: Path) -> tuple[dict[str, Any], str]:
    """Its metadata, and the rest. Metadata that cannot be read stays in the text."""
    path = folder / "README.md"
    text = path.read_text(encoding="utf-8-sig", errors="replace") if path.is_file() else ""
    if not (block := REGEX_YAML_BLOCK.search(text)):
        return {}, text
    try:
        metadata = yaml.safe_load(block[2])
    except yaml.YAMLError:
        metadata = None
    return (metadata, text[block.end() :]) if isinstance(metadata, dict) else ({}, text)


def _metadata(original: dict[str, Any], base: str | None, schemes: list[str]) -> str:
    metadata = {key: value for key, value in original.items() if key not in _DROPPED}
    if base is not None:
        metadata |= {"base_model": base, "base_model_relation": "quantized"}
    tags = metadata.get("tags") or []
    tags = tags if isinstance(tags, list) else [tags]
    metadata["tags"] = tags + [tag for tag in ("narrowcast", *schemes) if tag not in tags]
    return f"---\n{yaml.safe_dump(metadata, sort_keys=False, allow_unicode=True)}---\n"


def _table(header: tuple[str, ...], rows: list[tuple[str, ...]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ("---",) * len(header), *rows))


def model_card(
    original: Path, base: str | None, settings: Mapping[str, str], summary: Mapping[str, Any]
) -> str:
    """`base` is a hub name. Neither it nor `settings` can hold a path or a user's own text."""
    metadata, text = _original(original)
    counts = Counter(layer["scheme"] for layer in summary["layers"])
    schemes = [name for name, _ in counts.most_common() if name in narrowcast.SCHEMES]
    before, after = (summary[f"bytes_{when}"] / 1e6 for when in ("before", "after"))
    facts = {
        "base model": f"[{base}](https://huggingface.co/{base})" if base else "a local checkpoint",
        "weights": ", ".join(f"{counts[name]:,} layers in `{name}`" for name in schemes),
        **settings,
        "size of the weights": f"{after:,.1f} MB, from {before:,.1f} MB",
        "written for": " and ".join(summary["loaders"]) or "no loader",
    }
    figures = summary["evaluation"]
    parts = [
        _metadata(metadata, base, schemes),
        f"# {base.rpartition('/')[2] if base else 'A model'} in {schemes[0]}",
        f"Quantized by Narrowcast {narrowcast.__version__}, with `narrowcast compress`. "
        "The licence of the base model applies.",
        _table(("", ""), list(facts.items())),
        f"{figures_caption(figures)}, which were held out from the calibration:",
        _table(("", "value", "standard error"), figure_rows(figures)),
        what_is_left_out(figures),
        text.strip() and f"---\n\n# The base model's card\n\n{text.strip()}",
    ]
    return "\n\n".join(part.strip() for part in parts if part) + "\n"
