"""A folder's other files: nothing that the model needs is lost, and no copy of it stays."""

import json
import shutil

import pytest
import torch
from safetensors.torch import save_file

from tests.cli.checkpoints import files_in, tensors_in, write_checkpoint

LAYERS = ["model.layers.0.mlp.down_proj", "model.layers.0.self_attn.o_proj"]
WEIGHTS = {f"{name}.weight": torch.ones(32, 32, dtype=torch.bfloat16) for name in LAYERS}
ADAPTER = {f"base_model.model.{LAYERS[0]}.lora_A.weight": torch.ones(2, 32)}


@pytest.fixture
def model(tmp_path):
    write_checkpoint(tmp_path / "m", WEIGHTS, model_type="llama")
    return tmp_path / "m"


def put(folder, name, tensors):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (save_file if name.endswith(".safetensors") else torch.save)(tensors, folder / name)


def quantize(cli, *options):
    return json.loads(cli("quantize", "m", "-o", "q", "--scheme=mxfp4", "--json", *options).stdout)


@pytest.mark.parametrize(
    ("name", "tensors"),
    [
        ("original/consolidated.00.pth", {"layers.0.feed_forward.w2.weight": torch.ones(2)}),
        ("original/model--00001-of-00007.safetensors", {"block.0.mlp.mlp2_weight": torch.ones(2)}),
        ("metal/model.bin", {}),
        ("checkpoint-500/model.safetensors", WEIGHTS),
        ("runs/best/pytorch_model.bin", WEIGHTS),
        ("final.pt", {f"_orig_mod.{name}": weight for name, weight in WEIGHTS.items()}),
        ("backup.safetensors", WEIGHTS),
        ("onnx/model.onnx", {}),
        ("q4.gguf", {}),
    ],
)
def test_a_copy_of_the_weights_is_left_out_with_its_folder(cli, model, tmp_path, name, tensors):
    put(model, name, tensors)
    folder = name.rpartition("/")[0]
    if folder:
        (model / folder / "optimizer.json").write_text("{}")
    assert quantize(cli)["left_out_files"] == [folder or name]
    assert files_in(tmp_path / "q").keys() == {"config.json", "model.safetensors"}


def test_an_earlier_output_is_left_out(cli, model):
    cli("quantize", "m", "-o", "m/smaller", "--scheme=nvfp4")
    assert quantize(cli)["left_out_files"] == ["smaller"]


@pytest.mark.parametrize(
    ("name", "tensors"),
    [
        ("spk_dict.pt", {"Ethan": torch.ones(3)}),
        ("sparse_linear.pt", {"weight": torch.ones(1, 32), "bias": torch.ones(1)}),
        ("adapter_model.safetensors", ADAPTER),
        ("adapter_model.bin", ADAPTER),
        ("speech-lora/adapter_model.safetensors", ADAPTER),
        ("2_Dense/model.safetensors", {"linear.weight": torch.ones(8, 32)}),
        ("2_Dense/pytorch_model.bin", {"linear.weight": torch.ones(8, 32)}),
        ("speaker_encoder.onnx", {}),
    ],
)
def test_other_weights_are_kept_and_counted(cli, model, tmp_path, name, tensors):
    put(model, name, tensors)
    summary = quantize(cli)
    assert (summary["copied_files"], summary["left_out_files"]) == ([name], [])
    assert summary["copied_file_bytes"] == (model / name).stat().st_size
    assert (tmp_path / "q" / name).read_bytes() == (model / name).read_bytes()


def test_the_total_size_counts_other_files(cli, model):
    (model / "tokenizer.json").write_bytes(bytes(5_000_000))
    lines = cli("quantize", "m", "--scheme=mxfp4", "--dry-run").stdout.decode().split("\n")
    [total] = [line.split() for line in lines if line.split()[:1] == ["total"]]
    assert total[-2:] == ["5.0", "MB"]


def test_requantizing_keeps_the_caches_scales_and_says_what_it_drops(cli, model, tmp_path):
    cli("quantize", "m", "-o", "first", "--scheme=fp8-channel")
    cache = {f"model.layers.0.self_attn.{x}_scale": torch.tensor([0.5]) for x in "kv"}
    inputs = {f"{LAYERS[0]}.input_scale": torch.ones(1)}
    scheme = {"num_bits": 8, "type": "float", "strategy": "tensor", "dynamic": False}
    config = json.loads((tmp_path / "first/config.json").read_text())
    config["quantization_config"]["kv_cache_scheme"] = scheme
    shutil.rmtree(model)
    write_checkpoint(model, tensors_in(tmp_path / "first") | cache | inputs, **config)
    (model / "recipe.yaml").write_text("how it was quantized")

    summary = quantize(cli)
    stored = tensors_in(tmp_path / "q")
    torch.testing.assert_close({name: stored[name] for name in cache}, cache)
    assert not stored.keys() & inputs.keys()
    written = json.loads((tmp_path / "q/config.json").read_text())
    assert written["quantization_config"]["kv_cache_scheme"] == scheme
    assert any("input_scale', are dropped" in note for note in summary["notes"])
    assert summary["left_out_files"] == ["recipe.yaml"]
    assert b"3 scales for activations or the cache" in cli("dequantize", "m", "-o", "back").stdout


@pytest.mark.parametrize("name", ["model.gguf", "out.safetensors", "q.ONNX", "q.tar.gz"])
def test_an_output_that_is_named_as_a_file_is_refused(cli, model, tmp_path, name):
    done = cli("quantize", "m", "-o", name, "--scheme=mxfp4", status=1)
    assert "written as a folder of safetensors" in done.stderr
    assert not (tmp_path / name).exists()


def test_a_folder_may_have_a_dot_in_its_name(cli, model, tmp_path):
    cli("quantize", "m", "-o", "Llama-3.1-8B.mxfp4", "--scheme=mxfp4")
    assert (tmp_path / "Llama-3.1-8B.mxfp4/config.json").exists()
