import json

import numpy as np
import pytest
from sentence_transformers import SentenceTransformer

import narrowcast
from harness.models import EMBEDDER, download, reference_text


@pytest.fixture
def sentences(text):
    lines = list(dict.fromkeys(" ".join(p.split()[:24]) for p in reference_text().split("\n\n")))
    lines = list(filter(None, lines))[:1200:15]
    text.write_text("\n\n".join(lines))
    return lines


def test_it_gives_the_figures_of_both_models_in_sentence_transformers(sentences, command):
    model = download(EMBEDDER)
    narrowcast.quantize_checkpoint(model, "q", "int4-group64", search=True)
    wanted, got = (
        SentenceTransformer(str(f), device="cpu").encode(sentences) for f in (model, "q")
    )
    figures = json.loads(command("evaluate", str(model), "q", "--data=text", "--json").out)
    cosines = (wanted * got).sum(1)
    nearest = [np.argsort(-each @ each.T)[:, 1:11] for each in (wanted, got)]
    recall = np.mean([len(set(a) & set(b)) / 10 for a, b in zip(*nearest, strict=True)])
    assert figures["texts"] == len(sentences)
    assert 0.9 < figures["cosine"] == pytest.approx(cosines.mean(), abs=1e-4)
    assert figures["least_cosine"] == pytest.approx(cosines.min(), abs=1e-3)
    assert 1 > figures["recall"] == pytest.approx(recall, abs=0.01)
    assert f"{figures['recall']:.2%}" in command("evaluate", str(model), "q", "--data=text").out


def test_what_cannot_be_compared_is_refused(text, llama):
    model = download(EMBEDDER)
    for data, cause in ((None, "give data"), ("text", "only one text")):
        with pytest.raises(ValueError, match=cause):
            narrowcast.evaluate(model, model, data=data)
    text.write_text("one\ntwo\n")
    with pytest.raises(ValueError, match="the other model has no modules"):
        narrowcast.evaluate(model, llama, data="text")
