"""Reads a file of text to run a model on. Its content says what form it has, and not its name."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from narrowcast._models.text.chats import Chat, is_message
from narrowcast._models.text.records import Document, documents_in
from narrowcast._models.text.text_files import read_text

# Files that were joined end to end have byte order marks in the middle.
_BETWEEN_VALUES = re.compile(r"[\s,\ufeff]*")
# With single quotes too, which is how Python prints a dict.
_KEY = r"""["'][^"'\n]*["']\s*:"""
_JSON_OPENING = re.compile(rf"""[\s\[]*\{{\s*{_KEY}|\s*\[\s*"(\\.|[^"\\\n])*"\s*,""")
_JSON_LINE = re.compile(rf"""^[ \t\[{{]*({_KEY}|".*\\[nu]).*""", re.MULTILINE)


def _json_values(text: str) -> Iterator[tuple[int, Any]]:
    """Each with its line. This covers one JSON document, JSONL, and JSONL that is indented."""
    decoder = json.JSONDecoder(strict=False)
    line, start, end = 1, 0, 0
    while (gap := _BETWEEN_VALUES.match(text, end)) and gap.end() < len(text):
        line += text.count("\n", start, gap.end())
        start = gap.end()
        value, end = decoder.raw_decode(text, start)
        yield line, value


def _is_meant_as_json(text: str) -> bool:
    """Prose may open with a quote or a bracket, and JSON may be damaged or stand under a title."""
    start = text[:100_000]
    in_json_lines = sum(len(line[0]) for line in _JSON_LINE.finditer(start))
    return bool(_JSON_OPENING.match(start)) or 2 * in_json_lines > len(start)


def _parse(text: str, name: str, field: str | None) -> list[Document]:
    try:
        values = list(_json_values(text))
    except json.JSONDecodeError as error:
        if field is None and not _is_meant_as_json(text):
            return [text]
        raise ValueError(
            f"{name} is taken for JSON, but line {error.lineno}, column {error.colno} is not "
            f"valid: {error.msg.removesuffix(' at')}. If it is plain text, make it the `text` "
            "field of a JSON record"
        ) from None
    if all(isinstance(value, int | float) for _, value in values):
        return [text]  # Numbers with nothing around them are no structure.
    if all(is_message(value) for _, value in values):  # One chat, with a message on each line.
        return list(documents_in([value for _, value in values], name, field))
    return [
        document
        for line, value in values
        for document in documents_in(value, f"{name}, line {line}", field)
    ]


def read_documents(path: Path, field: str | None = None) -> list[Document]:
    """One or more, and none is empty. `field` names the field to read in each JSON record."""
    name = repr(str(path))
    try:
        documents = _parse(read_text(path), name, field)
    except RecursionError:
        raise ValueError(f"{name} has JSON that is nested too deeply") from None
    documents = [d for d in documents if (d.characters if isinstance(d, Chat) else d.strip())]
    if not documents:
        raise ValueError(f"{name} has no text")
    return documents
