"""Finds a model that is given as a folder or as a name on the Hugging Face Hub."""

import re
from pathlib import Path

import huggingface_hub

_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
# A repository may hold its weights several times over, in other formats.
_WANTED = [
    "*.json",
    "*.txt",
    "*.md",
    "*.model",
    "*.jinja",
    "model*.safetensors",
    "LICEN*",
    "NOTICE*",
]
_UNWANTED = ["onnx/*", "original/*"]


def hub_name(folder: Path) -> str | None:
    """Of the model that the hub's cache keeps in this folder, if it is such a one."""
    cached = re.fullmatch(r".*/models--(.+?)--(.+)/snapshots/[^/]+", folder.absolute().as_posix())
    name = "/".join(cached.groups()) if cached else ""
    return name if _NAME.fullmatch(name) else None


def local_folder(model: Path) -> Path:
    """A path that exists is never taken for a name."""
    name = model.as_posix()
    if model.exists() or not _NAME.fullmatch(name):
        return model
    try:
        return Path(
            huggingface_hub.snapshot_download(
                name, allow_patterns=_WANTED, ignore_patterns=_UNWANTED
            )
        )
    except Exception as error:  # It passes on those of its HTTP client.
        cause = " ".join(str(error).split())
        raise ValueError(
            f"there is no folder {name!r}, and the Hugging Face Hub gave no such model: {cause!r}"
        ) from None
