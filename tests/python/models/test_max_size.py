import json
import re
from pathlib import Path

import pytest
import torch

import narrowcast
from narrowcast._models.commands import byte_count
from narrowcast._models.compress import run
from tests.cli.checkpoints import files_in, tensors_in
from tests.python.models.support import (
    SMALL_RUN,
    Killed,
    divergence_in_transformers,
    edit_weights,
    kill_after,
    save_with_tokenizer,
)

pytestmark = pytest.mark.usefixtures("text", "quick_samples")


def size_of(folder):
    return sum(map(len, files_in(Path(folder)).values()))


def smallest(scheme, **options):
    with pytest.raises(ValueError, match="cannot be made to fit 1 bytes") as caught:
        narrowcast.compress("m", "none", scheme, max_size=1, **options)
    assert not Path("none").exists()
    return int(re.search(r"is ([\d,]+) bytes", str(caught.value))[1].replace(",", ""))


@pytest.mark.parametrize(
    ("name", "scheme", "options"),
    [
        ("llama", "nvfp4", {"activations": "nvfp4", "kv_cache": "fp8"}),
        ("qwen3", "int4-group32", {}),
        ("mixtral", "mxfp4", {"loaders": "transformers"}),
    ],
)
def test_each_size_fits_loads_and_is_closer_than_the_last(tmp_path, name, scheme, options):
    save_with_tokenizer(name, tmp_path / "m")
    least, divergences = smallest(scheme, **options), []
    for number, size in enumerate((least, least * 5 // 4, 9 * least)):
        folder = f"q{number}"
        summary = narrowcast.compress("m", folder, scheme, max_size=size, **options, **SMALL_RUN)
        assert size_of(folder) <= size
        assert bool(summary["widened"]) == (number > 0)
        divergences.append(divergence_in_transformers("m", folder))
        if "kv_cache" not in options:
            figure = narrowcast.evaluate("m", folder, data="text", length=96)["kl"]
            assert figure == pytest.approx(divergences[-1], rel=0.1, abs=1e-4)
    assert size_of("q0") > least - 8192
    assert divergences == sorted(divergences, reverse=True)
    assert {layer["scheme"] for layer in summary["layers"]} == {"int8-channel"}


def test_the_group_that_matters_gets_the_bits_and_the_choice_is_printed(tmp_path, command):
    save_with_tokenizer("llama", tmp_path / "m")

    # The last MLP then outweighs all else in the stream, and the first adds next to nothing.
    gains = {f"model.layers.{n}.mlp.down_proj.weight": gain for n, gain in enumerate((1 / 30, 30))}
    edit_weights(tmp_path / "m", lambda all: {k: v * gains.get(k, 1) for k, v in all.items()})
    gate = tensors_in(tmp_path / "m")["model.layers.1.mlp.gate_proj.weight"]
    size = smallest("nvfp4") + int(3.1 * gate.numel() * (1 - 4.5 / 8)) + 4096
    flags = [f"--{name}={value}" for name, value in SMALL_RUN.items()]
    shown = command("compress", "m", "-o", "q", "--scheme=nvfp4", f"--max-size={size}", *flags).out
    printed = re.findall(r"(model\.layers\S+) +([\d.]+)", shown)
    assert max(printed, key=lambda each: float(each[1]))[0].startswith("model.layers.1.mlp.")
    stored = tensors_in(tmp_path / "q")
    wide = {key.removesuffix(".weight_shape") for key in stored if key.endswith("_shape")}
    joined = {re.sub(r"(gate|up)_", "gate_up_", re.sub(r"\b[qkv]_", "qkv_", n)) for n in wide}
    assert joined == {"lm_head", *dict(printed)}
    assert "model.layers.1.mlp.down_proj" in wide
    assert not any(".0.mlp." in name for name in wide)


def test_after_a_kill_it_keeps_its_choice(tmp_path, monkeypatch):
    save_with_tokenizer("llama", tmp_path / "m")
    options = SMALL_RUN | {"max_size": smallest("nvfp4") * 5 // 4}
    narrowcast.compress("m", "whole", "nvfp4", **options)
    with monkeypatch.context() as patch:
        kill_after(patch, 6)
        with pytest.raises(Killed):
            narrowcast.compress("m", "q", "nvfp4", **options)
    monkeypatch.setattr(run, "measure_harm", lambda *_: pytest.fail("it measured again"))
    narrowcast.compress("m", "q", "nvfp4", **options)
    assert files_in(tmp_path / "q") == files_in(tmp_path / "whole")


def test_sizes_are_read_as_people_write_them(command, capsys):
    sizes = {"4GB": 4 * 10**9, "3.5 GiB": 7 << 29, "900m": 9 * 10**8, ".1kB": 100, "1234": 1234}
    assert {text: byte_count(text) for text in sizes} == sizes
    for text in ("3,5GB", "-1", "4 bits", "1e9"):
        with pytest.raises(SystemExit):
            command("compress", "m", "-o", "q", "--scheme=nvfp4", f"--max-size={text}")
        assert "is not a size, such as 4GB" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["llama", "mistral", "qwen3"])
def test_each_loader_gets_the_embedding_and_the_head_in_its_own_form(tmp_path, name):
    save_with_tokenizer(name, tmp_path / "m")
    ends = {"include": ["embed_tokens", "lm_head"]}
    with pytest.raises(narrowcast.Error, match="fails to initialize a packed embedding"):
        narrowcast.quantize_checkpoint("m", "q", "nvfp4", **ends)
    narrowcast.quantize_checkpoint("m", "v", "int4-group32-asym", loaders="vllm", **ends)
    assert "model.embed_tokens.weight_zero_point" not in tensors_in(tmp_path / "v")
    assert tensors_in(tmp_path / "v")["model.embed_tokens.weight_packed"].dtype == torch.int32
    narrowcast.quantize_checkpoint("m", "q", "nvfp4", loaders="transformers", **ends)
    assert tensors_in(tmp_path / "q")["model.embed_tokens.weight"].dtype == torch.float8_e4m3fn
    narrowcast.dequantize_checkpoint("q", "back")
    assert divergence_in_transformers("back", "q") < 1e-4


def test_an_embedding_is_quantized_only_by_name_and_where_loaders_take_it(tmp_path):
    save_with_tokenizer("llama", tmp_path / "m")
    summary = narrowcast.quantize_checkpoint("m", "q", "nvfp4", include="*", dry_run=True)
    assert "model.embed_tokens" in [layer["name"] for layer in summary["skipped"]]
    save_with_tokenizer("llama", tmp_path / "tied", tie_word_embeddings=True)
    save_with_tokenizer("phi3", tmp_path / "other")
    for model, cause in (("tied", "the output head is tied to"), ("other", "not been tested with")):
        with pytest.raises(narrowcast.Error, match=cause):
            narrowcast.quantize_checkpoint(
                model, "q", "nvfp4", include="embed_tokens", loaders="vllm"
            )


def test_a_float32_model_can_keep_the_rest_in_16_bits(tmp_path, cli):
    save_with_tokenizer("llama", tmp_path / "m", dtype=torch.float32)
    cli("quantize", "m", "-o", "q", "--scheme=int4-group32", "--dtype=bf16")
    original, stored = tensors_in(tmp_path / "m"), tensors_in(tmp_path / "q")
    assert {t.dtype for t in stored.values() if t.is_floating_point()} == {torch.bfloat16}
    assert torch.equal(stored["lm_head.weight"], original["lm_head.weight"].bfloat16())
    assert json.loads(Path("q/config.json").read_text())["dtype"] == "bfloat16"
    # The weights are rounded once, from float32.
    name = "model.layers.0.mlp.up_proj.weight"
    q = narrowcast.quantize(original[name], "int4-group32", rule="full-range", scale_dtype="bf16")
    assert torch.equal(stored[f"{name}_packed"].view(torch.uint8).flatten(), q.values.data ^ 0x88)
    narrowcast.compress("m", "c", "int4-group32", dtype="float16", **SMALL_RUN)
    assert tensors_in(tmp_path / "c")["lm_head.weight"].dtype == torch.float16
    assert divergence_in_transformers("m", "c") < divergence_in_transformers("m", "q")
    refusal = cli("quantize", "m", "-o", "r", "--scheme=nvfp4", "--dtype=int8", status=None)
    assert "--dtype must be bfloat16 or float16" in refusal.stderr
