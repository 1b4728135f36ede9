"""The exceptions. Each carries the server's status code and message."""


class Error(Exception):
    code = "UNKNOWN"

    def __init__(self, message: str, code: str | None = None) -> None:
        super().__init__(message)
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


def error_for(code: str, message: str) -> Error:
    kinds = (kind for kind in Error.__subclasses__() if kind.code == code)
    return next(kinds, Error)(message, code)
