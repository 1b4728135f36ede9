"""Measures which inputs of a model's layers matter, for `narrowcast quantize --calibration`."""

import argparse
import re
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path


def _whole_number(least: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not re.fullmatch(r"-?\d+", text) or not least <= int(text) < 2**64:
            raise argparse.ArgumentTypeError(
                f"{text!r} is not a whole number of 64 bits that is {least} or more"
            )
        return int(text)

    return parse


def _size(text: str) -> int:
    if not (match := re.fullmatch(r"(\d+\.?\d*|\.\d+) ?([KMGT])(I?)B", text.upper())):
        raise argparse.ArgumentTypeError(f"{text!r} is not a size with a unit, such as 20GiB")
    number, prefix, binary = match.groups()
    return int(float(number) * (1024 if binary else 1000) ** ("KMGT".index(prefix) + 1))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("narrowcast-calibrate", description=__doc__)
    add = parser.add_argument
    add("model", type=Path, help="a checkpoint folder that is not quantized")
    add("-o", "--output", type=Path, required=True, help="a .safetensors file")
    add(
        "--text",
        type=Path,
        help="UTF-8 text, or JSON or JSONL of texts or chats; without it, the model writes its own",
    )
    add("--field", help="the field of each JSON record that has its text or its messages")
    add("--samples", type=_whole_number(1), default=128, help="sequences (default: 128)")
    add(
        "--length",
        type=_whole_number(2),
        help="tokens in each (default: 1024 of text, or 256 sampled)",
    )
    add("--batch", type=_whole_number(1), default=8, help="sequences at once (default: 8)")
    add("--seed", type=_whole_number(-(2**63)), default=0, help="for the model's own samples")
    add("--device", choices=["auto", "gpu", "cpu"], default="auto")
    add(
        "--gpu-memory",
        type=_size,
        help="the most for weights on each GPU, such as 20GiB; the rest is offloaded",
    )
    return parser


@contextmanager
def _unwinding_on_signals() -> Iterator[None]:
    """By default these signals end Python at once, which would leave temporary files behind."""
    # One that is ignored, as under nohup, stays ignored.
    fatal = [s for s in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(s) == signal.SIG_DFL]
    for number in fatal:
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    try:
        yield
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    finally:
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)


def main() -> None:
    parser = _parser()
    options = parser.parse_args()
    if options.field is not None and options.text is None:
        parser.error("--field needs --text")
    with _unwinding_on_signals():
        try:
            from narrowcast._models.calibrate.run import calibrate
        except ImportError as missing:
            sys.exit(f"{parser.prog}: {missing}; run pip install 'narrowcast[calibrate]'")
        try:
            calibrate(options)
        except (OSError, ValueError) as error:
            sys.exit(f"{parser.prog}: {error}")


if __name__ == "__main__":
    main()
