"""Draws the peers benchmark's results: python -m bench.chart throughput.json throughput.svg"""

import json
import sys
from pathlib import Path

from matplotlib import rcParams
from matplotlib.figure import Figure

from bench.loads import SIZES


def draw(rates: dict[str, dict[str, float]], target: Path) -> None:
    rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "narrowcast"})
    figure = Figure(figsize=(9, 5), layout="constrained")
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
    figure.savefig(target, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    draw(json.loads(Path(sys.argv[1]).read_text()), Path(sys.argv[2]))
