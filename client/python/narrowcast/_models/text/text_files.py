"""Reads the text files that users give, and names what is wrong with them."""

import json
from pathlib import Path
from typing import Any

_LFS_POINTER = b"version https://git-lfs"


def _refuse_pointer(path: Path, start: bytes) -> None:
    if start.startswith(_LFS_POINTER):
        raise ValueError(
            f"{str(path)!r} is a Git LFS pointer, not the file itself; `git lfs pull` fetches it"
        )


def refuse_lfs_pointer(path: Path) -> None:
    with path.open("rb") as file:
        _refuse_pointer(path, file.read(len(_LFS_POINTER)))


def read_text(path: Path) -> str:
    """Reads it only once, so that it may be a pipe."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(
            f"{str(path)!r} is not UTF-8 text, at byte {error.start}; if it is in another "
            "encoding, or compressed, or Parquet, save it as UTF-8 text or JSONL"
        ) from None
    if "\0" in text:
        raise ValueError(f"{str(path)!r} is not UTF-8 text: it has NUL bytes, as UTF-16 does")
    _refuse_pointer(path, text[: len(_LFS_POINTER)].encode())
    return text


def read_json_object(path: Path) -> dict[str, Any]:
    try:
        value = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise ValueError(f"{str(path)!r} is not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise ValueError(f"{str(path)!r} is not a JSON object")
    return value
