"""The figures of an evaluation, for a person to read."""

from typing import Any

_ROWS = [
    ("KL divergence, nats a token", "kl", ".5f"),
    ("top-1 agreement", "top1", ".2%"),
    ("perplexity", "perplexity", ".3f"),
    ("perplexity of the original", "original_perplexity", ".3f"),
]
_TEXTS = {"data": "the data", "sampled": "text that the original model sampled"}


def figures_table(figures: dict[str, Any]) -> str:
    lines = [
        f"On {figures['tokens']:,} tokens of {_TEXTS[figures['text']]}",
        f"{'':30}{'value':>12}{'standard error':>16}",
    ]
    for label, key, style in _ROWS:
        error = figures["standard_errors"][key]
        shown = "unknown" if error is None else format(error, style)
        lines.append(f"  {label:28}{figures[key]:>12{style}}{shown:>16}")
    if left_out := figures["not_simulated"]:
        lines.append(
            "These figures are for the weights alone. A loader also quantizes the "
            f"{' and the '.join(left_out)}, which adds to the error."
        )
    return "\n".join(lines)
