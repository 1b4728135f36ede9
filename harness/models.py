"""The published models that are downloaded, and texts to run them on."""

import argparse
import dataclasses
import inspect
import pydoc_data.topics
from pathlib import Path

from huggingface_hub import snapshot_download

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"

REVISIONS = {
    MODEL: "12fd25f77366fa6b3b4b768ec3050bf629380bac",
    EMBEDDER: "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
    "HuggingFaceTB/SmolLM2-360M-Instruct": "a10cc1512eabd3dde888204e902eca88bddb4951",
    "HuggingFaceTB/SmolLM2-1.7B-Instruct": "31b70e2e869a7173562077fd711b654946d38674",
    "cross-encoder/ms-marco-MiniLM-L6-v2": "233902d25c440f23af6f7d6e94d2946bac0bee0a",
    "ibm-granite/granite-3.1-1b-a400m-instruct": "0da7a48b0276d500ce5922fd2b33944091fc6c09",
    "openai/whisper-tiny": "169d4a4341b33bc18d8881c4b69c2e104e1cc0af",
}


def download(model: str) -> Path:
    """At its pinned revision. Any other model must be given as a folder."""
    if Path(model).is_dir():
        return Path(model)
    if model not in REVISIONS:
        raise SystemExit(f"{model} is no folder, and has no revision in {__file__}")
    files = ["*.json", "*.txt", "model.safetensors"]
    return Path(snapshot_download(model, revision=REVISIONS[model], allow_patterns=files))


def reference_text() -> str:
    """The language reference that comes with Python, so that there is nothing to download. Its
    topics overlap, so each paragraph is taken once."""
    topics = "\n\n".join(body for _, body in sorted(pydoc_data.topics.topics.items()))
    return "\n\n".join(dict.fromkeys(topics.split("\n\n")))


def source_code() -> str:
    """Two modules of Python's own library, as a text that is unlike the reference."""
    return "\n".join(inspect.getsource(module) for module in (argparse, dataclasses))
