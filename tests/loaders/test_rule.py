"""A checkpoint is right in every loader, or rejected by the faulty one, or refused by us."""

import json
import re
import shlex

import pytest
import torch
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM

from sweep.models import model_class
from sweep.program import RefusedError
from sweep.trial import Verdict
from tests.cli.checkpoints import tensors_in, write_checkpoint

MIXTURES = ["mixtral", "qwen3_moe", "qwen3_next", "deepseek_v3", "glm4_moe", "qwen3_5_moe"]
MIXTURES += ["minimax", "minimax_m2", "glm4_moe_lite", "glm_moe_dsa", "deepseek_v2", "deepseek_v32"]
MIXTURES += ["nemotron_h", "lfm2_moe", "hunyuan_v1_moe", "phimoe", "exaone_moe", "solar_open"]


def record_in(folder):
    return json.loads((folder / "config.json").read_text())["quantization_config"]["narrowcast"]


def commands_in(refusal):
    return [shlex.split(line)[1:] for line in re.findall(r"^  (narrowcast .*)", refusal, re.M)]


@pytest.mark.parametrize(
    ("name", "scheme"),
    [
        *((name, "nvfp4") for name in MIXTURES),
        ("granitemoe", "fp8-channel"),
        ("qwen3_vl_moe", "int4-group128"),
        ("modernbert", "mxfp4"),
        ("falcon", "int4-group128"),
    ],
)
def test_a_refusal_names_commands_that_work(cli, model, trial, tmp_path, name, scheme):
    output = tmp_path / "it's out"
    refusal = cli("quantize", model(name), "-o", output, "--scheme", scheme, status=1).stderr
    assert re.search(rf"transformers [\d.]+ .*'{name}' in {scheme}", refusal)
    assert not output.exists()
    loaded = 0
    for number, command in enumerate(commands_in(refusal)):
        cli(*command)
        written = output.rename(tmp_path / str(number))
        if "--for" in command:
            assert record_in(written)["loaders"] == [command[command.index("--for") + 1]]
        if "transformers" in record_in(written)["loaders"]:
            cli("dequantize", written, "-o", copy := tmp_path / f"copy{number}")
            outcome = trial(name).compare(written, copy, trial(name).tolerance(activations=True))
            assert outcome.verdict == Verdict.RIGHT, outcome
            loaded += 1
    assert loaded > 0


def test_transformers_rejects_what_it_would_misread_if_it_is_for_vllm(cli, model, tmp_path):
    cli("quantize", model("qwen3_moe"), "-o", "q", "--scheme=nvfp4", "--for=vllm")
    with pytest.raises(ValueError, match="written for vLLM alone"):
        AutoModelForCausalLM.from_pretrained(tmp_path / "q")
    cli("dequantize", "q", "-o", "back")


def test_a_form_that_one_loader_rejects_is_written_and_recorded(cli, model, tmp_path):
    done = cli("quantize", model("qwen3_moe"), "-o", "q", "--scheme=fp8-block")
    assert re.search(
        r"note: transformers \S+ raises an error for the experts", done.stdout.decode()
    )
    assert (done.stderr, record_in(tmp_path / "q")["loaders"]) == ("", ["vllm"])
    with pytest.raises(RuntimeError):
        AutoModelForCausalLM.from_pretrained(tmp_path / "q")
    for loaders in ("transformers", "transformers,vllm"):
        options = "--scheme=fp8-block", "--dry-run", f"--for={loaders}"
        assert "raises an error" in cli("quantize", model("qwen3_moe"), *options, status=1).stderr


@pytest.mark.parametrize(
    ("name", "options"),
    [
        # Layers that transformers renames, or joins, as it loads them.
        ("kimi_linear", "--scheme=fp8-channel --for=transformers"),
        ("glm5_next", "--scheme=fp8-channel --for=transformers"),
        ("hy_v3", "--scheme=fp8-channel"),
        ("olmo_hybrid", "--scheme=int4-group128 --for=transformers"),
        # Layers that its initializer needs unpacked.
        ("gpt_bigcode", "--scheme=int4-group128"),
        ("mamba2", "--scheme=mxfp4 --for=transformers"),
        ("phi4_multimodal", "--scheme=nvfp4"),
        ("llama", "--scheme=nvfp4 --ignore=layers.0.self_attn.k_proj"),
        ("llama", "--scheme=fp8-channel --include=lm_head"),
        ("llama", "--scheme=nvfp4 --scheme=v_proj=fp8-channel"),
        ("llama", "--scheme=layers.1=nvfp4 --scheme=layers.1.mlp=mxfp8"),
        ("gpt_neox", "--scheme=int4-group128 --include=embed_out"),
        ("whisper", "--scheme=fp8-channel --ignore=encoder"),
        ("whisper", "--scheme=fp8-channel --scheme=decoder=int4-group32"),
        ("gemma3", "--scheme=fp8-channel --include=vision_tower --for=transformers"),
        ("llava", "--scheme=fp8-channel --include=multi_modal_projector"),
        ("qwen3_moe", "--scheme=fp8-channel --ignore=layers.0.mlp.experts.2"),
        ("qwen2_moe", "--scheme=nvfp4 --ignore=experts"),
        ("qwen2_moe", "--scheme=fp8-channel --scheme=mlp.experts=int4-group128"),
        ("llama4_text", "--scheme=nvfp4 --ignore=experts --for=transformers"),
        ("granitemoe", "--scheme=int4-group128 --ignore=input_linear"),
        ("qwen3_5_moe", "--scheme=fp8-channel --ignore=layers.1.mlp.experts"),
    ],
)
def test_it_is_right_in_transformers(trial, name, options):
    outcome, summary = trial(name).run(options)
    assert outcome.verdict == Verdict.RIGHT, outcome
    assert "transformers" in summary["loaders"]


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("gemma3", "--scheme=fp8-channel --include=vision_tower", "vLLM .* towers unquantized"),
        ("gemma3", "--scheme=mxfp4 --include=vision_tower --for=transformers", "many towers"),
        ("qwen3_moe", "--scheme=int4-group128 --ignore=layers.0.mlp.experts", "beside FP8"),
        ("qwen3_moe", "--scheme=fp8-channel --scheme=layers.0=mxfp4", "in one scheme"),
        ("qwen3_moe", "--scheme=fp8-channel --include=mlp.gate", "a router"),
        ("falcon", "--scheme=int4-group128", "cannot initialize this model's layers"),
        ("gpt2", "--scheme=fp8-channel", "a Conv1D layer"),
    ],
)
def test_it_is_refused(program, model, name, options, cause):
    with pytest.raises(RefusedError, match=cause):
        program.run("quantize", model(name), "--dry-run", *options.split())


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
@pytest.mark.parametrize("scheme", ["nvfp4", "mxfp4", "mxfp8", "int4-group128"])
def test_a_model_of_another_float_type_runs(trial, dtype, scheme):
    outcome, summary = trial("llama", dtype).run(f"--scheme={scheme}")
    assert outcome.verdict == Verdict.RIGHT, outcome
    assert any("bfloat16" in note for note in summary["notes"]) == ("int4" not in scheme)


