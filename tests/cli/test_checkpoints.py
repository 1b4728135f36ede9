import json
import os
import shutil

import pytest
import torch
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig, LlamaForCausalLM

from harness.models import MODEL, download
from tests.cli.checkpoints import INDEX, files_in, tensors_in, write_checkpoint

# The least SNR of any layer, in dB.
SCHEMES = {
    "fp8-channel": 31,
    "fp8-block": 31,
    "int8-channel": 40,
    "mxfp8": 30.8,
    "mxfp4": 18,
    "nvfp4": 20,
    "int4-group64": 19.6,
    "int4-group64-asym": 20,
}


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """In shards so small that q, k and v are in different ones."""
    folder = tmp_path_factory.mktemp("tiny")
    torch.manual_seed(1)
    config = LlamaConfig(
        vocab_size=99,
        hidden_size=256,
        intermediate_size=384,
        num_hidden_layers=2,
        num_attention_heads=2,
    )
    LlamaForCausalLM(config).bfloat16().save_pretrained(folder, max_shard_size="150KB")
    return folder


@pytest.fixture
def model(tiny, tmp_path):
    return shutil.copytree(tiny, tmp_path / "model")


def snr_db(original, copy):
    return (
        10
        * torch.log10(
            original.double().square().sum() / (original.double() - copy).square().sum()
        ).item()
    )


@pytest.mark.parametrize("scheme", SCHEMES)
def test_the_loader_and_dequantize_find_the_same_weights(cli, model, tmp_path, scheme):
    report = json.loads(cli("quantize", model, "-o", "q", "--scheme", scheme, "--json").stdout)
    cli("dequantize", "q", "-o", "back")
    loaded, info = AutoModelForCausalLM.from_pretrained(tmp_path / "q", output_loading_info=True)
    assert not any(info.values())
    loaded(torch.tensor([[1, 2]]))  # It decompresses on its first pass.
    original, back = tensors_in(model), tensors_in(tmp_path / "back")
    assert back.keys() == original.keys()
    assert len(report["layers"]) == 14
    for layer in report["layers"]:
        name = layer["name"] + ".weight"
        torch.testing.assert_close(loaded.get_parameter(name), back.pop(name), rtol=2**-7, atol=0)
        assert snr_db(original[name], loaded.get_parameter(name)) == pytest.approx(
            layer["snr_db"], abs=0.5
        )
        assert layer["snr_db"] > SCHEMES[scheme]
    assert all(torch.equal(tensor, original[name]) for name, tensor in back.items())
    assert json.loads((tmp_path / "back/config.json").read_text()) == json.loads(
        (model / "config.json").read_text()
    )
    index, stored = json.loads((tmp_path / "q" / INDEX).read_text()), tensors_in(tmp_path / "q")
    assert index["weight_map"].keys() == stored.keys()
    assert (
        index["metadata"]["total_size"]
        == report["bytes_after"]
        == sum(t.nbytes for t in stored.values())
    )


@pytest.mark.parametrize("scheme", ["fp8-block", "int8-channel", "nvfp4", "int4-group128"])
def test_a_real_model_from_the_hub_cache_still_counts(cli, tmp_path, scheme):
    cli("quantize", download(MODEL), "-o", "q", "--scheme", scheme)
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "q")
    prompt = tokenizer("One, two, three, four,", return_tensors="pt")
    output = AutoModelForCausalLM.from_pretrained(tmp_path / "q").generate(
        **prompt, max_new_tokens=2, do_sample=False
    )
    assert "five" in tokenizer.decode(output[0])


def test_fused_layers_share_a_global_scale_across_shards(cli, model, tmp_path):
    cli("quantize", model, "-o", "q", "--scheme=nvfp4")
    original, stored = tensors_in(model), tensors_in(tmp_path / "q")
    shards = json.loads((model / INDEX).read_text())["weight_map"]
    for group in (
        ["self_attn.q", "self_attn.k", "self_attn.v"],
        ["mlp.gate", "mlp.up"],
        ["mlp.down"],
    ):
        names = [f"model.layers.1.{part}_proj.weight" for part in group]
        assert len({shards[name] for name in names}) == len(names)
        amax = max(original[name].abs().max().float() for name in names)
        assert [stored[name + "_global_scale"] for name in names] == [1 / (amax / 2688)] * len(
            names
        )


