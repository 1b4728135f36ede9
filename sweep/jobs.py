"""What the sweep does with one architecture."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sweep.in_transformers import TransformersTrial
from sweep.layers import describe_layers
from sweep.models import Tiny, save_tiny
from sweep.program import FAMILIES, Program, RefusedError
from sweep.table import Table, layers_of
from sweep.trial import try_families
from sweep.workers import Result


@contextmanager
def _saved(model_type: str) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as work:
        folder = save_tiny(model_type, Path(work, "model"))
        saved_as = json.loads((folder / "config.json").read_text())["model_type"]
        if saved_as != model_type:
            raise ValueError(f"it is saved as {saved_as}")
        yield folder


def in_transformers(program: Program, model_type: str) -> Result:
    with _saved(model_type) as folder:
        tiny = Tiny.open(model_type, folder)
        layers = describe_layers(program, tiny)
        try:
            found, details = try_families(TransformersTrial(program.trusting(folder, layers), tiny))
        except RefusedError as refusal:
            if "no layer can be quantized" not in str(refusal):
                raise
            return {"row": layers, "details": str(refusal)}
    return {"row": layers | {"transformers": found}, "details": details}


def in_vllm(program: Program, model_type: str) -> Result:
    from sweep.in_vllm import VllmTrial

    row = Table.read().architectures[model_type]
    with _saved(model_type) as folder:
        trusting = program.trusting(folder, layers_of(row))
        found, details = try_families(VllmTrial(trusting, Tiny.open(model_type, folder)))
    return {"row": row | {"vllm": found}, "details": details}


def ask_the_program(program: Program, model_type: str) -> Result:
    """For each family, the loaders that the command writes for by default. None if it refuses."""
    written: Result = {}
    with _saved(model_type) as folder:
        for family, options in FAMILIES.items():
            try:
                plan = program.run("quantize", folder, "--dry-run", *options.split())
                written[family] = plan["loaders"]
            except RefusedError:
                written[family] = None
    return written
