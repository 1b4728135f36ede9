"""Quantizes and dequantizes checkpoint folders in this process, as the CLI does."""

import json
import logging
import os
from collections.abc import Mapping, Sequence
from typing import Any

from narrowcast._dtypes import name_of
from narrowcast._engine import engine
from narrowcast._errors import InvalidArgumentError
from narrowcast._wire import DATA_TYPES

Path = str | os.PathLike[str]

_LOG = logging.getLogger("narrowcast")


def _strings(name: str, values: str | Sequence[str]) -> list[str]:
    listed = [values] if isinstance(values, str) else values
    if not isinstance(listed, Sequence) or not all(isinstance(value, str) for value in listed):
        raise InvalidArgumentError(f"{name} must be a string or a list of them, not {values!r}")
    return list(listed)


def _rewrite(
    model: Path, output: Path, device: str, progress: bool | None, **options: object
) -> dict[str, Any]:
    from tqdm.auto import tqdm

    with tqdm(
        total=1.0,
        disable=None if progress is None else not progress,
        leave=False,
        bar_format="{percentage:3.0f}%|{bar}| {elapsed}<{remaining}",
    ) as bar:
        text = engine.rewrite_checkpoint(
            os.fsencode(model),
            os.fsencode(output),
            json.dumps(options | {"device": str(device)}),
            lambda share: bar.update(share - bar.n),
        )
    summary: dict[str, Any] = json.loads(text)
    for note in summary["notes"]:
        _LOG.warning("narrowcast: %s", note)
    if left_out := summary["left_out_files"]:
        _LOG.warning("narrowcast: these are left out of the output: %r", left_out)
    return summary


def quantize_checkpoint(
    model: Path,
    output: Path,
    scheme: str | Sequence[str] | Mapping[str, str],
    *,
    ignore: str | Sequence[str] = (),
    include: str | Sequence[str] = (),
    weights_only: bool = False,
    search: bool = False,
    calibration: Path | None = None,
    rule: str | None = None,
    loaders: str | Sequence[str] | None = None,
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
    if isinstance(scheme, Mapping):
        scheme = [f"{pattern}={name}" for pattern, name in scheme.items()]
    return _rewrite(
        model,
        output,
        device,
        progress,
        schemes=_strings("scheme", scheme),
        ignore=_strings("ignore", ignore),
        include=_strings("include", include),
        weights_only=bool(weights_only),
        search=bool(search),
        calibration=os.fspath(calibration or ""),
        rule=str(rule or ""),
        loaders=_strings("loaders", loaders or ()),
        untested=bool(untested),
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
