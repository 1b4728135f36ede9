import shutil
from pathlib import Path

import huggingface_hub
import pytest

import narrowcast
from tests.python.models.support import SMALL_RUN

pytestmark = pytest.mark.usefixtures("quick_samples")

CARD = """---
license: other
license_name: "Größe: 1"
tags: chat
base_model: maker/pretrained
model-index: [{name: model, results: []}]
---

# Model

Keep {{ this }} | as it is.
"""


def card_of(model, **options):
    summary = narrowcast.compress(model, "q", "nvfp4", **SMALL_RUN | options)
    return huggingface_hub.ModelCard.load(Path("q/README.md")), summary


@pytest.mark.parametrize(
    "saved", [CARD.encode(), CARD.replace("\n", "\r\n").encode("utf-8-sig")], ids=["lf", "windows"]
)
def test_it_keeps_the_original_and_says_how_the_model_was_made(llama, text, monkeypatch, saved):
    (llama / "README.md").write_bytes(saved)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda *_, **__: llama)
    card, summary = card_of("maker/model", seed=5, kv_cache="fp8")
    assert card.data.to_dict() == {
        "license": "other",
        "license_name": "Größe: 1",
        "tags": ["chat", "narrowcast", "nvfp4"],
        "base_model": "maker/model",
        "base_model_relation": "quantized",
    }
    assert card.text.endswith("# Model\n\nKeep {{ this }} | as it is.\n")
    for fact in (
        f"Narrowcast {narrowcast.__version__}",
        "7 layers in `nvfp4`",
        "with seed 5, and 7 of 96 tokens of given text",
        f"{summary['evaluation']['kl']:.5f}",
        "A loader also quantizes the cache",
    ):
        assert fact in card.text


def test_it_holds_no_path_and_no_word_that_the_user_typed(llama, text, tmp_path):
    (llama / "README.md").write_text(CARD)
    model, data = llama.rename(tmp_path / "private"), text.rename(tmp_path / "<b>secret")
    card, _ = card_of(model, data=data, ignore="re:x|<img>")
    assert card.data.base_model is None
    assert not any(word in str(card) for word in (str(tmp_path), "private", "secret", "<img>"))


def test_a_folder_in_the_hubs_cache_is_known_by_its_name(llama, text, tmp_path):
    cached = shutil.copytree(llama, tmp_path / "models--maker--model-1.5/snapshots/abc")
    assert card_of(cached)[0].data.base_model == "maker/model-1.5"


def test_metadata_that_cannot_be_read_stays_in_the_text(llama, text):
    (llama / "README.md").write_bytes(b"---\nlicense: [mit\n---\ncaf\xe9")
    assert "license: [mit" in card_of("m")[0].text