@pytest.mark.parametrize("scheme", SCHEMES)
def test_tensors_of_many_pieces_come_out_alike_here_and_through_a_server(
    cli, server, tmp_path, scheme
):
    torch.manual_seed(2)
    shapes = {"mlp.gate_proj": (2100, 1024), "mlp.up_proj": (300, 8192), "mlp.down_proj": (1, 128)}
    shapes["self_attn.o_proj"] = 2176, 1024
    # Each row has a size of its own, so that a piece with another's scales is far off.
    weights = {
        f"{name}.weight": (torch.randn(shape) * torch.linspace(1, 4, shape[0])[:, None]).bfloat16()
        for name, shape in shapes.items()
    }
    write_checkpoint(tmp_path / "m", weights | {"embed_tokens.weight": torch.randn(999, 999)})
    for name, place in {"here": "--device=cpu", "there": f"--server={server.address}"}.items():
        summary = cli("quantize", "m", "-o", name, f"--scheme={scheme}", place, "--json")
        cli("dequantize", name, "-o", f"{name}-back", "--to=float32", place)
        back = tensors_in(tmp_path / f"{name}-back")
        layers = json.loads(summary.stdout)["layers"]
        assert len(layers) == len(shapes)
        for layer in layers:
            key = layer["name"] + ".weight"
            assert layer["snr_db"] > 16
            assert layer["snr_db"] == pytest.approx(snr_db(weights[key], back[key]), abs=0.01)
        assert torch.equal(*(tensors_in(tmp_path / f)["embed_tokens.weight"] for f in ("m", name)))
    assert files_in(tmp_path / "here") == files_in(tmp_path / "there")
    assert files_in(tmp_path / "here-back") == files_in(tmp_path / "there-back")


def test_it_says_which_layers_it_skipped_and_why(cli, tmp_path):
    reasons = {
        "model.embed_tokens": "an embedding",
        "model.layers.0.mlp.gate": "a router",
        "model.layers.1.mlp.gate": None,
        "model.layers.0.mlp.gate_proj": None,
        "encoder.layer.0.output.dense": None,
        "lm_head": "the output head",
        "model.layers.0.self_attn.o_proj": "matches --ignore",
        "vision.fc1": "matches --ignore",
    }
    tensors = {f"{name}.weight": torch.ones(4, 32) for name in reasons}
    odd = {"model.norm": [32], "odd": [4, 33], "conv": [2, 2, 32]}
    write_checkpoint(
        tmp_path / "m",
        tensors | {f"{name}.weight": torch.ones(shape) for name, shape in odd.items()},
    )
    reasons |= {
        "model.norm": "a norm",
        "odd": "its rows are not whole groups of 32",
        "conv": "not the matrix of a Linear layer",
    }
    options = (
        "--scheme=mxfp4",
        "--ignore=*.o_proj",
        r"--ignore=re:vis.*\d$",
        "--ignore=typo",
        "--include=layers.1",
    )
    plan = json.loads(cli("quantize", "m", "--dry-run", "--json", "-o", "q", *options).stdout)
    assert {s["name"]: s["reason"] for s in plan["skipped"]} == {
        k: v for k, v in reasons.items() if v
    }
    assert not (tmp_path / "q").exists()
    output = cli("quantize", "m", "-o", "q", *options).stdout.decode()
    assert all(
        text in output
        for text in ("a router", "Worst layers", "before", "'typo' matches no tensor")
    )
    ignored = json.loads((tmp_path / "q/config.json").read_text())["quantization_config"]["ignore"]
    assert set(ignored) == {name for name, reason in reasons.items() if reason} - {
        "model.norm",
        "conv",
    }


