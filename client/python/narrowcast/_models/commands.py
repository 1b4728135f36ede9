"""What the commands that run a model share."""

import argparse
import re
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from decimal import Decimal

from narrowcast._errors import Error
from narrowcast._models.calls import DEVICES, LENGTH


def whole_number(least: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not re.fullmatch(r"-?\d+", text) or not least <= int(text) < 2**64:
            raise argparse.ArgumentTypeError(
                f"{text!r} is not a whole number of 64 bits that is {least} or more"
            )
        return int(text)

    return parse


def byte_count(text: str) -> int:
    """K, M, G and T are powers of 1000, or of 1024 with an i."""
    if not (size := re.fullmatch(r"(\d+\.?\d*|\.\d+) ?(?:([kmgt])(i?))?b?", text.strip().lower())):
        raise argparse.ArgumentTypeError(f"{text!r} is not a size, such as 4GB, 3.5GiB or 900MB")
    power = " kmgt".index(size[2] or " ")
    return int(Decimal(size[1]) * (1024 if size[3] else 1000) ** power)


def not_empty(text: str) -> str:
    """As a shell variable that was never set gives, and which a path would take for "."."""
    if not text:
        raise argparse.ArgumentTypeError("it is empty")
    return text


def add_sampling_options(parser: argparse.ArgumentParser, samples: int) -> None:
    add = parser.add_argument
    add(
        "--data",
        type=not_empty,
        metavar="FILE",
        help="UTF-8 text, or JSON or JSONL of texts or chats; without it, the model writes its own",
    )
    add("--field", help="the field of each JSON record that has its text or its messages")
    for flag, least, default, what in (
        ("--samples", 1, samples, "sequences"),
        ("--length", 2, LENGTH, "tokens in each"),
    ):
        text = f"{what} (default: {default})"
        add(flag, type=whole_number(least), default=default, metavar="N", help=text)
    add("--device", choices=DEVICES, default="auto")
    add("--json", action="store_true", help="print the result as JSON")


def parse_with_sampling(parser: argparse.ArgumentParser) -> argparse.Namespace:
    options = parser.parse_args()
    if options.field is not None and options.data is None:
        parser.error("--field needs --data")
    return options


@contextmanager
def running(program: str) -> Iterator[None]:
    """Turns a refusal into a message, and a signal into an exit that unwinds. By default those end
    Python at once, which would leave temporary files behind."""
    # One that is ignored, as under nohup, stays ignored.
    fatal = [s for s in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(s) == signal.SIG_DFL]
    for number in fatal:
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    try:
        yield
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except (Error, OSError, ValueError) as error:
        sys.exit(f"{program}: {error}")
    finally:
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)
