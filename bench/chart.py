"""Draws a benchmark's results: python -m bench.chart build/quality.json docs/quality.svg"""

import json
import sys
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from matplotlib import rcParams
from matplotlib.figure import Figure

from bench.service.loads import SIZES

OUR_RECIPES = {
    "plain": "plain",
    "search": "--search",
    "own samples": "calibrated on\nits own samples",
    "text": "calibrated\non text",
    "compress": "compress",
}
PEER_RECIPES = {
    "rtn": "plain",
    "mse": "MSE search",
    "gptq": "GPTQ",
    "gptq imatrix": "GPTQ,\nimatrix",
    "awq gptq imatrix": "AWQ, GPTQ,\nimatrix",
}


def draw_throughput(rates: dict[str, dict[str, float]], figure: Figure) -> None:
    axes = figure.subplots()
    for name, row in rates.items():
        ours = name.startswith(("inline", "shared", "CUDA"))
        speeds = [speed / 1e9 for speed in row.values()]
        axes.loglog([SIZES[size] for size in row], speeds, "o-" if ours else ".--", label=name)
    axes.set_xticks([SIZES[size] for size in rates["inline"]], list(rates["inline"]))
    axes.minorticks_off()
    axes.yaxis.set_major_formatter("{x:g}")
    axes.set(xlabel="request size", ylabel="GB/s of float32 in")
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right center", frameon=False)


def draw_quality(results: dict[str, dict[str, dict[str, list[float]]]], figure: Figure) -> None:
    """`results` has the divergences and the seconds by model, recipe and scheme. A bar spans all
    of a recipe's times, and lies at the models' mean divergence."""
    panels = figure.subplots(1, 2, sharey=True)
    above: dict[str, Any] = {"xytext": (0, 6), "va": "bottom"}
    below: dict[str, Any] = {"xytext": (0, -6), "va": "top"}
    tools = ("Narrowcast", OUR_RECIPES, "C0", above), ("llm-compressor", PEER_RECIPES, "C1", below)
    for axes, scheme in zip(panels, ("nvfp4", "int4-group64"), strict=True):
        for tool, recipes, colour, side in tools:
            for recipe, label in recipes.items():
                times = [time for rows in results.values() for *_, time in rows[recipe].values()]
                share = geometric_mean(
                    rows[recipe][scheme][0] / rows["plain"][scheme][0] for rows in results.values()
                )
                ends = min(times), max(times)
                axes.semilogx(ends, [share] * 2, "o-", color=colour, label=tool)
                middle = geometric_mean(ends), share
                place = below if recipe == "search" else side  # It may lie beside plain rounding.
                axes.annotate(label, middle, textcoords="offset points", ha="center", **place)
        axes.set(title=scheme, xlabel="seconds", xlim=(0.6, 400), ylim=(0, 1.1))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_major_formatter("{x:.0%}")
        axes.grid(alpha=0.3)
    panels[0].set_ylabel("KL divergence, as a share of plain rounding's")
    lines = {line.get_label(): line for line in panels[0].lines}
    panels[0].legend(handles=lines.values(), loc="lower left", frameon=False)


if __name__ == "__main__":
    source, target = map(Path, sys.argv[1:])
    rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "narrowcast", "font.size": 9})
    chart = Figure(figsize=(9, 5), layout="constrained")
    draw = draw_quality if source.stem == "quality" else draw_throughput
    draw(json.loads(source.read_text()), chart)
    chart.savefig(target, metadata={"Date": None, "Creator": None})
