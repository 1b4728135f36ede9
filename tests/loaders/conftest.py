import json
from functools import cache

import pytest

from sweep.in_transformers import TransformersTrial
from sweep.models import Tiny, save_tiny
from sweep.program import Program
from sweep.table import Table, layers_of


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    """The folder of an architecture's tiny model, which no test may change."""

    @cache
    def save(model_type, dtype=None, **changes):
        return save_tiny(model_type, tmp_path_factory.mktemp("tiny") / "m", dtype, **changes)

    return save


@pytest.fixture(scope="session")
def program(build_dir):
    return Program(build_dir / "bin/narrowcast")


@pytest.fixture(scope="session")
def trial(program, model):
    """In transformers, with the table that is built in."""
    rows = Table.read().architectures

    @cache
    def make(model_type, dtype=None, **changes):
        folder = model(model_type, dtype, **changes)
        tiny = Tiny.open(model_type, folder)
        made = TransformersTrial(program, tiny)
        # That table may refuse the checkpoint by which the noise is measured.
        made.noise = TransformersTrial(
            program.trusting(folder, layers_of(rows[model_type])), tiny
        ).noise
        return made

    return make


@pytest.fixture
def plan(cli):
    def make(folder, *options):
        return json.loads(cli("quantize", folder, "--dry-run", "--json", *options).stdout)

    return make
