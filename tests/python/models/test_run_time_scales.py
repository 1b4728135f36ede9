"""4-bit activations and an FP8 cache, against llm-compressor and transformers."""

import json
import re
from pathlib import Path

import pytest
import torch
import transformers

import narrowcast
from narrowcast._models.compress import cache, run
from tests.cli.checkpoints import files_in, tensors_in
from tests.python.models.support import (
    SMALL_RUN,
    TOKENS,
    Killed,
    divergence_in_transformers,
    edit_json,
    edit_weights,
    kill_after,
    save_small,
    save_with_tokenizer,
)

pytestmark = pytest.mark.usefixtures("text", "quick_samples")

FP8_CACHE = {"num_bits": 8, "type": "float", "strategy": "tensor", "dynamic": False}


def quantization_of(folder):
    return json.loads(Path(folder, "config.json").read_text())["quantization_config"]


def by_llm_compressor(folder, **options):
    from datasets import Dataset
    from llmcompressor import oneshot
    from llmcompressor.modifiers.quantization import QuantizationModifier

    columns = {"input_ids": TOKENS.tolist(), "attention_mask": torch.ones_like(TOKENS).tolist()}
    oneshot(
        model=transformers.AutoModelForCausalLM.from_pretrained("m"),
        recipe=QuantizationModifier(targets="Linear", ignore=["lm_head"], **options),
        dataset=Dataset.from_dict(columns),
        output_dir=folder,
    )


@pytest.fixture
def unbalanced(monkeypatch):
    monkeypatch.setattr(run.Balancer, "balance", lambda *_: None)


def test_it_writes_what_llm_compressor_does_and_evaluate_simulates_both(tmp_path, unbalanced):
    save_with_tokenizer("llama", tmp_path / "m")
    summary = narrowcast.compress("m", "q", "nvfp4", activations="nvfp4", **SMALL_RUN)
    by_llm_compressor("peer", scheme="NVFP4")
    ours, theirs = (tensors_in(tmp_path / folder) for folder in ("q", "peer"))
    assert {k: (v.dtype, v.shape) for k, v in ours.items()} == {
        k: (v.dtype, v.shape) for k, v in theirs.items()
    }
    for name in (name for name in ours if name.endswith("input_global_scale")):
        # Only the first block's attention has the same inputs in both runs.
        factor = 1.25 if ".0.self_attn.q_proj" in name else 3
        assert 1 / factor < ours[name] / theirs[name] < factor, name
        assert ours[name] == ours[name.replace("k_proj", "q_proj").replace("up_proj", "gate_proj")]
    (own,), (peers,) = (quantization_of(f)["config_groups"].values() for f in ("q", "peer"))
    for part in ("weights", "input_activations"):
        assert own[part].items() <= peers[part].items()

    assert summary["evaluation"]["not_simulated"] == []
    kl = {f: narrowcast.evaluate("m", f, data="text", length=96)["kl"] for f in ("q", "peer")}
    for folder, figure in kl.items():
        assert figure == pytest.approx(divergence_in_transformers("m", folder), rel=0.1)
    assert kl["q"] < 0.8 * kl["peer"]


def test_weights_are_rounded_for_the_inputs_that_they_will_see(tmp_path, unbalanced):
    save_with_tokenizer("llama", tmp_path / "m")
    narrowcast.compress("m", "q", "nvfp4", activations="nvfp4", **SMALL_RUN)
    narrowcast.compress("m", "unaware", "nvfp4", **SMALL_RUN)
    alone = narrowcast.evaluate("m", "unaware", data="text", length=96)["kl"]
    edit_weights(tmp_path / "unaware", lambda own: tensors_in(tmp_path / "q") | own)
    edit_json(tmp_path / "unaware/config.json", quantization_config=quantization_of("q"))
    aware, unaware = (
        narrowcast.evaluate("m", folder, data="text", length=96)["kl"]
        for folder in ("q", "unaware")
    )
    assert alone < aware < unaware


