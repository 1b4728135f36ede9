"""Quantizes and dequantizes checkpoint folders in this process, as the CLI does."""

import json
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from narrowcast._dtypes import name_of
from narrowcast._engine import engine
from narrowcast._errors import InvalidArgumentError
from narrowcast._wire import DATA_TYPES

Path = str | os.PathLike[str]
Strings = str | Sequence[str]
Schemes = Strings | Mapping[str, str]

_LOG = logging.getLogger("narrowcast")


def _strings(name: str, values: Strings) -> list[str]:
    listed = [values] if isinstance(values, str) else values
    if not isinstance(listed, Sequence) or not all(isinstance(value, str) for value in listed):
        raise InvalidArgumentError(f"{name} must be a string or a list of them, not {values!r}")
    return list(listed)


def layer_options(
    scheme: Schemes,
    ignore: Strings,
    include: Strings,
    weights_only: bool,
    loaders: Strings | None,
    untested: bool,
) -> dict[str, Any]:
    """What chooses the layers and their schemes, as the checkpoint library takes it."""
    if isinstance(scheme, Mapping):
        scheme = [f"{pattern}={name}" for pattern, name in scheme.items()]
    return {
        "schemes": _strings("scheme", scheme),
        "ignore": _strings("ignore", ignore),
        "include": _strings("include", include),
        "weights_only": bool(weights_only),
        "loaders": _strings("loaders", loaders or ()),
        "untested": bool(untested),
    }


def as_keywords(options: Mapping[str, Any]) -> str:
    """The arguments that a refusal may change. JSON's strings are also Python's."""
    keywords = [
        f"{keyword}={json.dumps(values[0] if len(values) == 1 else values, separators=(',', ':'))}"
        for keyword, name in (("scheme", "schemes"), ("include", "include"), ("loaders", "loaders"))
        if (values := options[name])
    ]
    return ", ".join(keywords + ["untested=True"] * options["untested"])


class Plan:
    """What is to become of each weight of a checkpoint. Making it reads no weights."""

    def __init__(
        self,
        model: Path,
        output: Path,
        options: Mapping[str, object],
        spell: Callable[[Mapping[str, Any]], str] = as_keywords,
    ) -> None:
        self._dry_run = options.get("dry_run", False)
        self.native = engine.plan_checkpoint(
            os.fsencode(model),
            os.fsencode(output),
            json.dumps(options),
            lambda other: spell(json.loads(other)),
        )

    def write(
        self,
        device: str,
        bar: Any,
        rounded: Sequence[tuple[int, int, str]] = (),
        publishes: bool = True,
    ) -> dict[str, Any]:
        """Returns the summary. `bar` is a tqdm that counts to 1. `rounded` has a step, a matrix of
        that, and a file in the output folder that holds the matrix already quantized."""
        options = {
            "device": str(device),
            "dry_run": self._dry_run,
            "rounded": rounded,
            "publishes": publishes,
        }
        text = engine.write_checkpoint(
            self.native, json.dumps(options), lambda share: bar.update(share - bar.n)
        )
        summary: dict[str, Any] = json.loads(text)
        return summary


def notes_of(summary: Mapping[str, Any]) -> list[str]:
    notes = list(summary["notes"])
    if left_out := summary["left_out_files"]:
        notes.append(f"these are left out of the output: {left_out!r}")
    return notes


def _rewrite(
    model: Path, output: Path, device: str, progress: bool | None, **options: object
) -> dict[str, Any]:
    from tqdm.auto import tqdm

    plan = Plan(model, output, options)
    with tqdm(
        total=1.0,
        disable=None if progress is None else not progress,
        leave=False,
        bar_format="{percentage:3.0f}%|{bar}| {elapsed}<{remaining}",
    ) as bar:
        summary = plan.write(device, bar)
    for note in notes_of(summary):
        _LOG.warning("narrowcast: %s", note)
    return summary


def quantize_checkpoint(
    model: Path,
    output: Path,
    scheme: Schemes,
    *,
    ignore: Strings = (),
    include: Strings = (),
    weights_only: bool = False,
    search: bool = False,
    calibration: Path | None = None,
    rule: str | None = None,
    loaders: Strings | None = None,
    untested: bool = False,
    dry_run: bool = False,
    device: str = "auto",
    progress: bool | None = None,
) -> dict[str, Any]:
    """Writes a quantized copy of the folder `model`, and returns what `--json` would print.

    `scheme` is a name, or a dict from patterns to names in which the last match counts, or a list
    of `--scheme`'s values. `loaders` is `--for`. The summary's notes are also logged. The progress
    bar shows on a terminal, unless `progress` says otherwise. After Ctrl-C, the same call goes on
    where it stopped.
    """
    return _rewrite(
        model,
        output,
        device,
        progress,
        **layer_options(scheme, ignore, include, weights_only, loaders, untested),
        search=bool(search),
        calibration=os.fspath(calibration or ""),
        rule=str(rule or ""),
        dry_run=bool(dry_run),
    )


def dequantize_checkpoint(
    model: Path,
    output: Path,
    dtype: Any = "bfloat16",
    *,
    dry_run: bool = False,
    device: str = "auto",
    progress: bool | None = None,
) -> dict[str, Any]:
    """Writes a copy of the quantized folder `model` in floats. See `quantize_checkpoint`."""
    to = DATA_TYPES.number(name_of(dtype))
    return _rewrite(model, output, device, progress, to=to, dry_run=bool(dry_run))
