"""What `quantize --calibration` makes of moments that say nothing."""

import json
import math

import pytest
import torch

from tests.cli.checkpoints import tensors_in, write_calibration, write_checkpoint

NAMES = ["layers.0.mlp.down_proj.weight", "layers.1.mlp.down_proj.weight"]
ZEROS = torch.zeros(1, 128, 128)


@pytest.fixture(autouse=True)
def model(tmp_path):
    torch.manual_seed(0)
    write_checkpoint(tmp_path / "m", {name: torch.randn(8, 128).bfloat16() for name in NAMES})


@pytest.mark.parametrize("names", [NAMES, ["another.weight"]])
def test_a_file_with_no_moments_for_any_layer_is_refused(cli, tmp_path, names):
    moments = ZEROS if names == NAMES else torch.eye(128)[None]
    write_calibration(tmp_path / "c", tmp_path / "m", {name: moments.clone() for name in names})
    done = cli("quantize", "m", "-o", "q", "--scheme=nvfp4", "--calibration=c", status=1)
    assert "no moments but zeros" in done.stderr
    assert not (tmp_path / "q").exists()


def test_a_layer_with_moments_of_zero_gets_the_search_alone(cli, tmp_path):
    moments = {NAMES[0]: ZEROS, NAMES[1]: torch.eye(128)[None] + 1}
    write_calibration(tmp_path / "c", tmp_path / "m", moments)
    done = cli("quantize", "m", "-o", "q", "--scheme=nvfp4", "--calibration=c", "--json")
    cli("quantize", "m", "-o", "searched", "--scheme=nvfp4", "--search")
    summary = json.loads(done.stdout)
    assert all(math.isfinite(layer["snr_db"]) for layer in summary["layers"])
    assert "nothing for 1 layers" in summary["notes"][0]
    ours, searched = tensors_in(tmp_path / "q"), tensors_in(tmp_path / "searched")
    same = [torch.equal(ours[f"{name}_packed"], searched[f"{name}_packed"]) for name in NAMES]
    assert same == [True, False]