@pytest.mark.parametrize(
    ("name", "changed"),
    [
        ("llama", ["input_layernorm", "post_attention_layernorm"]),
        ("phi3", ["input_layernorm", "post_attention_layernorm"]),
        ("starcoder2", ["input_layernorm", "post_attention_layernorm"]),
        # The router reads the second norm too, and Gemma adds 1 to each norm's weights.
        ("mixtral", ["input_layernorm"]),
        ("gemma2", []),
    ],
)
def test_loud_channels_are_evened_out_where_that_changes_nothing(
    tmp_path, monkeypatch, name, changed
):
    save_with_tokenizer(name, tmp_path / "m")

    def louder(key, tensor):
        loud = torch.ones(tensor.shape[-1]).index_fill(0, torch.arange(0, tensor.shape[-1], 16), 32)
        if "layernorm" in key and name != "gemma2":
            return tensor * loud.to(tensor)
        reads_norm = re.search(
            r"(\b[qkv]|qkv|gate|up)_proj.weight|c_fc.weight|w[13].weight|gate.weight", key
        )
        return tensor / loud.to(tensor) if reads_norm else tensor

    edit_weights(tmp_path / "m", lambda all: {k: louder(k, v) for k, v in all.items()})
    options = SMALL_RUN | {"activations": "nvfp4", "loaders": "vllm"}
    narrowcast.compress("m", "q", "nvfp4", **options)
    original, stored = tensors_in(tmp_path / "m"), tensors_in(tmp_path / "q")
    norms = [key for key in original if re.fullmatch(r".*\.0\.\w*norm.weight", key)]
    assert (
        sorted(k.split(".")[-2] for k in norms if not torch.equal(original[k], stored[k]))
        == changed
    )
    monkeypatch.setattr(run.Balancer, "balance", lambda *_: None)
    narrowcast.compress("m", "uneven", "nvfp4", **options)
    even, uneven = (
        narrowcast.evaluate("m", f, data="text", length=96)["kl"] for f in ("q", "uneven")
    )
    assert even < (1.1, 0.8, 0.3)[len(changed)] * uneven


@pytest.mark.parametrize("place", [None, "speech-lora"])
def test_channels_keep_their_scale_if_an_adapter_comes_along(tmp_path, place):
    save_with_tokenizer("llama", tmp_path / "m")
    if place:
        Path("m", place).mkdir()
        Path("m", place, "adapter_config.json").write_text("{}")
    summary = narrowcast.compress("m", "q", "nvfp4", activations="nvfp4", **SMALL_RUN)
    norm = "model.layers.0.input_layernorm.weight"
    kept = torch.equal(*(tensors_in(tmp_path / folder)[norm] for folder in ("m", "q")))
    noted = any("adapter still fits" in note for note in summary["notes"])
    warned = "| adapters |" in Path("q/README.md").read_text()
    assert kept == noted == (not warned) == bool(place)


@pytest.mark.parametrize(
    ("name", "loader", "worse"),
    [("mixtral", "vllm", 2), ("granitemoe", "vllm", 2), ("llama4_text", "transformers", 1.5)],
)
def test_every_expert_has_input_scales_and_they_are_simulated(tmp_path, name, loader, worse):
    save_with_tokenizer(name, tmp_path / "m")
    narrowcast.compress("m", "q", "nvfp4", activations="nvfp4", loaders=loader, **SMALL_RUN)
    stored = tensors_in(tmp_path / "q")
    layers = [key.removesuffix("weight_packed") for key in stored if key.endswith("_packed")]
    assert any(".experts." in layer for layer in layers)
    assert all(stored[f"{layer}input_global_scale"] > 0 for layer in layers)
    figures = narrowcast.evaluate("m", "q", data="text", length=96)
    assert figures["not_simulated"] == []
    # With these scales, the inputs of the experts alone saturate at once.
    edit_weights(
        tmp_path / "q",
        lambda all: {
            k: v * 1e3 if ".experts." in k and "input_" in k else v for k, v in all.items()
        },
    )
    assert narrowcast.evaluate("m", "q", data="text", length=96)["kl"] > worse * figures["kl"]


def test_a_layer_whose_inputs_are_not_measured_keeps_its_activations(tmp_path):
    save_with_tokenizer("llama", tmp_path / "m")
    options = {"activations": "nvfp4", "include": "lm_head", "loaders": "transformers"}
    summary = narrowcast.compress("m", "q", "nvfp4", **options, **SMALL_RUN)
    assert any("'lm_head', keep 16-bit activations" in note for note in summary["notes"])
    groups = quantization_of("q")["config_groups"].values()
    assert sorted("input_activations" in group for group in groups) == [False, True]
    figure = narrowcast.evaluate("m", "q", data="text", length=96)["kl"]
    assert figure == pytest.approx(divergence_in_transformers("m", "q"), rel=0.1)


