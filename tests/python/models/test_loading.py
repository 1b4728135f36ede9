import json
import shutil

import pytest
import torch
import transformers

from narrowcast._models.calibrate import run
from tests.python.models.support import TOKENS, edit_json, edit_weights, entries, save_small

POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"
DOWN = "model.layers.0.mlp.down_proj.weight"


def without(part):
    return lambda tensors: {name: t for name, t in tensors.items() if part not in name}


@pytest.mark.parametrize("model_type", ["llama", "qwen2", "gemma2", "bert"])
@pytest.mark.parametrize("settings", [None, "{}"])
def test_a_folder_with_no_vocabulary_is_refused(early_refusal, tmp_path, model_type, settings):
    save_small(tmp_path / "m", model_type, head_dim=32)
    for file in (tmp_path / "m").glob("token*"):
        file.unlink()
    if settings:
        (tmp_path / "m/tokenizer_config.json").write_text(settings)
    assert "tokenizer" in early_refusal()
    assert "tokenizer" in early_refusal("--text=text")


def test_another_models_tokenizer_is_refused(early_refusal, tmp_path):
    save_small(tmp_path / "m", vocab_size=32)
    assert "token 39, but the model has only 32" in early_refusal("--text=text")


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (without("down_proj"), f"lacks 1 of the model's weights, such as '{DOWN}'"),
        (without("input_layernorm"), "input_layernorm"),
        (lambda t: {f"_orig_mod.{k}": v for k, v in t.items()}, "without the prefix '_orig_mod.'"),
        (lambda t: {k.replace(".mlp.", ".ffn."): v for k, v in t.items()}, "0.ffn.down_proj"),
        (lambda t: t | {DOWN: t[DOWN][:8].clone()}, "[8, 96] in the checkpoint"),
    ],
)
def test_no_layer_runs_with_random_weights(llama, refusal, edit, cause):
    edit_weights(llama, edit)
    assert cause in refusal("--text=text")


@pytest.mark.parametrize("part", ["experts.1.", "experts.1.w1", "experts.3.w2"])
def test_a_missing_expert_is_refused(refusal, tmp_path, part):
    save_small(tmp_path / "m", "mixtral", num_local_experts=4)
    edit_weights(tmp_path / "m", without(part))
    assert "experts" in refusal("--text=text")


def test_an_encoder_needs_no_pooler(calibrate, tmp_path):
    save_small(tmp_path / "m", "bert", "AutoModel")
    edit_weights(tmp_path / "m", without("pooler"))
    calibrate("--text=text")
    assert len(entries(tmp_path / "c")) == 6


@pytest.mark.parametrize("name", ["model.safetensors", "config.json", "tokenizer.json"])
def test_a_pointer_or_a_cut_off_file_is_named(llama, early_refusal, name):
    whole = (llama / name).read_bytes()
    for size in (0, 5, len(whole) - 3):
        (llama / name).write_bytes(whole[:size])
        assert name in early_refusal()
    (llama / name).write_text(POINTER)
    assert f"{name}' is a Git LFS pointer" in early_refusal()


def test_a_missing_shard_or_a_bad_index_is_named(llama, early_refusal):
    (llama / "model.safetensors").rename(llama / "one.safetensors")
    index = llama / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": {"a": "one.safetensors", "b": "two.safetensors"}}))
    assert "two.safetensors' is missing" in early_refusal()
    index.write_text("{}")
    assert "no weight_map" in early_refusal()


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("config.json", {"model_type": "own", "auto_map": {"AutoConfig": "own.Own"}}),
        ("config.json", {"architectures": ["Own"], "auto_map": {"AutoModel": "own.Own"}}),
        (
            "tokenizer_config.json",
            {"tokenizer_class": "Own", "auto_map": {"AutoTokenizer": ["own.Own", None]}},
        ),
    ],
)
def test_a_models_own_code_is_refused_and_never_run(llama, early_refusal, name, changes):
    (llama / "own.py").write_text("open('it ran', 'w')")
    edit_json(llama / name, **changes)
    message = early_refusal()
    assert "never runs a model's code" in message
    assert "trust_remote_code" not in message


def test_code_is_not_needed_where_transformers_has_the_class(llama, calibrate, tmp_path):
    edit_json(llama / "config.json", auto_map={"AutoModelForCausalLM": "own.LlamaForCausalLM"})
    calibrate("--text=text")
    assert len(entries(tmp_path / "c")) == 7


def test_an_unknown_or_quantized_model_is_refused(llama, early_refusal):
    edit_json(llama / "config.json", model_type="newer")
    assert "does not know the model_type 'newer'" in early_refusal()
    edit_json(llama / "config.json", quantization_config={"quant_method": "gptq"})
    assert "is quantized" in early_refusal()
    shutil.rmtree(llama)
    assert "no folder" in early_refusal()


# With less memory the model is not widened to float32, as on a GPU, and then it is offloaded too.
@pytest.mark.parametrize("memory_over_size", [100, 3, 1])
def test_a_float16_model_whose_activations_overflow_is_calibrated(
    calibrate, tmp_path, monkeypatch, memory_over_size
):
    folder = tmp_path / "m"
    save_small(folder, dtype=torch.float16)
    edit_weights(folder, lambda t: t | {k: t[k] * 4000 for k in t if "gate" in k or "up_" in k})
    loaded = transformers.AutoModel.from_pretrained(folder, dtype=torch.float32)
    seen = []
    loaded.layers[0].mlp.down_proj.register_forward_pre_hook(lambda _, x: seen.append(x[0]))
    with torch.no_grad():
        loaded(TOKENS)
    x = seen[0].flatten(0, 1)
    assert x.abs().max() > torch.finfo(torch.float16).max

    size = (folder / "model.safetensors").stat().st_size
    monkeypatch.setattr(run, "available_memory", lambda: memory_over_size * size)
    calibrate("--text=text", "--device=cpu")
    found, wanted = entries(tmp_path / "c")[DOWN][0, :96, :96], x.T @ x / len(x)
    assert (found - wanted).norm() < 0.02 * wanted.norm()
    calibrate("--samples=32", "--length=8", "--device=cpu")


def test_weights_that_are_not_finite_are_named_as_the_cause(llama, refusal):
    edit_weights(llama, lambda t: t | {k: t[k] * torch.nan for k in t if "v_proj" in k})
    assert "'model.layers.0.self_attn.o_proj' are not finite" in refusal("--text=text")
    assert "NaN or inf in its weights" in refusal()
