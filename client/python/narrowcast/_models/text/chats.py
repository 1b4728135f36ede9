"""Brings chat messages into the one form that chat templates take, and applies a template."""

import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from narrowcast._models.progress import note

Message = dict[str, Any]

# A template may skip a role that it does not know, so no other role gets as far as one.
_ROLES = (
    {role: role for role in ("system", "developer", "user", "assistant", "tool", "ipython")}
    | dict.fromkeys(("human", "prompter"), "user")
    | dict.fromkeys(("gpt", "chatgpt", "bard", "bing", "ai", "bot", "model"), "assistant")
    | {"function_call": "assistant", "function": "tool", "observation": "tool"}
)
_ROLE_FIELDS = ("role", "from")
_CONTENT_FIELDS = ("content", "value", "parts", "text")


@dataclass
class Chat:
    place: str
    """Where it is in the user's file, for errors."""
    messages: list[Message]
    """Each has a role that templates know, and a string as its content."""
    tools: Any = None
    omitted_parts: int = 0
    """Images, and whatever else is not text."""

    @property
    def characters(self) -> int:
        return sum(len(message["content"]) for message in self.messages)


def is_message(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    if "role" in value:
        return any(name in value for name in ("content", "parts", "tool_calls"))
    return "from" in value and "value" in value


def unwrapped(value: Any) -> Any:
    """Tables and APIs often keep a nested object or array as a string of JSON."""
    if isinstance(value, str) and value.startswith(("{", "[")):
        with suppress(json.JSONDecodeError):
            return json.loads(value)
    return value


def _first(message: Message, names: tuple[str, ...]) -> Any:
    return next((message[name] for name in names if message.get(name) is not None), "")


def _with_parsed_arguments(call: Any) -> Any:
    """OpenAI's format has a call's arguments in a string, which a template would escape again."""
    match call:
        case {"function": {"arguments": arguments} as function}:
            return {**call, "function": {**function, "arguments": unwrapped(arguments)}}
    return call


def to_chat(place: str, messages: list[Any], tools: Any = None) -> Chat:
    chat = Chat(place, [], unwrapped(tools) or None)
    for number, given in enumerate(messages, 1):
        role = _first(given, _ROLE_FIELDS) if isinstance(given, dict) else ""
        if (known := _ROLES.get(str(role).strip().lower())) is None:
            raise ValueError(
                f"{place}: message {number} has {f'the role {role!r}' if role else 'no role'}; "
                "each needs a `role` of system, user, assistant or tool, and a `content`"
            )
        if not any(name in given for name in (*_CONTENT_FIELDS, "tool_calls")):
            raise ValueError(f"{place}: message {number} has no `content`")
        content = _first(given, _CONTENT_FIELDS)
        parts = content if isinstance(content, list) else [content]
        values = [part.get("text") if isinstance(part, dict) else part for part in parts]
        texts = [str(value) for value in values if isinstance(value, str | int | float)]
        chat.omitted_parts += len(parts) - len(texts)
        message = {name: value for name, value in given.items() if value is not None}
        message |= {"role": known, "content": "\n".join(texts)}
        if isinstance(calls := unwrapped(message.get("tool_calls")), list):
            message["tool_calls"] = [_with_parsed_arguments(call) for call in calls]
        chat.messages.append(message)
    return chat


def _apply_template(tokenizer: Any, chat: Chat, in_parts: bool) -> str:
    messages = chat.messages
    if in_parts:
        messages = [m | {"content": [{"type": "text", "text": m["content"]}]} for m in messages]
    try:
        return str(tokenizer.apply_chat_template(messages, tools=chat.tools, tokenize=False))
    except Exception as error:  # A template is a program, and can raise anything.
        raise ValueError(
            f"{chat.place}: the model's chat template rejects this chat: {str(error)!r}"
        ) from None


def _takes_parts(tokenizer: Any) -> bool:
    """Some templates for text and images read only lists of parts, and drop a string."""
    probe = Chat("", [{"role": "user", "content": "narrowcast"}])
    for in_parts in (False, True):
        with suppress(ValueError):
            if "narrowcast" in _apply_template(tokenizer, probe, in_parts):
                return in_parts
    raise ValueError("the model's chat template cannot show a user's message; give plain text")


def as_texts(tokenizer: Any, documents: list[str | Chat]) -> list[str]:
    """Each document as the model would see it."""
    chats = [document for document in documents if isinstance(document, Chat)]
    if omitted := sum(chat.omitted_parts for chat in chats):
        note(f"{omitted} parts of messages are not text, and were left out")
    if chats and not tokenizer.chat_template:
        note("the tokenizer has no chat template, so the messages were run as plain text")
        return [
            d if isinstance(d, str) else "\n\n".join(m["content"] for m in d.messages)
            for d in documents
        ]
    in_parts = bool(chats) and _takes_parts(tokenizer)
    return [d if isinstance(d, str) else _apply_template(tokenizer, d, in_parts) for d in documents]
