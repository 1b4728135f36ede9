"""Runs each page's sh and python blocks in order, as a reader would."""

import os
import re
import shlex
import subprocess
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import torch
from transformers import AutoModel, AutoTokenizer

import narrowcast
from harness.models import EMBEDDER, MODEL, download, reference_text
from harness.processes import Process, free_address, is_listening

PAGES = [
    "cli",
    "python",
    "guides/shrink-a-model",
    "guides/quantize-embeddings",
    "guides/check-an-accelerator",
    "guides/train-in-low-precision",
]


def blocks_of(text):
    return re.findall(r"^```(sh|python)\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", PAGES)
def test_the_examples_run(page, root, build_dir, server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{build_dir}/bin{os.pathsep}{os.environ['PATH']}")
    text = (root / f"docs/{page}.md").read_text().replace("localhost:50051", server.address)
    # The checkout has no installed scripts, and the model is pinned.
    if (command := f"narrowcast compress {MODEL}") in text:
        text = text.replace(command, f"python -m narrowcast._models.compress {download(MODEL)}")
    monkeypatch.setenv("PYTHONPATH", str(root / "client/python"))
    monkeypatch.setenv("HF_HUB_DISABLE_UPDATE_CHECK", "1")
    monkeypatch.setenv("no_proxy", "localhost", prepend=",")
    address = free_address()
    blocks, names = blocks_of(re.sub(r"\b8000\b", address.split(":")[1], text)), {}
    assert blocks
    with ExitStack() as serving:
        for language, code in blocks:
            if code.startswith("transformers serve"):
                process = serving.enter_context(Process(shlex.split(code)))
                process.wait_until(lambda: is_listening(address))
            elif language == "sh":
                subprocess.run(["bash", "-euo", "pipefail", "-c", code], check=True)
            else:
                exec(code, names)


@pytest.mark.skipif("NARROWCAST_LLAMA_CPP" not in os.environ, reason="set NARROWCAST_LLAMA_CPP")
def test_the_way_to_llama_cpp(root, tmp_path):
    narrowcast.compress(download(MODEL), tmp_path / "smol-nvfp4", "nvfp4", samples=32, length=16)
    (tmp_path / "llama.cpp").symlink_to(Path(os.environ["NARROWCAST_LLAMA_CPP"]).resolve())
    guide = (root / "docs/guides/shrink-a-model.md").read_text()
    commands = "\n".join(re.findall(r"^\$ (.*\.gguf\b.*)", guide, re.MULTILINE))
    answer = subprocess.check_output(["bash", "-ec", commands], cwd=tmp_path, text=True)
    assert "five, six" in answer
    ours = (tmp_path / "smol-nvfp4/model.safetensors").stat().st_size
    assert (tmp_path / "smol.gguf").stat().st_size < 1.05 * ours


def test_every_link_leads_to_a_file(root):
    for page in [root / "README.md", *root.glob("docs/**/*.md")]:
        for target in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"


def test_the_embeddings_guide_keeps_recall_on_real_embeddings(root):
    model = download(EMBEDDER)
    tokenizer, encoder = AutoTokenizer.from_pretrained(model), AutoModel.from_pretrained(model)
    paragraphs = [each for each in reference_text().split("\n\n") if len(each) > 120][:1200]
    tokens = tokenizer(
        paragraphs, truncation=True, max_length=20, padding=True, return_tensors="pt"
    )
    with torch.no_grad():
        vectors = torch.nn.functional.normalize(encoder(**tokens)[0].mean(1)).numpy()
    queries, index = vectors[::6], np.delete(vectors, np.s_[::6], 0)
    guide = {"np": np, "narrowcast": narrowcast, "sample": index[::2]}
    exec(blocks_of((root / "docs/guides/quantize-embeddings.md").read_text())[1][1], guide)

    def recall(quantize):
        found = guide["scores"](quantize(queries), quantize(index))
        best = (np.argsort(-each)[:, :10] for each in (found, queries @ index.T))
        return np.mean([np.isin(a, b).mean() for a, b in zip(*best, strict=True)])

    ranges = guide["sample"].min(0), guide["sample"].max(0)
    by_dimension = {"dtype": "int8", "rule": "minmax", "block_shape": (-1, 1)}
    worse = recall(lambda x: narrowcast.quantize(x, value_range=ranges, **by_dimension))
    print(
        f"recall {recall(guide['quantize']):.3f}, and {worse:.3f} with a range for each dimension"
    )
    assert recall(guide["quantize"]) > 0.98 > 0.9 > worse
