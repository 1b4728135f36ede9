"""Which layers get which scheme."""

import json
import re

import pytest
import torch

from tests.cli.checkpoints import tensors_in, write_checkpoint


def schemes_in(summary):
    return {
        layer["name"].removeprefix("model.layers."): layer["scheme"] for layer in summary["layers"]
    }


def test_ignoring_part_of_a_fused_group_ignores_it_all(plan, model):
    summary = plan(model("llama"), "--scheme=nvfp4", "--ignore=layers.0.self_attn.k_proj")
    reasons = {
        each["name"].removeprefix("model.layers."): each["reason"] for each in summary["skipped"]
    }
    assert "fuse it" in reasons["0.self_attn.q_proj"] == reasons["0.self_attn.v_proj"]
    assert len(summary["layers"]) == 11
    assert "2 more layers" in summary["notes"][0]


def test_more_bits_for_part_of_a_fused_group_go_to_it_all(plan, model):
    summary = plan(model("llama"), "--scheme=nvfp4", "--scheme=1.self_attn.v_proj=fp8-channel")
    wide = {name for name, scheme in schemes_in(summary).items() if scheme == "fp8-channel"}
    assert wide == {f"1.self_attn.{part}_proj" for part in "qkv"}
    assert "2 more layers" in summary["notes"][0]


@pytest.mark.parametrize("scheme", ["nvfp4", "fp8-channel"])
def test_no_more_bits_for_part_of_a_fused_group_are_refused(cli, model, scheme):
    options = f"--scheme={scheme}", "--scheme=up_proj=mxfp4", "--dry-run"
    assert "need one scheme" in cli("quantize", model("llama"), *options, status=1).stderr


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("--include=embed*", "is skipped: an embedding"),
        ("--include=embed_tokens", "fails to initialize a packed embedding"),
        ("--scheme=embed_tokens=fp8-channel", "is skipped: an embedding"),
        ("--include=*norm", "is skipped: a norm"),
        ("--scheme=lm_head=fp8-channel", "the output head; --include takes it"),
    ],
)
def test_a_pattern_that_gets_none_of_its_layers_is_refused(cli, model, option, cause):
    done = cli("quantize", model("llama"), "--scheme=nvfp4", option, "--dry-run", status=1)
    assert cause in done.stderr


@pytest.mark.parametrize(
    ("scheme", "wanted"),
    [("fp8-block", {"fp8-channel"}), ("int4-group128", {"int4-group64", "int4-group128"})],
)
def test_a_width_that_loaders_refuse_gets_the_nearest_scheme(plan, model, scheme, wanted):
    narrow = model(
        "llama", hidden_size=576, num_attention_heads=9, num_key_value_heads=3, head_dim=64
    )
    summary = plan(narrow, f"--scheme={scheme}")
    assert len(summary["layers"]) == 14
    assert set(schemes_in(summary).values()) == wanted
    assert f"loaders refuse in {scheme}" in summary["notes"][0]


def test_layers_that_cannot_be_packed_get_fp8(plan, model):
    summary = plan(model("gpt_bigcode"), "--scheme=mxfp4")
    for name, scheme in schemes_in(summary).items():
        assert scheme == ("fp8-channel" if name.endswith("c_proj") else "mxfp4")
    assert "cannot load them packed" in summary["notes"][0]


@pytest.mark.parametrize(
    ("model_type", "parent", "members"),
    [
        ("qwen3_5", "linear_attn", "in_proj_qkv in_proj_z"),
        ("olmo_hybrid", "linear_attn", "q_proj k_proj v_proj g_proj"),
        ("step5", "self_attn", "q_proj k_proj v_proj g_proj"),
        ("minimax_m3_vl", "self_attn", "q_proj k_proj v_proj index_q_proj index_k_proj"),
    ],
)
def test_layers_that_vllm_fuses_share_a_global_scale(cli, tmp_path, model_type, parent, members):
    names = [f"model.layers.0.{parent}.{name}.weight" for name in [*members.split(), "o_proj"]]
    weights = {name: torch.full((32, 32), 1.0 + i) for i, name in enumerate(names)}
    write_checkpoint(tmp_path / "m", weights, model_type=model_type)
    cli("quantize", "m", "-o", "q", "--scheme=nvfp4", "--untested", "--for=transformers")
    *fused, apart = (float(tensors_in(tmp_path / "q")[f"{name}_global_scale"]) for name in names)
    assert len(set(fused)) == 1
    assert apart != fused[0]


@pytest.mark.parametrize(
    ("model_type", "layers"),
    [
        ("kimi_linear", "self_attn.q_proj self_attn.f_a_proj self_attn.b_proj"),
        ("glm5_next", "self_attn.v_proj self_attn.g_a_proj self_attn.b_proj"),
        ("deepseek_v32", "self_attn.indexer.wk self_attn.indexer.weights_proj"),
        ("falcon_h1", "mamba.in_proj mamba.out_proj"),
        ("llama", "sam_model.blocks.0.qkv audio_embed.0.fc1 image_embed.0.fc1"),
    ],
)
def test_layers_that_vllm_needs_unquantized_are_left(plan, tmp_path, model_type, layers):
    names = [f"model.layers.0.{name}.weight" for name in [*layers.split(), "mlp.down_proj"]]
    write_checkpoint(tmp_path / "m", {n: torch.ones(32, 32) for n in names}, model_type=model_type)
    assert list(schemes_in(plan("m", "--scheme=fp8-channel"))) == ["0.mlp.down_proj"]


@pytest.mark.parametrize(
    ("name", "layer"),
    [
        ("falcon_h1", "model.layers.1.qkv_proj"),
        ("granitemoehybrid", "model.layers.0.mixer.in_proj"),
        ("lfm2", "model.layers.0.short_conv.in_proj"),
        ("lfm2", "model.layers.0.feed_forward.w13"),
    ],
)
def test_the_targets_have_vllms_names(cli, model, tmp_path, name, layer):
    cli("quantize", model(name), "-o", "q", "--scheme=fp8-channel")
    config = json.loads((tmp_path / "q/config.json").read_text())["quantization_config"]
    targets = config["config_groups"]["group_0"]["targets"]
    assert any(re.match(target.removeprefix("re:"), layer) for target in targets)


@pytest.mark.parametrize(
    ("name", "options", "most"),
    [
        ("granitemoe", "--scheme=fp8-channel --for=vllm", 0.6),
        ("llama4_text", "--scheme=fp8-channel", 0.6),
        ("qwen3_vl_moe", "--scheme=fp8-channel --for=vllm", 0.7),
        ("qwen3_5_moe", "--scheme=fp8-channel", 0.7),
        ("gpt_oss", "--scheme=mxfp4", 0.5),
    ],
)
def test_stacked_experts_shrink(plan, model, name, options, most):
    summary = plan(model(name), *options.split())
    sizes = {key: t.nbytes for key, t in tensors_in(model(name)).items()}
    tower = sum(size for key, size in sizes.items() if "visual" in key)
    assert summary["bytes_after"] - tower < most * (summary["bytes_before"] - tower)


@pytest.mark.parametrize(
    ("name", "options"),
    [("gpt_oss", "--scheme=nvfp4"), ("granitemoe", "--scheme=nvfp4 --for=transformers")],
)
def test_it_says_how_much_is_in_experts_that_it_must_leave(plan, model, name, options):
    weights = tensors_in(model(name))
    share = sum(t.nbytes for t in weights.values() if t.ndim == 3)
    share /= sum(t.nbytes for t in weights.values())
    notes = plan(model(name), *options.split())["notes"]
    assert f"the stacked experts are left unquantized, and are {share:.0%} of the model" in notes
