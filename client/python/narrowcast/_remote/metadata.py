"""Checks what a caller wants sent with a call, before gRPC refuses it in words of its own."""

import re
from collections.abc import Iterable, Mapping

from narrowcast._errors import InvalidArgumentError

REQUEST_ID = "x-request-id"

Entry = tuple[str, str | bytes]
Metadata = Mapping[str, str | bytes] | Iterable[Entry]

_GRPCS_OWN = re.compile(r"grpc-.*|content-type|host|te|user-agent")


def merged(old: tuple[Entry, ...], new: Metadata) -> tuple[Entry, ...]:
    """The new entries replace the old of the same name."""
    entries = tuple(map(_checked, new.items() if isinstance(new, Mapping) else new))
    names = {name for name, _ in entries}
    return (*(entry for entry in old if entry[0] not in names), *entries)


def _checked(entry: Entry) -> Entry:
    """A value may be a secret, so no error shows it."""
    if not isinstance(entry, tuple | list) or len(entry) != 2 or not isinstance(entry[0], str):
        raise InvalidArgumentError("metadata must be a dict, or a list of (name, value) pairs")
    name, value = entry[0].lower(), entry[1]
    if not re.fullmatch(r"[a-z0-9_.-]+", name):
        problem = "needs a name of letters, digits, '-', '_' and '.'"
    elif _GRPCS_OWN.fullmatch(name):
        problem = "is set by gRPC itself"
    elif name.endswith("-bin"):
        problem = "" if isinstance(value, bytes) else "needs bytes, since its name ends with -bin"
    elif not (isinstance(value, str) and value.isascii() and value.isprintable()):
        problem = "needs a str of printable ASCII; for bytes, end the name with -bin"
    elif name == REQUEST_ID and not 1 <= len(value) <= 128:
        problem = "is a request id, which must have 1 to 128 characters"
    else:
        problem = ""
    if problem:
        raise InvalidArgumentError(f"metadata {name!a} {problem}")
    return name, value