def test_other_files_are_copied_and_the_config_keeps_its_spelling(cli, model, tmp_path):
    (model / "config.json").write_text(
        r'{"z": [0.0, -Infinity], "text": "a}, \"b", "quantization\u005fconfig": null, "a": 1e-05}'
    )
    for name in ("tokenizer.model", "templates/chat.jinja", "pytorch_model.bin", ".git/HEAD"):
        (model / name).parent.mkdir(exist_ok=True)
        (model / name).write_text(name)
    assert (
        b"left out: pytorch_model.bin"
        in cli("quantize", model, "-o", model / "q", "--scheme=int8-channel").stdout
    )
    files = files_in(model / "q")
    assert {n for n in files if "safetensors" not in n} == {
        "config.json",
        "generation_config.json",
        "tokenizer.model",
        "templates/chat.jinja",
    }
    assert files["config.json"].startswith(
        b'{\n  "z": [0.0, -Infinity],\n  "text": "a}, \\"b",\n'
        b'  "a": 1e-05,\n  "quantization_config": {'
    )


def test_deepseek_block_fp8_is_dequantized(cli, tmp_path):
    weight, scale = (torch.randn(4200, 130) * 50).to(torch.float8_e4m3fn), torch.rand(33, 2)
    scale[3, 1] = 0
    config = {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [128, 128]}
    write_checkpoint(
        tmp_path / "m",
        {"a.weight": weight, "a.weight_scale_inv": scale},
        quantization_config=config,
        torch_dtype="float16",
    )
    cli("dequantize", "m", "-o", "back")
    wanted = weight.float() * scale.repeat_interleave(128, 0).repeat_interleave(128, 1)[:4200, :130]
    torch.testing.assert_close(
        tensors_in(tmp_path / "back"), {"a.weight": wanted.bfloat16()}, rtol=0, atol=0
    )
    assert json.loads((tmp_path / "back/config.json").read_text()) == {"torch_dtype": "bfloat16"}


@pytest.mark.parametrize(
    "name",
    ["../out.safetensors", "/tmp/out.safetensors", "a/../../out.safetensors", "link.safetensors"],
)
def test_an_index_cannot_reach_outside_its_folder(cli, model, tmp_path, name):
    save_file({"a.weight": torch.ones(2, 2)}, tmp_path / "out.safetensors")
    (model / "link.safetensors").symlink_to(tmp_path / "out.safetensors")
    (model / INDEX).write_text(json.dumps({"weight_map": {"a.weight": name}}))
    assert (
        "the folder" in cli("quantize", model, "-o", "q", "--scheme=fp8-channel", status=1).stderr
    )
    assert not (tmp_path / "q").exists()


def test_a_link_cannot_bring_a_private_file_along(cli, model, tmp_path):
    (tmp_path / "secret").write_text("secret")
    (model / "blobs").mkdir()
    (model / "blobs/.hop").symlink_to(tmp_path / "secret")
    (model / "README.md").symlink_to("blobs/.hop")
    assert (
        "a link to outside the folder"
        in cli("quantize", model, "-o", "q", "--scheme=mxfp4", status=1).stderr
    )


def test_mistakes_are_refused(cli, model, tmp_path):
    def refusal(*arguments, status=1):
        return cli(*arguments, status=status).stderr

    assert "is one of int8-channel" in refusal(
        "quantize", model, "-o", "q", "--scheme=int8", status=2
    )
    assert "give the output folder" in refusal("quantize", model, "--scheme=mxfp4", status=2)
    for words in ([model, "--ignore", "a", "b"], ["--ignore", "a", "b", model]):
        assert "repeat --ignore" in refusal("quantize", *words, "--scheme=mxfp4", status=2)
    assert "hf download Qwen/Qwen3-0.6B" in refusal(
        "quantize", "Qwen/Qwen3-0.6B", "-o", "q", "--scheme=mxfp4"
    )
    (tmp_path / "lora").mkdir()
    (tmp_path / "lora/adapter_config.json").write_text("{}")
    assert "a LoRA adapter" in refusal("quantize", "lora", "-o", "q", "--scheme=mxfp4")
    assert "already holds files" in refusal("quantize", model, "-o", model, "--scheme=mxfp4")
    assert "no layer can be quantized" in refusal(
        "quantize", model, "-o", "q", "--scheme=mxfp4", "--ignore=*"
    )
    assert "is not quantized" in refusal("dequantize", model, "-o", "q")
    cli("quantize", model, "-o", "q", "--scheme=mxfp4")
    assert "use dequantize" in refusal("convert", "q", "-o", "again", "--to=float16")
    shard = next(model.glob("model-00002*"))
    os.truncate(shard, shard.stat().st_size - 1)
    assert f"'{shard.name}': it is truncated" in refusal(
        "quantize", model, "-o", "cut", "--scheme=mxfp4"
    )


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize(("value", "word"), [(-torch.inf, "an infinity"), (torch.nan, "NaN")])
def test_a_weight_that_is_not_finite_is_refused(cli, tmp_path, scheme, value, word):
    weight = torch.ones(4, 128, dtype=torch.bfloat16)
    weight[3, 77] = value
    write_checkpoint(tmp_path / "m", {"a.weight": weight})
    refusal = cli("quantize", "m", "-o", "q", f"--scheme={scheme}", status=1).stderr
    assert f"tensor 'a.weight': it holds {word}" in refusal
    assert not (tmp_path / "q/config.json").exists()


