import json
import shutil
import tempfile

import numpy as np
import pytest
import torch
import transformers
from scipy import special, stats

import narrowcast
from narrowcast._models.blocks import BlockModel
from tests.python.models.support import (
    TOKENS,
    edit_json,
    edit_weights,
    logits_in_transformers,
    save_small,
    save_with_tokenizer,
)


def assert_gives_transformers_figures(figures, original, other):
    wanted, got = (
        special.softmax(logits_in_transformers(folder)[:, :-1].numpy(), -1)
        for folder in (original, other)
    )
    following = TOKENS[:, 1:, None].numpy()
    by_token = {
        "kl": stats.entropy(wanted, got, axis=-1),
        "top1": wanted.argmax(-1) == got.argmax(-1),
        "perplexity": -np.log(np.take_along_axis(got, following, -1))[..., 0],
        "original_perplexity": -np.log(np.take_along_axis(wanted, following, -1))[..., 0],
    }
    assert (figures["sequences"], figures["tokens"]) == (8, 8 * 95)
    for name, values in by_token.items():
        value, error = values.mean(), stats.sem(values.mean(1))
        if "perplexity" in name:
            value, error = np.exp(value), np.exp(value) * error
        # transformers rounds a scale and then the product to bfloat16, and we only the product.
        assert figures[name] == pytest.approx(value, rel=0.02), name
        assert figures["standard_errors"][name] == pytest.approx(error, rel=0.25), name


@pytest.mark.parametrize(
    ("name", "scheme"),
    [("llama", "nvfp4"), ("gemma2", "int4-group32"), ("granite", "mxfp4"), ("llava", "mxfp4")],
)
def test_it_gives_the_figures_of_the_models_in_transformers(text, tmp_path, name, scheme):
    original = save_with_tokenizer(name, tmp_path / "m")
    narrowcast.quantize_checkpoint("m", "q", scheme, loaders="transformers")
    figures = narrowcast.evaluate("m", "q", data=text, length=96)
    assert_gives_transformers_figures(figures, original, tmp_path / "q")
    assert (figures["text"], figures["not_simulated"]) == ("data", [])


def test_it_reads_what_llm_compressor_writes(text, tmp_path):
    from llmcompressor import oneshot
    from llmcompressor.modifiers.quantization import QuantizationModifier

    original = save_with_tokenizer("llama", tmp_path / "m")
    recipe = QuantizationModifier(targets="Linear", scheme="W4A16", ignore=["lm_head"])
    model = transformers.AutoModelForCausalLM.from_pretrained(original)
    oneshot(model=model, recipe=recipe, output_dir="q")
    figures = narrowcast.evaluate("m", "q", data=text, length=96)
    assert_gives_transformers_figures(figures, original, tmp_path / "q")


def test_a_model_agrees_with_itself_on_its_own_samples_and_nothing_is_left_changed(
    llama, tmp_path, monkeypatch
):
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    state, verbosity = torch.get_rng_state(), transformers.logging.get_verbosity()
    figures = narrowcast.evaluate(llama, llama, samples=1, length=20)
    assert (figures["kl"], figures["top1"], figures["text"]) == (0, 1, "sampled")
    assert figures["perplexity"] == figures["original_perplexity"]
    assert set(figures["standard_errors"].values()) == {None}
    assert torch.equal(torch.get_rng_state(), state)
    assert (transformers.logging.get_verbosity(), torch.is_grad_enabled()) == (verbosity, True)
    assert list((tmp_path / "temporary").iterdir()) == []


def test_the_table_has_the_jsons_figures_and_says_what_they_leave_out(llama, command):
    narrowcast.quantize_checkpoint("m", "q", "fp8-channel")
    words = "evaluate", "m", "q", "--data=text", "--length=96"
    figures, table = json.loads(command(*words, "--json").out), command(*words).out
    assert figures["not_simulated"] == ["activations"]
    assert "also quantizes the activations" in table
    for shown in (f"{figures['kl']:.5f}", f"{figures['top1']:.2%}", f"{figures['perplexity']:.3f}"):
        assert shown in table


def test_memory_holds_one_block_at_a_time(text, tmp_path, monkeypatch):
    save_small(tmp_path / "m", num_hidden_layers=3)
    usual, present = BlockModel.resident, []

    def watched(self, name):
        blocks = self.model.model.layers
        present.append([not weight.is_meta for weight in blocks.parameters()])
        return usual(self, name)

    monkeypatch.setattr(BlockModel, "resident", watched)
    narrowcast.evaluate("m", "m", data=text, length=96)
    assert present == [[False] * 27] * 6


def test_models_that_cannot_be_compared_are_refused(llama, text, tmp_path):
    def refusal(other):
        with pytest.raises(ValueError) as caught:  # noqa: PT011
            narrowcast.evaluate("m", other, data=text, length=96)
        return str(caught.value)

    save_small(tmp_path / "larger", vocab_size=600)
    assert "512 tokens and the other 600" in refusal("larger")
    save_small(tmp_path / "encoder", "bert", "AutoModel")
    assert "models that generate text" in refusal("encoder")
    assert "there is no folder 'missing'" in refusal("missing")

    other = shutil.copytree(llama, tmp_path / "other")
    tokenizer = json.loads((other / "tokenizer.json").read_text())["model"]
    tokenizer["vocab"] |= {"1": 2, "2": 1}
    edit_json(other / "tokenizer.json", model=tokenizer)
    assert "tokenizers differ" in refusal("other")
    for path in other.glob("token*"):
        path.unlink()
    edit_weights(other, lambda all: all | {"model.norm.weight": all["model.norm.weight"] * np.nan})
    assert "the other model's output is not finite" in refusal("other")
    edit_weights(other, lambda all: {k: v for k, v in all.items() if "q_proj" not in k})
    assert "lacks 1 of the model's weights" in refusal("other")
