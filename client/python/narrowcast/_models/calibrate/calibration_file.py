"""Writes the calibration file. docs/checkpoints.md describes it."""

import json
import math
from typing import Any, BinaryIO

from narrowcast._models.calibrate.moments import Moments
from narrowcast._models.progress import progress


def write_calibration(
    file: BinaryIO, named: dict[str, Moments], tokens: int, samples: dict[str, str]
) -> None:
    """One tensor at a time, since the safetensors library needs them all in memory at once."""
    first_names: dict[Moments, str] = {}
    firsts = {name: first_names.setdefault(moments, name) for name, moments in named.items()}
    same = {name: first for name, first in firsts.items() if name != first}
    about = {"version": 1, "tokens": tokens, "samples": samples, "same": same}
    header: dict[str, Any] = {"__metadata__": {"narrowcast-calibration": json.dumps(about)}}
    end = 0
    for moments, name in first_names.items():
        start, end = end, end + 4 * math.prod(moments.shape)
        header[name] = {"dtype": "F32", "shape": moments.shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    file.write(len(text).to_bytes(8, "little") + text)
    with progress("Writing", end) as bar:
        for moments in first_names:
            bar.update(file.write(moments.mean().numpy().data))
