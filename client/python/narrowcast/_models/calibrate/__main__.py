"""Measures which inputs of a model's layers matter, for `narrowcast quantize --calibration`."""

import argparse
import re
from pathlib import Path

from narrowcast._models.calls import DEVICES, needing_the_extra
from narrowcast._models.commands import running, whole_number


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
    add("--samples", type=whole_number(1), default=128, help="sequences (default: 128)")
    add(
        "--length",
        type=whole_number(2),
        help="tokens in each (default: 1024 of text, or 256 sampled)",
    )
    add("--batch", type=whole_number(1), default=8, help="sequences at once (default: 8)")
    add("--seed", type=whole_number(-(2**63)), default=0, help="for the model's own samples")
    add("--device", choices=DEVICES, default="auto")
    add(
        "--gpu-memory",
        type=_size,
        help="the most for weights on each GPU, such as 20GiB; the rest is offloaded",
    )
    return parser


def main() -> None:
    parser = _parser()
    options = parser.parse_args()
    if options.field is not None and options.text is None:
        parser.error("--field needs --text")
    with running(parser.prog):
        with needing_the_extra():
            from narrowcast._models.calibrate.run import calibrate
        calibrate(options)


if __name__ == "__main__":
    main()
