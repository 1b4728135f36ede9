import json

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from sweep.models import model_class
from tests.cli.checkpoints import files_in
from tests.python.models.support import (
    TOKENS,
    entries,
    save_small,
    save_with_tokenizer,
)

# SmolLM2's width, which is not whole windows.
ODD_WIDTH = {"hidden_size": 576, "num_attention_heads": 9, "num_key_value_heads": 3, "head_dim": 64}


@pytest.fixture
def model(tmp_path):
    return lambda name, **changes: save_with_tokenizer(name, tmp_path / "m", **changes)


def test_it_writes_the_moments_of_each_layers_inputs(model, calibrate, tmp_path):
    model("llama", **ODD_WIDTH)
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
    def centred_logits(folder):
        loaded, report = model_class(name).from_pretrained(
            tmp_path / folder, dtype=torch.float32, output_loading_info=True
        )
        assert not any(report.values())
        with torch.no_grad():
            logits = loaded(input_ids=TOKENS).logits
        return logits - logits.mean(-1, keepdim=True)

    model(name)
    calibrate("--text=text")
    original, errors = centred_logits("m"), {}
    for option in ("--search", "--calibration=c"):
        loader = "--for=vllm" if name in ("granitemoe", "qwen3_vl_moe") else "--for=transformers"
        done = cli("quantize", "m", "-o", "q" + option, "--scheme=mxfp4", option, loader, "--json")
        cli("dequantize", "q" + option, "-o", "back" + option)
        errors[option] = (centred_logits("back" + option) - original).norm(dim=-1).median()
    missing = [note for note in json.loads(done.stdout)["notes"] if "nothing for" in note]
    assert all("down_proj" in note or "w2" in note for note in missing)
    assert errors["--calibration=c"] < 0.9 * errors["--search"]


def test_experts_that_saw_few_tokens_fall_back_and_it_says_so(cli, model, calibrate, tmp_path):
    model("qwen3_moe", num_experts_per_tok=2)
    assert "8 of 8 experts saw under 256 tokens" in calibrate("--samples=3", "--seed=1")
    found = entries(tmp_path / "c")
    gates = [found[f"model.layers.0.mlp.experts.{e}.gate_proj.weight"] for e in range(4)]
    assert all(torch.equal(gate, gates[0]) for gate in gates)
    output = cli("quantize", "m", "-o", "q", "--scheme=mxfp4", "--calibration=c").stdout
    assert b"the calibration has nothing for 8 layers" in output


# With a width of 64, the stacks are square, so their shapes do not show which way they lie.
@pytest.mark.parametrize("width", [64, 96])
def test_experts_with_no_gate_are_calibrated(calibrate, tmp_path, width):
    config = {"layers_block_type": ["moe"], "n_routed_experts": 3, "num_experts_per_tok": 2}
    config |= {"moe_intermediate_size": width, "moe_shared_expert_intermediate_size": 32}
    save_small(tmp_path / "m", "nemotron_h", **config)
    calibrate("--text=text", "--device=cpu")
    found, weights = entries(tmp_path / "c"), load_file(tmp_path / "m/model.safetensors")

    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "m", dtype=torch.float32)
    layer = loaded.model.layers[0]
    with torch.no_grad():
        x = layer.norm(loaded.get_input_embeddings()(TOKENS)).flatten(0, 1)
        chosen = layer.mixer.gate(x)[-1]
    for expert in range(3):
        [up] = [name for name in weights if name.endswith(f".experts.{expert}.up_proj.weight")]
        own = x[(chosen == expert).any(1)]
        hidden = (own @ weights[up].float().T).relu() ** 2
        for name, given in {up: own, up.replace("up_proj", "down_proj"): hidden}.items():
            wanted = given.T @ given / len(given)
            corner = found[name][0, : len(wanted), : len(wanted)]
            torch.testing.assert_close(corner, wanted, rtol=1e-4, atol=1e-5 * wanted.max().item())


@pytest.mark.gpu
def test_a_model_that_the_gpu_cannot_hold_gives_the_same_moments(model, calibrate, tmp_path):
    model("mixtral")
    calibrate("--text=text", "--device=gpu")
    whole = entries(tmp_path / "c")
    calibrate("--text=text", "--device=gpu", "--gpu-memory=6MB")
    torch.testing.assert_close(entries(tmp_path / "c"), whole)


def test_a_server_writes_the_same_calibrated_checkpoint(cli, server, model, calibrate, tmp_path):
    model("llama", **ODD_WIDTH)
    calibrate("--text=text")
    for name, place in {"here": "--device=cpu", "there": f"--server={server.address}"}.items():
        cli("quantize", "m", "-o", name, "--scheme=int4-group64-asym", "--calibration=c", place)
    assert files_in(tmp_path / "here") == files_in(tmp_path / "there")


def test_quantize_names_what_is_wrong_with_a_calibration(cli, model, calibrate, tmp_path):
    def refusal(*options, status=1):
        return cli("quantize", "m", "-o", "q", *options, status=status).stderr

    model("llama")
    calibrate("--text=text")
    assert "for the 4-bit schemes" in refusal("--scheme=fp8-channel", "--calibration=c", status=2)
    assert "not written by" in refusal("--scheme=nvfp4", "--calibration=m/model.safetensors")
    save_file({}, tmp_path / "new", {"narrowcast-calibration": '{"version": 2}'})
    assert "format version '2'" in refusal("--scheme=nvfp4", "--calibration=new")
    tuned = {k: t * 1.1 for k, t in load_file(tmp_path / "m/model.safetensors").items()}
    save_file(tuned, tmp_path / "m/model.safetensors")
    assert "made for another model" in refusal("--scheme=nvfp4", "--calibration=c")