def test_dequantize_refuses_a_type_that_is_too_narrow_for_the_weights(cli, tmp_path):
    write_checkpoint(tmp_path / "m", {"a.weight": torch.full((4, 32), 1e6)})
    cli("quantize", "m", "-o", "q", "--scheme=int8-channel")
    refusal = cli("dequantize", "q", "-o", "back", "--to=float16", status=1).stderr
    assert "it holds an infinity once it is dequantized to float16" in refusal


@pytest.mark.parametrize(
    ("config", "file", "cause"),
    [
        (
            {"text_config": {"quantization_config": {"quant_method": "fp8"}}},
            None,
            "under 'text_config'",
        ),
        ({"quantization": {"bits": 4}}, None, "MLX"),
        ({}, "hf_quant_config.json", "Model Optimizer"),
        ({}, "quantize_config.json", "GPTQ"),
    ],
)
def test_quantization_that_is_stated_elsewhere_is_refused_by_name(
    cli, tmp_path, config, file, cause
):
    write_checkpoint(tmp_path / "m", {"a.weight": torch.ones(4, 32)}, **config)
    if file:
        (tmp_path / "m" / file).write_text("{}")
    for command in (["quantize", "--scheme=mxfp4"], ["dequantize"]):
        assert cause in cli(*command, "m", "-o", "out", status=1).stderr


@pytest.mark.parametrize(
    ("name", "tensor", "refusal"),
    [
        ("a.activation_scale", torch.ones(1), None),
        ("attn.kv_scale", torch.ones(1), None),
        ("b.bitmask", torch.ones(2, 2, dtype=torch.uint8), "a sparsity bitmask"),
        ("experts.w", torch.ones(2, 2, 2, dtype=torch.int8), "has no scale under a known name"),
    ],
)
def test_dequantize_leaves_nothing_quantized_behind(cli, tmp_path, name, tensor, refusal):
    layer = {"a.weight": torch.ones(2, 2, dtype=torch.int8), "a.weight_scale": torch.ones(2, 1)}
    config = {"quant_method": "compressed-tensors"}
    write_checkpoint(tmp_path / "m", {**layer, name: tensor}, quantization_config=config)
    done = cli("dequantize", "m", "-o", "back", status=1 if refusal else 0)
    assert (
        refusal in done.stderr if refusal else list(tensors_in(tmp_path / "back")) == ["a.weight"]
    )


def test_an_apostrophe_is_escaped_only_between_quotes(cli, tmp_path):
    names = "layers.0.q_proj.weight", "it's\\\x1b.weight"
    write_checkpoint(
        tmp_path / "m", {name: torch.ones(4, 32) for name in names}, model_type="llama"
    )
    output = cli("quantize", "m", "-o", "q", "--scheme=mxfp4", "--ignore=o'clock").stdout.decode()
    assert r"it's\\\033  outside the model's numbered layers" in output
    assert r"the pattern 'o\'clock' matches" in output
