import time
from collections.abc import Callable


def wait_until[T](condition: Callable[[], T], what: str, seconds: float = 180) -> T:
    """Returns the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s until {what}")
        time.sleep(1)
    return value
