"""Finds a checkpoint's files of weights, and checks that they are whole."""

from pathlib import Path

from safetensors import SafetensorError, safe_open

from narrowcast._models.text.text_files import read_json_object, refuse_lfs_pointer


def _listed(folder: Path) -> list[Path]:
    single, index = folder / "model.safetensors", folder / "model.safetensors.index.json"
    if single.exists():
        return [single]
    if not index.exists():
        raise ValueError(f"{str(folder)!r} has neither {single.name} nor {index.name}")
    files = read_json_object(index).get("weight_map")
    if not files or not isinstance(files, dict):
        raise ValueError(f"{str(index)!r} has no weight_map")
    return sorted({folder / str(name) for name in files.values()})


def checked_shards(folder: Path) -> list[Path]:
    shards = _listed(folder)
    for shard in shards:
        if not shard.is_file():
            raise ValueError(f"the weights file {str(shard)!r} is missing; download it again")
        refuse_lfs_pointer(shard)
        try:
            with safe_open(shard, "pt"):
                pass
        except SafetensorError as error:
            raise ValueError(
                f"{str(shard)!r} is cut off or damaged ({str(error)!r}); download it again"
            ) from None
    return shards