@pytest.mark.parametrize("name", ["llama", "qwen3", "phi3"])
def test_the_caches_scales_are_from_its_keys_and_values(tmp_path, monkeypatch, name):
    save_with_tokenizer(name, tmp_path / "m")
    rows, usual = [], run.batches_of
    monkeypatch.setattr(run, "batches_of", lambda model, r: rows.extend(r) or usual(model, r))
    options = {"kv_cache": "fp8", "weights_only": True}
    summary = narrowcast.compress("m", "q", "int8-channel", **options, **SMALL_RUN)
    assert summary["evaluation"]["not_simulated"] == ["cache"]
    assert FP8_CACHE.items() <= quantization_of("q")["kv_cache_scheme"].items()
    model = transformers.AutoModelForCausalLM.from_pretrained("m", dtype=torch.float32)
    with torch.no_grad():
        caches = [model(each, use_cache=True).past_key_values.layers for each in rows]
    stored = tensors_in(tmp_path / "q")
    for number, layers in enumerate(zip(*caches, strict=True)):
        for part in ("keys", "values"):
            largest = max(getattr(layer, part).abs().max().item() for layer in layers)
            scale = stored[f"model.layers.{number}.self_attn.{part[0]}_scale"]
            assert scale.item() == pytest.approx(largest / 448, rel=0.03)
    assert summary["evaluation"]["kl"] < divergence_in_transformers("m", "q") < 0.05


@pytest.mark.parametrize(
    ("owner", "method", "error", "cause"),
    [
        (cache._Recorder, "update", ValueError, "0.self_attn.k_proj.weight' does not fill a cache"),
        (run.SavingRounder, "quantize", TypeError, "takes 0 positional arguments"),
    ],
)
def test_only_the_attentions_own_errors_are_blamed_on_it(
    tmp_path, monkeypatch, owner, method, error, cause
):
    save_small(tmp_path / "m")
    monkeypatch.setattr(owner, method, lambda: None)
    with pytest.raises(error, match=cause):
        narrowcast.compress("m", "q", "nvfp4", kv_cache="fp8", **SMALL_RUN)


@pytest.mark.parametrize("gains_adapter", [False, True])
def test_after_a_kill_the_scales_are_the_same(tmp_path, monkeypatch, gains_adapter):
    save_small(tmp_path / "m", num_hidden_layers=2)
    options = SMALL_RUN | {"activations": "nvfp4", "kv_cache": "fp8"}
    with monkeypatch.context() as patch:
        kill_after(patch, 17)
        with pytest.raises(Killed):
            narrowcast.compress("m", "q", "nvfp4", **options)
    if gains_adapter:
        Path("m/lora").mkdir()
        Path("m/lora/adapter_config.json").write_text("{}")
    narrowcast.compress("m", "q", "nvfp4", **options)
    with torch.inference_mode():  # A caller's mode changes nothing either.
        narrowcast.compress("m", "whole", "nvfp4", **options)
    assert files_in(tmp_path / "q") == files_in(tmp_path / "whole")


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("llama", {"scheme": "mxfp4", "activations": "nvfp4"}, "need weights in the scheme nvfp4"),
        ("llama", {"activations": "fp8"}, "activations must be 'nvfp4'"),
        ("llama", {"kv_cache": True}, "kv_cache must be 'fp8'"),
        ("gpt_neox", {"kv_cache": "fp8"}, "needs attention layers named self_attn"),
        ("gpt_oss", {"scheme": "mxfp4", "kv_cache": "fp8"}, "no place for the scales of a cache"),
    ],
)
def test_what_cannot_be_calibrated_is_refused_at_once(tmp_path, monkeypatch, name, options, cause):
    save_with_tokenizer(name, tmp_path / "m")
    monkeypatch.setattr(run, "gather_samples", lambda *_: pytest.fail("it ran the model"))
    with pytest.raises(ValueError, match=cause):
        narrowcast.compress("m", "q", **{"scheme": "nvfp4", "loaders": "transformers"} | options)
    assert not Path("q").exists()
