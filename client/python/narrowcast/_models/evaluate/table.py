"""The figures of an evaluation, for a person to read."""

from collections.abc import Mapping
from typing import Any

_ROWS = [
    ("KL divergence, nats a token", "kl", ".5f"),
    ("top-1 agreement", "top1", ".2%"),
    ("perplexity", "perplexity", ".3f"),
    ("perplexity of the original", "original_perplexity", ".3f"),
    ("mean cosine similarity", "cosine", ".5f"),
    ("least cosine similarity", "least_cosine", ".5f"),
    ("nearest neighbours kept", "recall", ".2%"),
]
_TEXTS = {"data": "the data", "sampled": "text that the original model sampled"}


def figures_caption(figures: Mapping[str, Any]) -> str:
    unit = "tokens" if "tokens" in figures else "texts"
    return f"On {figures[unit]:,} {unit} of {_TEXTS[figures['text']]}"


def figure_rows(figures: Mapping[str, Any]) -> list[tuple[str, ...]]:
    """A label, a value and its standard error."""
    errors = figures["standard_errors"]
    return [
        (label, format(figures[key], style), "unknown" if error is None else format(error, style))
        for label, key, style in _ROWS
        if key in figures
        for error in [errors.get(key)]
    ]


def what_is_left_out(figures: Mapping[str, Any]) -> str:
    if not (left_out := figures["not_simulated"]):
        return ""
    return (
        f"A loader also quantizes the {' and the '.join(left_out)}, which adds to the error and is "
        "not in these figures."
    )


def figures_table(figures: Mapping[str, Any]) -> str:
    rows = [("", "value", "standard error"), *figure_rows(figures)]
    lines = [f"  {label:28}{value:>12}{error:>16}" for label, value, error in rows]
    return "\n".join([figures_caption(figures), *lines, what_is_left_out(figures)]).rstrip()
