import json
import sys

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from bench.loaders import centred, in_transformers
from bench.tiny_models import model_class, save_tiny
from narrowcast._calibrate.__main__ import main
from tests.cli.checkpoints import files_in

TOKENS = torch.randint(10, 40, (8, 96), generator=torch.Generator().manual_seed(0))


@pytest.fixture
def model(tmp_path):
    """Saves a tiny model as "m", with a tokenizer whose words are the tokens' numbers."""

    def save(name):
        save_tiny(name, tmp_path / "m")
        tokenizer = Tokenizer(models.WordLevel({str(i): i for i in range(490)}, "3"))
        tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
        PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(tmp_path / "m")
        (tmp_path / "text").write_text(" ".join(map(str, TOKENS.flatten().tolist())), "utf-8-sig")

    return save


@pytest.fixture
def calibrate(tmp_path, monkeypatch, capsys):
    def run(*options):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", ["", "m", "-o", "c", "--length=96", *options])
        main()
        return capsys.readouterr().err

    return run


def entries(path):
    with safe_open(path, "pt") as file:
        about = json.loads(file.metadata()["narrowcast-calibration"])
    assert about.keys() == {"version", "tokens", "samples", "same"}
    assert about["version"] == 1
    tensors = load_file(path)
    return tensors | {name: tensors[first] for name, first in about["same"].items()}


def test_it_writes_the_moments_of_each_layers_inputs(model, calibrate, tmp_path):
    model("llama_576")
    assert "gave only 8 of the 128" in calibrate("--text=text", "--batch=3", "--device=cpu")
    loaded = model_class("llama").from_pretrained(tmp_path / "m", dtype=torch.float32)
    with torch.no_grad():
        x = loaded.model.layers[0].input_layernorm(loaded.model.embed_tokens(TOKENS)).flatten(0, 1)
    found, wanted = entries(tmp_path / "c"), x.T @ x / len(x)
    assert len(found) == 14
    for part in "qkv":
        windows = found[f"model.layers.0.self_attn.{part}_proj.weight"]
        torch.testing.assert_close(windows[1], wanted[128:256, 128:256])
        torch.testing.assert_close(windows[4, :64, :64], wanted[512:, 512:])


@pytest.mark.parametrize(
    "name", ["llava", "mixtral", "granitemoe", "llama4_text", "gpt_oss", "qwen3_vl_moe", "bert"]
)
def test_every_layer_is_found_under_its_stored_name_and_gains(
    cli, model, calibrate, tmp_path, name
):
    model(name)
    calibrate("--text=text")
    errors = {}
    for option in ("--search", "--calibration=c"):
        done = cli("quantize", "m", "-o", "q" + option, "--scheme=mxfp4", option, "--json")
        cli("dequantize", "q" + option, "-o", "back" + option)
        original, copy = (
            centred(in_transformers(name, tmp_path / folder, {"input_ids": TOKENS}))
            for folder in ("m", "back" + option)
        )
        errors[option] = (copy - original).norm(dim=-1).median()
    missing = [note for note in json.loads(done.stdout)["notes"] if "nothing for" in note]
    assert all("down_proj" in note or "w2" in note for note in missing)
    assert errors["--calibration=c"] < 0.9 * errors["--search"]


def test_experts_that_saw_few_tokens_fall_back_and_it_says_so(cli, model, calibrate, tmp_path):
    model("qwen3_moe")
    assert "8 of 8 experts saw under 256 tokens" in calibrate("--samples=3", "--seed=1")
    found = entries(tmp_path / "c")
    gates = [found[f"model.layers.0.mlp.experts.{e}.gate_proj.weight"] for e in range(4)]
    assert all(torch.equal(gate, gates[0]) for gate in gates)
    output = cli("quantize", "m", "-o", "q", "--scheme=nvfp4", "--calibration=c").stdout
    assert b"the calibration has nothing for 8 layers" in output


@pytest.mark.gpu
def test_a_model_that_the_gpu_cannot_hold_gives_the_same_moments(model, calibrate, tmp_path):
    model("mixtral")
    calibrate("--text=text", "--device=gpu")
    whole = entries(tmp_path / "c")
    calibrate("--text=text", "--device=gpu", "--gpu-memory=6MB")
    torch.testing.assert_close(entries(tmp_path / "c"), whole)


def test_a_server_writes_the_same_calibrated_checkpoint(cli, server, model, calibrate, tmp_path):
    model("llama_576")
    calibrate("--text=text")
    for name, place in {"here": "--device=cpu", "there": f"--server={server.address}"}.items():
        cli("quantize", "m", "-o", name, "--scheme=int4-group64-asym", "--calibration=c", place)
    assert files_in(tmp_path / "here") == files_in(tmp_path / "there")


def test_mistakes_are_named(cli, model, calibrate, tmp_path):
    def refusal(*options, status=1):
        return cli("quantize", "m", "-o", "q", *options, status=status).stderr

    model("llama")
    (tmp_path / "utf16").write_text("1 2 3", "utf-16")
    (tmp_path / "short").write_text("1 2 3")
    for options, cause in {"--text=utf16": "not UTF-8", "--text=short": "3 tokens"}.items():
        with pytest.raises(SystemExit, match=cause):
            calibrate(options)
    assert not (tmp_path / "c").exists()

    calibrate("--text=text")
    assert "for the 4-bit schemes" in refusal("--scheme=fp8-channel", "--calibration=c", status=2)
    assert "not written by" in refusal("--scheme=nvfp4", "--calibration=m/model.safetensors")
    save_file({}, tmp_path / "new", {"narrowcast-calibration": '{"version": 2}'})
    assert "format version '2'" in refusal("--scheme=nvfp4", "--calibration=new")
    tuned = {k: t * 1.1 for k, t in load_file(tmp_path / "m/model.safetensors").items()}
    save_file(tuned, tmp_path / "m/model.safetensors")
    assert "made for another model" in refusal("--scheme=nvfp4", "--calibration=c")
