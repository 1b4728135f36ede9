"""Compares the embeddings of two sentence-transformers models."""

import math
from pathlib import Path
from typing import Any

import torch

from narrowcast._errors import Error
from narrowcast._models.calls import Sampling
from narrowcast._models.loading import loading
from narrowcast._models.text.chats import Chat
from narrowcast._models.text.documents import read_documents

_TEXTS_PER_SAMPLE = 32
_NEIGHBOURS = 10


def is_embedder(folder: Path) -> bool:
    return (folder / "modules.json").is_file()


def texts_in(sampling: Sampling) -> list[str]:
    """Each record of JSON, or each line of plain text, from all over the file."""
    if sampling.data is None:
        raise ValueError("an embedding model cannot write its own text; give data, a text a line")
    documents = read_documents(sampling.data, sampling.field)
    texts = [each for each in documents if not isinstance(each, Chat)]
    if len(texts) < len(documents):
        raise ValueError(f"{str(sampling.data)!r} holds chats; an embedding model needs texts")
    lines = texts[0].split("\n") if len(texts) == 1 else texts
    distinct = list(dict.fromkeys(filter(None, map(str.strip, lines))))
    if len(distinct) < 2:
        raise ValueError(f"{str(sampling.data)!r} has only one text; give a text on each line")
    chosen = distinct[:: math.ceil(len(distinct) / (_TEXTS_PER_SAMPLE * sampling.samples))]
    return [text.encode(errors="replace").decode() for text in chosen]


def _embed(folder: Path, texts: list[str], device: str, which: str) -> torch.Tensor:
    try:
        from sentence_transformers import SentenceTransformer
    except ImportError:
        raise Error(
            "an embedding model needs sentence-transformers; pip install it", "UNIMPLEMENTED"
        ) from None
    if not is_embedder(folder):
        raise ValueError(f"the {which} model has no modules.json, so it is no embedding model")
    with loading(f"the {which} model"):
        model = SentenceTransformer(str(folder), device=device, trust_remote_code=False).float()
    rows = model.encode(texts, convert_to_tensor=True, show_progress_bar=False).double().cpu()
    if not rows.isfinite().all():
        raise ValueError(f"the {which} model's output is not finite; look for NaN in its weights")
    return torch.nn.functional.normalize(rows)


def _nearest(rows: torch.Tensor) -> torch.Tensor:
    """The numbers of each text's nearest others. They are fewer than all, if the texts are few."""
    count = min(_NEIGHBOURS, len(rows) // 2)
    return (rows @ rows.T).fill_diagonal_(-math.inf).topk(count).indices


def compare_embeddings(
    original: Path, other: Path, texts: list[str], device: str
) -> dict[str, Any]:
    wanted, got = _embed(original, texts, device, "original"), _embed(other, texts, device, "other")
    if wanted.shape != got.shape:
        raise ValueError(
            f"the original's embeddings have {wanted.shape[1]} dimensions and the other's "
            f"{got.shape[1]}, so they cannot be compared"
        )
    kept = (_nearest(wanted)[:, :, None] == _nearest(got)[:, None]).any(2)
    by_text = {"cosine": (wanted * got).sum(1), "recall": kept.double().mean(1)}
    errors = {key: float(each.std()) / math.sqrt(len(texts)) for key, each in by_text.items()}
    return {key: float(each.mean()) for key, each in by_text.items()} | {
        "least_cosine": float(by_text["cosine"].min()),
        "standard_errors": errors,
        "texts": len(texts),
    }
