"""Measures which inputs of a model's layers matter, for `narrowcast quantize --calibration`."""

import argparse
import sys
from pathlib import Path


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser("narrowcast-calibrate", description=__doc__)
    parser.add_argument("model", type=Path, help="a checkpoint folder that is not quantized")
    parser.add_argument("-o", "--output", type=Path, required=True, help="a .safetensors file")
    parser.add_argument(
        "--text", type=Path, help="UTF-8 text to run; without it, the model writes its own"
    )
    parser.add_argument("--samples", type=_positive, default=128, help="sequences (default: 128)")
    parser.add_argument(
        "--length", type=_positive, help="tokens in each (default: 1024 of text, or 256 sampled)"
    )
    parser.add_argument("--batch", type=_positive, default=8, help="sequences at once (default: 8)")
    parser.add_argument("--seed", type=int, default=0, help="for the model's own samples")
    parser.add_argument("--device", choices=["auto", "gpu", "cpu"], default="auto")
    parser.add_argument(
        "--gpu-memory",
        help="the most for weights on each GPU, such as 20GiB; the rest is offloaded",
    )
    options = parser.parse_args()
    try:
        from narrowcast._calibrate.run import calibrate
    except ImportError as missing:
        sys.exit(f"{parser.prog}: {missing}; run pip install 'narrowcast[calibrate]'")
    try:
        calibrate(options)
    except (OSError, ValueError) as error:
        sys.exit(f"{parser.prog}: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
