"""Draws a benchmark's results: python -m bench.chart build/sizes.json docs/sizes.svg"""

import json
import sys
from pathlib import Path

from matplotlib import rcParams
from matplotlib.figure import Figure

from bench.service.loads import SIZES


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


def draw_sizes(results: dict[str, list[dict[str, float]]], figure: Figure) -> None:
    panels = figure.subplots(1, 2, sharey=True)
    for axes, text in zip(panels, ("like", "code"), strict=True):
        for way, points in results.items():
            sizes, divergences = [p["bytes"] / 1e6 for p in points], [p[text] for p in points]
            axes.plot(sizes, divergences, "o-" if way == "--max-size" else ".--", label=way)
        title = "held-out text" if text == "like" else "code"
        axes.set(title=f"on {title}", xlabel="the folder's size, MB")
        axes.grid(alpha=0.3)
    panels[0].set(ylabel="KL divergence from the original", ylim=0)
    panels[0].legend(frameon=False)


if __name__ == "__main__":
    source, target = map(Path, sys.argv[1:])
    rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "narrowcast", "font.size": 9})
    chart = Figure(figsize=(9, 5), layout="constrained")
    draw = draw_sizes if source.stem == "sizes" else draw_throughput
    draw(json.loads(source.read_text()), chart)
    chart.savefig(target, metadata={"Date": None, "Creator": None})
