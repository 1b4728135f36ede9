"""Quantizes a language model, keeping it as close to the original as can be. It runs the model on
sample text, and rounds each layer to make up for the errors of those before it."""

import argparse
import json
import shlex
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from narrowcast._checkpoints import layer_options
from narrowcast._models import calls, commands
from narrowcast._models.evaluate.table import figures_table


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("narrowcast compress", description=__doc__)
    add = partial(parser.add_argument, type=commands.not_empty)
    add("model", metavar="MODEL", help="a folder or a hub name")
    add("-o", "--output", required=True, metavar="OUT", help="a new or empty folder")
    add(
        "--scheme",
        action="append",
        required=True,
        help="such as nvfp4, int4-group128 or mxfp4. For some layers, PATTERN=NAME",
    )
    commands.add_sampling_options(parser, calls.COMPRESS_SAMPLES)
    seed = commands.whole_number(-(2**63))
    add("--seed", type=seed, default=0, metavar="N", help="for the model's own samples")
    add("--activations", choices=[calls.ACTIVATIONS], help="calibrate 4-bit activations too")
    add("--kv-cache", choices=[calls.KV_CACHE], help="calibrate a cache of keys and values in FP8")
    add(
        "--max-size",
        type=commands.byte_count,
        metavar="SIZE",
        help="such as 4GB or 900MiB: give 8 bits to the layers that matter most, while it fits",
    )
    add("--dtype", help="bfloat16 or float16, for what a float32 model keeps unquantized")
    add_list = partial(add, action="append", default=[], metavar="PATTERN")
    add_list("--ignore", help="layers to leave alone: a glob, or re:EXPRESSION")
    add_list("--include", help="layers to quantize after all, such as a head")
    add_list(
        "--for",
        dest="loaders",
        metavar="LOADER",
        help="transformers or vllm: write for that loader alone, whatever the other makes of it",
    )
    add_flag = partial(parser.add_argument, action="store_true")
    add_flag("--untested", help="write a model that has not been tried in the loader")
    add_flag("--weights-only", help="do not ask the loader to quantize activations")
    return parser


def _command(
    parser: argparse.ArgumentParser, typed: argparse.Namespace, layers: Mapping[str, Any]
) -> str:
    """The one that was typed, with other choices of layers."""
    words = [*parser.prog.split(), typed.model, "-o", typed.output]
    for name, flag in (
        ("schemes", "scheme"),
        ("ignore",) * 2,
        ("include",) * 2,
        ("loaders", "for"),
    ):
        words += [word for value in layers[name] for word in (f"--{flag}", value)]
    words += ["--weights-only"] * layers["weights_only"] + ["--untested"] * layers["untested"]
    others = "data field samples length seed device activations kv_cache max_size dtype"
    for name in others.split():
        if (value := getattr(typed, name)) != parser.get_default(name):
            words.append(f"--{name.replace('_', '-')}={value}")
    command = shlex.join(words)
    return command if command.isprintable() else repr(command)


def _choices(widened: Mapping[str, float | None]) -> str:
    if not widened:
        return "No group of layers could be given 8 bits."
    lines = [f"{len(widened)} groups of layers have 8 bits. 4 would add this KL divergence:"]
    for name, harm in widened.items():
        shown = name if name.isprintable() else repr(name)
        lines.append(f"  {shown:60}{'' if harm is None else f'{harm:.5f}'}".rstrip())
    return "\n".join(lines)


def main() -> None:
    parser = _parser()
    typed = commands.parse_with_sampling(parser)
    loaders = [name for names in typed.loaders for name in names.split(",")]
    data = None if typed.data is None else Path(typed.data)
    with commands.running(parser.prog):
        with calls.needing_the_extra():
            from narrowcast._models.compress.run import compress_model
        layers = layer_options(
            typed.scheme,
            typed.ignore,
            typed.include,
            typed.weights_only,
            loaders,
            typed.untested,
            typed.dtype,
        )
        summary = compress_model(
            Path(typed.model),
            Path(typed.output),
            layers | {"as_flags": True},
            calls.Goals(typed.activations, typed.kv_cache, typed.max_size),
            calls.Sampling(data, typed.field, typed.samples, typed.length, typed.seed),
            typed.device,
            partial(_command, parser, typed),
        )
    if typed.json:
        print(json.dumps(summary))
        return
    before, after = (summary[f"bytes_{when}"] / 2**20 for when in ("before", "after"))
    print(
        f"Quantized {len(summary['layers']):,} layers on {summary['calibration_tokens']:,} tokens, "
        f"in {summary['seconds']:.0f} s. The weights went from {before:,.1f} to {after:,.1f} MiB.\n"
    )
    if typed.max_size is not None:
        print(_choices(summary["widened"]), end="\n\n")
    print(figures_table(summary["evaluation"]))


if __name__ == "__main__":
    main()
