"""Quantizes and dequantizes checkpoint folders in this process, as the CLI does."""

import json
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from narrowcast._dtypes import name_of
from narrowcast._engine import engine
from narrowcast._errors import InvalidArgumentError
from narrowcast._operations import Operations
from narrowcast._steps import read_steps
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
    dtype: Any = None,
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
        "dtype": "" if dtype is None else name_of(dtype),
    }


def as_keywords(options: Mapping[str, Any]) -> str:
    """The arguments that a refusal may change. JSON's strings are also Python's."""
    keywords = [
        f"{keyword}={json.dumps(values[0] if len(values) == 1 else values, separators=(',', ':'))}"
        for keyword, name in (("scheme", "schemes"), ("include", "include"), ("loaders", "loaders"))
        if (values := options[name])
    ]
    return ", ".join(keywords + ["untested=True"] * options["untested"])


def _converting_on(device: Any) -> AbstractContextManager[tuple[str, Any]]:
    if not isinstance(device, Operations):
        return nullcontext((str(device), None))
    from narrowcast._remote.checkpoints import served_by

    return served_by(device)


class Plan:
    """What is to become of each weight of a checkpoint. Making it reads no weights."""

    def __init__(
        self,
        model: Path,
        output: Path,
        options: Mapping[str, object],
        spell: Callable[[Mapping[str, Any]], str] = as_keywords,
    ) -> None:
        self._rounded: dict[str, Any] = {"rounded": [], "global_scales": []}
        self.native = engine.plan_checkpoint(
            os.fsencode(model),
            os.fsencode(output),
            json.dumps(options),
            lambda other: spell(json.loads(other)),
        )

    def describe(self) -> dict[str, Any]:
        described: dict[str, Any] = json.loads(engine.describe_plan(self.native))
        return described | {"steps": read_steps(described["steps"])}

    def take_rounded(
        self, files: Sequence[tuple[int, int, str]], global_scales: Mapping[int, float]
    ) -> None:
        """Has `write` store the caller's own numbers. `files` has a step, a matrix of that, and a
        file in the output folder that holds it. `global_scales` are theirs, by step."""
        self._rounded = {"rounded": files, "global_scales": list(global_scales.items())}

    def summary(self) -> dict[str, Any]:
        """As `write` would give it, but for what only a run can tell."""
        return self.write("", None, dry_run=True)

    def write(
        self,
        device: Any,
        bar: Any,
        publishes: bool = True,
        card: str | None = None,
        syncs: bool = True,
        dry_run: bool = False,
    ) -> dict[str, Any]:
        """Returns the summary. `device` is a name, or a Client. `bar` is a tqdm that counts to 1.
        `card` is the text of README.md. A temporary copy need not
        be synced to disk."""
        options = {
            "dry_run": dry_run,
            **self._rounded,
            "publishes": publishes,
            "card": card,
            "syncs": syncs,
        }
        with _converting_on(device) as (name, convert):
            text = engine.write_checkpoint(
                self.native,
                json.dumps(options | {"device": name}),
                lambda share: bar.update(share - bar.n),
                convert,
            )
        summary: dict[str, Any] = json.loads(text)
        return summary


def notes_of(summary: Mapping[str, Any]) -> list[str]:
    notes = list(summary["notes"])
    if left_out := summary["left_out_files"]:
        notes.append(f"these are left out of the output: {left_out!r}")
    return notes


def log_notes(notes: Sequence[str]) -> None:
    for note in notes:
        _LOG.warning("narrowcast: %s", note)


def _rewrite(
    model: Path, output: Path, device: Any, progress: bool | None, **options: object
) -> dict[str, Any]:
    from tqdm.auto import tqdm

    plan = Plan(model, output, options)
    with tqdm(
        total=1.0,
        disable=None if progress is None else not progress,
        leave=False,
        bar_format="{percentage:3.0f}%|{bar}| {elapsed}<{remaining}",
    ) as bar:
        summary = plan.write(device, bar, dry_run=bool(options["dry_run"]))
    log_notes(notes_of(summary))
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
    dtype: Any = None,
    dry_run: bool = False,
    device: Any = "auto",
    progress: bool | None = None,
) -> dict[str, Any]:
    """Writes a quantized copy of the folder `model`, and returns what `--json` would print.

    `scheme` is a name, or a dict from patterns to names in which the last match counts, or a list
    of `--scheme`'s values. `loaders` is `--for`. `device` is "auto", "gpu", "cpu" or a Client.
    The summary's notes are also logged. The progress
    bar shows on a terminal, unless `progress` says otherwise. After Ctrl-C, the same call goes on
    where it stopped.
    """
    return _rewrite(
        model,
        output,
        device,
        progress,
        **layer_options(scheme, ignore, include, weights_only, loaders, untested, dtype),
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
    device: Any = "auto",
    progress: bool | None = None,
) -> dict[str, Any]:
    """Writes a copy of the quantized folder `model` in floats. See `quantize_checkpoint`."""
    to = DATA_TYPES.number(name_of(dtype))
    return _rewrite(model, output, device, progress, to=to, dry_run=bool(dry_run))
