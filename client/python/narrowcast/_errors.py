"""The exceptions. Each carries the server's status code and message."""

from collections.abc import Collection
from difflib import get_close_matches


class Error(Exception):
    code = "UNKNOWN"

    def __init__(
        self, message: str, code: str | None = None, request_id: str | None = None
    ) -> None:
        super().__init__(message if request_id is None else f"{message} (request {request_id})")
        self.request_id = request_id
        """To search the server's log for. None if no server was called."""
        self.message = message
        self.code = code or self.code


class InvalidArgumentError(Error, ValueError):
    code = "INVALID_ARGUMENT"


class OutOfRangeError(Error, OverflowError):
    """An element did not fit, under overflow="error"."""

    code = "OUT_OF_RANGE"


class ResourceExhaustedError(Error):
    code = "RESOURCE_EXHAUSTED"


class DeadlineExceededError(Error, TimeoutError):
    code = "DEADLINE_EXCEEDED"


class UnavailableError(Error, ConnectionError):
    """No server answered, after all attempts."""

    code = "UNAVAILABLE"


def error_for(code: str, message: str, request_id: str | None = None) -> Error:
    kinds = (kind for kind in Error.__subclasses__() if kind.code == code)
    return next(kinds, Error)(message, code, request_id)


def unknown_name(what: str, name: object, known: Collection[str]) -> InvalidArgumentError:
    close = get_close_matches(str(name).lower(), known, n=1)
    hint = f"; did you mean {close[0]!r}?" if close else ""
    return InvalidArgumentError(f"{what} {name!r} is unknown; use one of {', '.join(known)}{hint}")