def test_a_config_that_states_no_type_gets_the_one_that_runs(cli, model, tmp_path):
    source = model("llama", torch.float16)
    config = json.loads((source / "config.json").read_text())
    del config["dtype"]
    write_checkpoint(tmp_path / "m", tensors_in(source), **config)
    cli("quantize", "m", "-o", "q", "--scheme=nvfp4")
    loaded = AutoModelForCausalLM.from_pretrained(tmp_path / "q")
    assert loaded(torch.tensor([[1, 2]])).logits.isfinite().all()


@pytest.mark.parametrize(
    "config",
    [
        {"model_type": "novel"},
        {"model_type": "llava", "text_config": {"model_type": "novel"}},
        {"architectures": ["NovelForCausalLM"]},
    ],
)
def test_an_unknown_architecture_is_refused_unless_it_may_be_untested(cli, tmp_path, config):
    names = ["layers.0.mlp.up_proj", "layers.0.mlp.chooser", "projector.linear_1", "connector.0"]
    names += ["layers.1.eh_proj", "layers.1.shared_head.head", "mtp.layers.0.mlp.up_proj"]
    weights = {f"model.{name}.weight": torch.ones(4, 32) for name in names}
    write_checkpoint(tmp_path / "m", weights, **config)
    refusal = cli("quantize", "m", "-o", "q", "--scheme=mxfp4", status=1).stderr
    assert "has not been tested in any loader" in refusal
    assert not (tmp_path / "q").exists()
    [command] = commands_in(refusal)
    summary = json.loads(cli(*command, "--json").stdout)
    assert [layer["name"] for layer in summary["layers"]] == ["model.layers.0.mlp.up_proj"]
    assert record_in(tmp_path / "q")["untested"] is True


def test_an_unknown_mixture_is_held_to_what_others_are_known_to_do(cli, tmp_path):
    weights = {"model.layers.0.mlp.experts.0.up_proj.weight": torch.ones(4, 32)}
    write_checkpoint(tmp_path / "m", weights, model_type="novel")
    refusal = cli("quantize", "m", "-o", "q", "--scheme=nvfp4", "--untested", status=1).stderr
    assert "compute wrong results" in refusal
    assert any("vllm" in command for command in commands_in(refusal))


def test_a_tested_model_is_not_recorded_as_untested(cli, model, tmp_path):
    cli("quantize", model("llama"), "-o", "q", "--scheme=mxfp4", "--untested", "--search")
    record = record_in(tmp_path / "q")
    assert record.pop("version") in cli("--version").stdout.decode()
    assert record == {"loaders": ["transformers", "vllm"], "search": True}


@pytest.mark.parametrize("name", ["llama", "gemma3", "bert"])
def test_a_loaded_model_can_still_be_moved_to_another_device(cli, model, tmp_path, name):
    cli("quantize", model(name), "-o", "q", "--scheme=int4-group128")
    moved = model_class(name).from_pretrained(tmp_path / "q").to("meta")
    assert {weight.device.type for weight in moved.parameters()} == {"meta"}


def test_the_options_are_checked(cli, model):
    options = "--scheme=mxfp4", "--dry-run"
    assert (
        "transformers or vllm"
        in cli("quantize", model("llama"), *options, "--for=x", status=2).stderr
    )
    for option in ("--for=vllm", "--untested"):
        done = cli("quantize", "1", "2", "--scheme=mxfp4", option, status=2)
        assert "for a checkpoint folder" in done.stderr


def test_granite_experts_under_their_first_names_still_open(cli, model, tmp_path):
    cli("quantize", model("granitemoe"), "-o", "q", "--scheme=mxfp4", "--for=vllm")
    cli("dequantize", "q", "-o", "wanted")
    stored = tensors_in(tmp_path / "q")
    assert any(".experts.3.gate_proj." in name for name in stored)
    numbers = {"gate": "w1", "up": "w3", "down": "w2"}
    save_file(
        {re.sub(r"(gate|up|down)_proj", lambda m: numbers[m[1]], k): v for k, v in stored.items()},
        tmp_path / "q/model.safetensors",
    )
    cli("dequantize", "q", "-o", "back")
    back, wanted = tensors_in(tmp_path / "back"), tensors_in(tmp_path / "wanted")
    torch.testing.assert_close(back, wanted, rtol=0, atol=0)
    assert back.keys() == tensors_in(model("granitemoe")).keys()
