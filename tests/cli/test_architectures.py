"""A share of `./dev bench transformers`, and the selections that used to break loaders."""

import json
import re
from functools import cache

import pytest
import torch
from transformers import WhisperForConditionalGeneration, WhisperProcessor

from bench.checkpoints import download
from bench.loaders import SCHEMES, Check
from bench.tiny_models import MODELS, save_tiny
from tests.cli.checkpoints import tensors_in, write_checkpoint

PACKED = {s for s in SCHEMES if re.search("int4|fp4|mixed|int8.*weights-only", s)}
MERGED = {"fp8-block", "int8-channel", "mxfp8", "nvfp4", "int4-group64-asym"}
# The schemes that transformers cannot load, by model.
WARNED = (
    dict.fromkeys(["mixtral", "qwen2_moe", "qwen3_moe", "qwen3_next", "olmoe"], MERGED)
    | dict.fromkeys(["glm4_moe", "deepseek_v3", "jamba", "qwen3_5_moe"], MERGED)
    | dict.fromkeys(["granitemoe", "qwen3_vl_moe"], frozenset(SCHEMES))
    | dict.fromkeys(["mamba", "mamba2", "t5", "siglip"], PACKED)
)


@pytest.fixture(scope="module")
def check(build_dir, tmp_path_factory):
    return Check(build_dir / "bin/narrowcast", tmp_path_factory.mktemp("models"))


@pytest.fixture(scope="module")
def model(check):
    return cache(lambda name: save_tiny(name, check.models / name) or check.models / name)


def cases():
    """Each model takes two schemes in turn. The rest run with NARROWCAST_EXHAUSTIVE."""
    for row, name in enumerate(MODELS):
        for column, scheme in enumerate(SCHEMES):
            usual = name == "llama" or (row + column) % 6 == 0
            yield pytest.param(name, scheme, marks=[] if usual else [pytest.mark.exhaustive])


@pytest.mark.parametrize(("name", "scheme"), list(cases()))
def test_transformers_computes_rightly_unless_it_was_warned_of(check, model, name, scheme):
    model(name)
    outcome = check.run(name, SCHEMES[scheme])
    if name == "gpt2":
        assert "a Conv1D layer" in outcome.refusal
    else:
        expected = scheme in WARNED.get(name, ())
        assert (outcome.refusal, outcome.warned, bool(outcome.failure)) == ("", expected, expected)


@pytest.mark.parametrize(
    ("name", "options", "warned"),
    [
        ("llama", "--scheme=nvfp4 --ignore=layers.0.self_attn.k_proj", False),
        ("llama", "--scheme=fp8-channel --include=lm_head", False),
        ("gpt_neox", "--scheme=int4-group128 --include=embed_out", False),
        ("llama", "--scheme=layers.1=nvfp4 --scheme=layers.1.mlp=mxfp8", False),
        ("whisper", "--scheme=fp8-channel --ignore=encoder", False),
        ("whisper", "--scheme=fp8-channel --scheme=decoder=int4-group32", False),
        ("gemma3", "--scheme=fp8-channel --include=vision_tower", False),
        ("gemma3", "--scheme=fp8-channel --include=vision_tower --ignore=language_model", False),
        ("llava", "--scheme=fp8-channel --include=multi_modal_projector", False),
        ("gemma3", "--scheme=mxfp4 --include=vision_tower", True),
        ("qwen3_moe", "--scheme=fp8-channel --ignore=layers.0.mlp.experts.2", False),
        ("qwen3_moe", "--scheme=int4-group128 --ignore=layers.0.mlp.experts", True),
        ("qwen3_moe", "--scheme=fp8-channel --scheme=layers.0=mxfp4", True),
        ("qwen3_moe", "--scheme=fp8-channel --include=mlp.gate", True),
        ("qwen2_moe", "--scheme=fp8-channel --scheme=mlp.experts=int4-group128", False),
        ("llama4_text", "--scheme=nvfp4 --ignore=experts", False),
        ("granitemoe", "--scheme=int4-group128 --ignore=experts", False),
        ("granitemoe", "--scheme=int4-group128 --ignore=input_linear", False),
        ("qwen3_5_moe", "--scheme=fp8-channel --ignore=layers.1.mlp.experts", False),
    ],
)
def test_a_selection_loads_or_is_warned_of(check, model, name, options, warned):
    model(name)
    outcome = check.run(name, options)
    assert (outcome.refusal, outcome.warned, bool(outcome.failure)) == ("", warned, warned), outcome


def plan(cli, folder, *options):
    return json.loads(cli("quantize", folder, "--dry-run", "--json", *options).stdout)


@pytest.mark.parametrize("name", ["gpt_neox", "bloom"])
@pytest.mark.parametrize(
    ("options", "warned"),
    [
        *((SCHEMES[scheme], scheme in (PACKED | {"fp8-block"}) - {"mxfp4"}) for scheme in SCHEMES),
        ("--scheme=nvfp4 --ignore=query_key_value", False),
    ],
)
def test_interleaved_heads_are_warned_of_where_vllm_fails(cli, model, name, options, warned):
    done = cli("quantize", model(name), "--dry-run", *options.split())
    assert ("warning: vLLM " in done.stderr) == warned


