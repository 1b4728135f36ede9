"""quantize_weights gives what quantize_checkpoint writes."""

import json

import pytest
import torch

import narrowcast
from narrowcast._operands import as_numpy
from narrowcast._torch import weights
from sweep.models import save_tiny
from tests.cli.checkpoints import tensors_in, write_checkpoint
from tests.python.samples import DEVICES, bits

ANYWHERE = {"loaders": "transformers"}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("name", "scheme", "options"),
    [
        *(("llama", s, {}) for s in ("nvfp4", "mxfp4", "mxfp8", "fp8-block", "int8-channel")),
        ("llama", "int4-group32-asym", {}),
        ("llama", "int8-channel", {"weights_only": True, "include": "lm_head"}),
        ("llama", ["nvfp4", "mlp=int4-group64"], {"search": True, "dtype": "float16"}),
        ("granitemoe", "nvfp4", {"loaders": "vllm"}),
        ("llama4_text", "fp8-channel", ANYWHERE | {"ignore": "experts"}),
        ("llama4_text", "mxfp4", ANYWHERE),
        ("gpt_oss", "mxfp4", ANYWHERE),
    ],
)
def test_it_gives_a_checkpoints_tensors(tmp_path, monkeypatch, name, scheme, options, device):
    monkeypatch.setattr(weights, "_ELEMENTS_AT_ONCE", 200_000)
    model = save_tiny(name, tmp_path / "m", torch.float32 if "dtype" in options else None)
    narrowcast.quantize_checkpoint(model, tmp_path / "q", scheme, device="cpu", **options)
    pairs = ((key, tensor.to(device)) for key, tensor in tensors_in(model).items())
    config = json.loads((model / "config.json").read_text())
    made = narrowcast.quantize_weights(pairs, config, scheme, **options)
    assert made.config == json.loads((tmp_path / "q/config.json").read_text())
    got, wanted = list(made), tensors_in(tmp_path / "q")
    assert len(got) == len(wanted)
    assert {key: bits(tensor) for key, tensor in got} == {k: bits(t) for k, t in wanted.items()}
    assert {tensor.device.type for _, tensor in got} == {device}


def test_arrays_and_parameters_give_the_same_and_zeros_are_fine(tmp_path):
    tensors = {"a.weight": torch.randn(4, 32), "b.weight": torch.zeros(4, 32), "c": torch.ones(())}
    write_checkpoint(tmp_path / "m", tensors)
    narrowcast.quantize_checkpoint(tmp_path / "m", tmp_path / "q", "nvfp4")
    wanted = {name: bits(tensor) for name, tensor in tensors_in(tmp_path / "q").items()}
    for kind in (as_numpy, torch.nn.Parameter):
        given = {name: kind(tensor) for name, tensor in tensors.items()}
        got = dict(narrowcast.quantize_weights(given, {}, "nvfp4"))
        assert {name: bits(tensor) for name, tensor in got.items()} == wanted
        assert not any(getattr(tensor, "requires_grad", False) for tensor in got.values())


@pytest.mark.parametrize("scheme", ["nvfp4", "mxfp4", "int4-group32"])
def test_a_checkpoints_codes_are_those_of_quantize_under_its_own_rule(scheme):
    """docs/checkpoints.md names these differences."""
    x = torch.randn(8, 64).bfloat16()
    stored = dict(narrowcast.quantize_weights({"a.weight": x}, {}, scheme))
    own = {
        "mxfp4": {"rule": "mx-even"},
        "int4-group32": {"rule": "full-range", "scale_dtype": "bf16"},
    }
    q = narrowcast.quantize(x, scheme, **own.get(scheme, {}))
    flips = 0x88 if scheme.startswith("int") else 0
    assert bits(stored["a.weight_packed"])[2] == bits(q.values.data ^ flips)[2]
    assert bits(stored["a.weight_scale"])[2] == bits(q.scale)[2]
    assert scheme != "nvfp4" or stored["a.weight_global_scale"] == 1 / q.global_scale


@pytest.mark.parametrize("device", DEVICES)
def test_bad_input_is_refused(device):
    x = torch.ones(4, 32, device=device)
    for tensors, config, cause in (
        ({"a.weight": x * torch.nan}, {}, "'a.weight': it holds NaN"),
        ({"a.weight": x, "b.weight": x * -torch.inf}, {}, "'b.weight': it holds an infinity"),
        ([("a.weight", x)] * 2, {}, "two tensors are named 'a.weight'"),
        ([x], {}, "pairs of a name and a tensor"),
        ({"a.weight": x}, "config.json", "config must be a dict"),
        ({"a.weight": x}, {"quantization_config": {"quant_method": "fp8"}}, "unquantized model"),
        ({"layers.0.up_proj.weight": x}, {"model_type": "new"}, "untested=True"),
    ):
        with pytest.raises(narrowcast.Error, match=cause):
            dict(narrowcast.quantize_weights(tensors, config, "nvfp4"))
