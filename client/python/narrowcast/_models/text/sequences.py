"""The token sequences that a model is calibrated on."""

from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from narrowcast._models.progress import progress
from narrowcast._models.text.chats import Chat, as_texts
from narrowcast._models.text.records import Document

# Far more than a token of any language takes.
_CHARACTERS_PER_TOKEN = 16


def input_device(model: Any) -> Any:
    """An offloaded layer fetches its input itself."""
    device = model.get_input_embeddings().weight.device
    return "cpu" if device.type == "meta" else device


def _opening(tokenizer: Any) -> list[int]:
    """The special token that the tokenizer starts a sequence with, if it has one."""
    bare = tokenizer("a", add_special_tokens=False).input_ids
    return [first for first in tokenizer("a").input_ids[:1] if first not in bare]


def _opened(tokenizer: Any, rows: torch.Tensor) -> torch.Tensor:
    for first in _opening(tokenizer):
        rows[:, 0] = first
    return rows


def _excerpt(tokenizer: Any, documents: list[Document], samples: int, stretch: int) -> str:
    """Text from all over the documents. Tokenizing all of a large file would take minutes."""
    chats = [document for document in documents if isinstance(document, Chat)]
    # A chat template is slow too, so it gets only about as many chats as are needed.
    surplus = sum(chat.characters for chat in chats) // (samples * stretch)
    chosen = documents[:: max(1, min(surplus, len(chats) // samples))]
    text = "\n\n".join(as_texts(tokenizer, chosen))
    if len(text) > samples * stretch:
        step = len(text) // samples
        text = "\n".join(text[i * step : i * step + stretch] for i in range(samples))
    # JSON can spell half of a surrogate pair, which tokenizers reject.
    return text.encode(errors="replace").decode()


def from_documents(
    tokenizer: Any, documents: list[Document], samples: int, length: int
) -> torch.Tensor:
    """At most `samples` of them. Each starts as the tokenizer starts a sequence."""
    text = _excerpt(tokenizer, documents, samples, _CHARACTERS_PER_TOKEN * length)
    ids = tokenizer(text, add_special_tokens=False, verbose=False).input_ids
    if 2 * ids.count(tokenizer.unk_token_id) >= len(ids):
        raise ValueError("most of the text is unknown to the model's tokenizer; give other text")
    length = min(length, len(ids))
    rows = torch.tensor(ids[: len(ids) // length * length]).view(-1, length)
    chosen = torch.linspace(0, len(rows) - 1, min(samples, len(rows))).long()
    return _opened(tokenizer, rows[chosen])


def cut_short(tokenizer: Any, rows: torch.Tensor, length: int, one_in: int) -> torch.Tensor:
    """Pieces from all over the rows, each of which starts as the tokenizer starts a sequence."""
    length = min(length, rows.shape[1])
    pieces = rows.unfold(1, length, length).flatten(0, 1)[one_in // 2 :: one_in]
    return _opened(tokenizer, pieces.clone())


def from_model(model: Any, tokenizer: Any, samples: int, length: int, batch: int) -> torch.Tensor:
    """Each starts from a token of its own, so that they wander to different subjects."""
    known = len(model.get_input_embeddings().weight)
    common = torch.randint(min(len(tokenizer), known, 20_000), (samples, 1))
    for first in _opening(tokenizer):
        common = torch.cat([torch.full_like(common, first), common], 1)
    new = max(length - common.shape[1], 1)

    def on_step(_: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        if not scores.amax(-1).isfinite().all():
            raise ValueError("the model's output is not finite; look for NaN or inf in its weights")
        bar.update(len(scores))
        return scores

    # cuDNN's attention plans anew for each length, which takes several times as long as a step.
    backends = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
    with progress("Sampling", samples * new) as bar, sdpa_kernel(backends):
        rows = [
            model.generate(
                starts.to(input_device(model)),
                do_sample=True,
                temperature=1.0,
                top_k=0,
                top_p=1.0,
                repetition_penalty=1.0,
                min_new_tokens=new,
                max_new_tokens=new,
                logits_processor=[on_step],
            ).cpu()
            for starts in common.split(batch)
        ]
    return torch.cat(rows)