def test_ignoring_part_of_a_fused_group_ignores_it_all(cli, model):
    summary = plan(cli, model("llama"), "--scheme=nvfp4", "--ignore=layers.0.self_attn.k_proj")
    reasons = {
        each["name"].removeprefix("model.layers."): each["reason"] for each in summary["skipped"]
    }
    assert "fuse it" in reasons["0.self_attn.q_proj"] == reasons["0.self_attn.v_proj"]
    assert len(summary["layers"]) == 11
    assert "2 more layers" in summary["notes"][0]


def test_two_schemes_in_a_fused_group_are_refused(cli, model):
    options = "--scheme=nvfp4", "--scheme=up_proj=mxfp4", "--dry-run"
    assert "need one scheme" in cli("quantize", model("llama"), *options, status=1).stderr


@pytest.mark.parametrize(
    ("scheme", "wanted"),
    [("fp8-block", {"fp8-channel"}), ("int4-group128", {"int4-group64", "int4-group128"})],
)
def test_a_width_that_loaders_refuse_gets_the_nearest_scheme(cli, model, scheme, wanted):
    summary = plan(cli, model("llama_576"), f"--scheme={scheme}")
    assert len(summary["layers"]) == 14
    assert {layer["scheme"] for layer in summary["layers"]} == wanted
    assert f"loaders refuse in {scheme}" in summary["notes"][0]


def test_qwen3_5s_fused_projections_share_a_global_scale(cli, model, tmp_path):
    cli("quantize", model("qwen3_5"), "-o", "q", "--scheme=nvfp4")
    scales = [t for k, t in tensors_in(tmp_path / "q").items() if re.search("in_proj.*global", k)]
    assert len(scales) == 2
    assert scales[0] == scales[1]


@pytest.mark.parametrize(
    ("name", "scheme", "most"),
    [
        *((name, "fp8-channel", 0.6) for name in ("granitemoe", "llama4_text")),
        *((name, "fp8-channel", 0.7) for name in ("qwen3_vl_moe", "qwen3_5_moe")),
        ("gpt_oss", "mxfp4", 0.5),
    ],
)
def test_stacked_experts_shrink(cli, model, name, scheme, most):
    summary = plan(cli, model(name), f"--scheme={scheme}")
    assert summary["bytes_after"] < most * summary["bytes_before"]


def test_it_says_how_much_is_in_experts_that_it_must_leave(cli, model):
    weights = tensors_in(model("gpt_oss"))
    share = sum(t.nbytes for t in weights.values() if t.ndim == 3)
    share /= sum(t.nbytes for t in weights.values())
    (note,) = plan(cli, model("gpt_oss"), "--scheme=nvfp4")["notes"]
    assert f"left unquantized, and are {share:.0%} of the model" in note


def test_an_unknown_architecture_gets_only_its_usual_layers_quantized(cli, tmp_path):
    names = ["layers.0.mlp.up_proj", "layers.0.mlp.chooser", "projector.linear_1", "connector.0"]
    names += ["layers.1.eh_proj", "layers.1.shared_head.head", "mtp.layers.0.mlp.up_proj"]
    weights = {f"model.{name}.weight": torch.ones(4, 32) for name in names}
    write_checkpoint(tmp_path / "m", weights, model_type="novel")
    summary = plan(cli, "m", "--scheme=mxfp4")
    assert [layer["name"] for layer in summary["layers"]] == ["model.layers.0.mlp.up_proj"]
    assert "'novel' has not been tested" in summary["notes"][0]


def test_real_whisper_hears_the_same(cli, tmp_path):
    source = download("openai/whisper-tiny")
    cli("quantize", source, "-o", "q", "--scheme=fp8-channel")
    processor = WhisperProcessor.from_pretrained(source)
    sweep = torch.sin(torch.linspace(0, 150, 32000) ** 2)
    features = processor(sweep.numpy(), sampling_rate=16000, return_tensors="pt").input_features
    start = "<|startoftranscript|><|en|><|transcribe|><|notimestamps|> Ladies and"
    text = processor.tokenizer(start, add_special_tokens=False, return_tensors="pt").input_ids
    with torch.no_grad():
        wanted, got = (
            WhisperForConditionalGeneration.from_pretrained(folder)(features, None, text).logits[0]
            for folder in (source, tmp_path / "q")
        )
    assert wanted[-1].softmax(-1).max() > 0.5  # A near tie would fall either way, by the CPU.
    assert got[-1].argmax() == wanted[-1].argmax()
    divergence = wanted.softmax(-1) * (wanted.log_softmax(-1) - got.log_softmax(-1))
    assert divergence.sum(-1).mean() < 0.1
