"""The table in docs/numerics.md of the rules that other converters follow."""

from pathlib import Path

import ml_dtypes
import numpy as np
import torch

from bench.report import print_table
from harness.converters import CONVERTERS, PAIRS, describe


def run(build_dir: Path) -> None:
    names = [name for name in CONVERTERS if "GPU" not in name or torch.cuda.is_available()]
    print_table(
        f"NumPy {np.__version__}, ml_dtypes {ml_dtypes.__version__}, PyTorch {torch.__version__}",
        ["pair", *names],
        ([" to ".join(pair), *(describe(name, *pair) for name in names)] for pair in PAIRS),
    )
