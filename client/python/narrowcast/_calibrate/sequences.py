"""The token sequences that a model is calibrated on."""

from pathlib import Path
from typing import Any

import torch
from tqdm.auto import tqdm


def input_device(model: Any) -> Any:
    """An offloaded layer fetches its input itself."""
    device = model.get_input_embeddings().weight.device
    return "cpu" if device.type == "meta" else device


def _opening(tokenizer: Any) -> list[int]:
    """The special token that the tokenizer starts a sequence with, if it has one."""
    return [first for first in tokenizer("a").input_ids[:1] if first in tokenizer.all_special_ids]


def read_text(path: Path) -> str:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"{str(path)!r} is not UTF-8 text, at byte {error.start}") from None
    if "\0" in text:
        raise ValueError(f"{str(path)!r} is not UTF-8 text: it has NUL bytes, as UTF-16 does")
    if not text.strip():
        raise ValueError(f"{str(path)!r} has no text")
    return text


def from_text(tokenizer: Any, text: str, samples: int, length: int) -> torch.Tensor:
    """Stretches from all over the text. Each starts as the tokenizer starts a sequence."""
    # Far more than `samples` could need. Tokenizing the rest of a large file would take minutes.
    stretch = 16 * length
    if len(text) > samples * stretch:
        step = len(text) // samples
        text = "\n".join(text[i * step : i * step + stretch] for i in range(samples))
    tokens = torch.tensor(tokenizer(text, add_special_tokens=False, verbose=False).input_ids)
    length = min(length, len(tokens))
    rows = tokens[: len(tokens) // length * length].view(-1, length)
    rows = rows[torch.linspace(0, len(rows) - 1, min(samples, len(rows))).long()]
    for first in _opening(tokenizer):
        rows[:, 0] = first
    return rows


def from_model(model: Any, tokenizer: Any, samples: int, length: int, batch: int) -> torch.Tensor:
    """Each starts from a token of its own, so that they wander to different subjects."""
    if not model.can_generate() or model.config.is_encoder_decoder:
        raise ValueError("this model cannot write its own samples; give --text")
    common = torch.randint(min(len(tokenizer), 20_000), (samples, 1))
    for first in _opening(tokenizer):
        common = torch.cat([torch.full_like(common, first), common], 1)
    new = max(length - common.shape[1], 1)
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
        ).cpu()
        # Sampling holds far less for each sequence than a pass over whole ones does.
        for starts in tqdm(common.split(8 * batch), "Sampling", disable=None, leave=False)
    ]
    return torch.cat(rows)
