"""Finds the texts and chats in parsed JSON, by the field names that data sets use."""

import re
from collections.abc import Iterator
from typing import Any

from narrowcast._models.text.chats import Chat, is_message, to_chat, unwrapped

Document = str | Chat

_CHAT_FIELDS = ("messages", "conversations", "conversation", "chat", "dialog", "dialogue")
_TEXT_FIELDS = ("text", "content", "contents", "body", "document", "article", "sentence")
# All of these that a record has make up the user's turn, in this order.
_PROMPT_FIELDS = ("instruction", "prompt", "question", "query", "problem", "context", "input")
_REPLY_FIELDS = ("completion", "response", "output", "answer", "solution", "chosen")
_PRINTED_MESSAGES = re.compile(r"""\[\{['"](role|from|content)['"]:""")


def documents_in(value: Any, place: str, field: str | None) -> Iterator[Document]:
    """`field`, if given, names the field of the records to read. `place` is for errors."""
    match unwrapped(value):
        case None:
            pass
        case str(text):
            yield text
        case list(items) if items and field is None and all(map(is_message, items)):
            yield to_chat(place, items)
        case list(items):
            for number, item in enumerate(items, 1):
                yield from documents_in(item, f"{place}, item {number}", field)
        case dict(rows) if all(key.isdecimal() for key in rows):  # A column, as pandas saves it.
            yield from documents_in(list(rows.values()), place, field)
        case dict(record) if field in record:
            yield from _in_field(record[field], place, record)
        case dict(record) if field is None:
            yield from _in_record(record, place)
        case dict(record) if len(record) == 1:
            yield from documents_in(next(iter(record.values())), place, field)
        case dict(record):
            raise ValueError(f"{place} has no field {field!r}; its fields are {_listed(record)}")
        case number:
            raise ValueError(
                f"{place} has {number!r} where text should be; token ids must be decoded first"
            )


def _listed(names: Any) -> str:
    return ", ".join(map(repr, list(names)[:12]))


def _chat(messages: list[Any], place: str, record: dict[str, Any]) -> Chat:
    system = record.get("system") or record.get("system_prompt")
    chat = to_chat(place, messages, record.get("tools"))
    if system and chat.messages[0]["role"] != "system":
        chat.messages[:0] = to_chat(place, [{"role": "system", "content": system}]).messages
    return chat


def _in_field(value: Any, place: str, record: dict[str, Any]) -> Iterator[Document]:
    parsed = unwrapped(value)
    if isinstance(parsed, list) and any(map(is_message, parsed)):
        yield _chat(parsed, place, record)
    elif isinstance(value, str):
        if _PRINTED_MESSAGES.match(value):
            raise ValueError(f"{place} has messages inside a string, which is not valid JSON")
        yield value  # Even if it is JSON: the user has called it text.
    else:
        yield from documents_in(value, place, None)


def _turns(role: str, values: list[Any]) -> list[Any]:
    """A prompt or a reply is either text, or already a list of messages."""
    if len(values) == 1 and isinstance(values[0], list) and all(map(is_message, values[0])):
        return values[0]
    return [{"role": role, "content": values}]


def _only(names: list[str], place: str) -> str:
    if len(names) > 1:
        raise ValueError(f"{place} has the fields {_listed(names)}; choose one with --field")
    return names[0]


def _in_record(given: dict[str, Any], place: str) -> Iterator[Document]:
    spelling = {name.strip().lower(): name for name in given}
    record = {name: given[spelt] for name, spelt in spelling.items()}

    def filled(names: tuple[str, ...]) -> list[str]:
        return [spelling[name] for name in names if record.get(name) not in (None, "", [], {})]

    def has(names: tuple[str, ...]) -> bool:
        return not record.keys().isdisjoint(names)

    prompts, replies = filled(_PROMPT_FIELDS), filled(_REPLY_FIELDS)
    others = [name for name in given if name.lower() != "id"]
    texts = filled(_TEXT_FIELDS)
    # Beside a prompt and a reply, `text` joins the two, but `document` may be a mere citation.
    if texts and prompts and replies and "text" not in record:
        texts += prompts + replies
    if names := filled(_CHAT_FIELDS) or texts:
        yield from _in_field(given[_only(names, place)], place, record)
    elif prompts and has(_REPLY_FIELDS):
        messages = _turns("user", [given[name] for name in prompts])
        if replies:
            messages = messages + _turns("assistant", [given[_only(replies, place)]])
        yield _chat(messages, place, record)
    elif len(others) == 1:
        yield from _in_field(given[others[0]], place, record)
    elif prompts or replies or not has(_CHAT_FIELDS + _TEXT_FIELDS + _PROMPT_FIELDS):
        raise ValueError(
            f"{place} has the fields {_listed(given)}; name the one with the text in --field"
        )
    # What is left is a record of a known form that is empty, such as a blank line of WikiText.
