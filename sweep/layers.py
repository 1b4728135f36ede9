"""Finds where transformers' layers are not what their names in a checkpoint suggest."""

import re
from collections import Counter, defaultdict
from typing import Any

import torch
from safetensors import safe_open
from transformers import core_model_loading as loading
from transformers.conversion_mapping import get_model_conversion_mapping

from sweep.models import Tiny
from sweep.program import Program, RefusedError

_EXPERT = re.compile(r"\.experts\.\d+\.")
_WRAPPERS = ("model", "language_model")  # Loaders add and drop these, and our targets allow it.
# In a tiny model, only a layer with a row for each head or expert has fewer.
_FEWEST_ROWS = 32
_UNUSUAL_NAME = "unusual-name"  # A cause for skipping a layer, which a fact here can overrule.


def _parts(name: str, model: Any) -> list[str]:
    parts = name.split(".")
    while len(parts) > 1 and parts[0] in (*_WRAPPERS, model.base_model_prefix):
        del parts[0]
    return parts


def _template(parts: list[str], stars: int | None = None) -> str:
    """With a star for each number, or for the first so many."""
    places = [i for i, part in enumerate(parts) if part.isdigit()][:stars]
    return ".".join("*" if i in places else part for i, part in enumerate(parts))


def _rename(stored: list[str], loaded: list[str]) -> tuple[str, str] | None:
    """None if the layer's number changes, since no template can say how."""
    before, after = ([part for part in parts if part.isdigit()] for parts in (stored, loaded))
    if before[:1] != after[:1]:
        return None
    shared = next((i for i, (a, b) in enumerate(zip(before, after, strict=False)) if a != b), None)
    stars = min(len(before), len(after)) if shared is None else shared
    return _template(stored, stars), _template(loaded, stars)


def _initializes_without_weights(model: Any, modules: list[Any]) -> bool:
    """It changes no weight, since each is marked as loaded."""
    weights = [module._parameters.pop("weight") for module in set(modules)]
    for module in model.modules():
        module._is_hf_initialized = False
    try:
        model.initialize_weights()
    except AttributeError:
        return False
    finally:
        for module, weight in zip(set(modules), weights, strict=True):
            module._parameters["weight"] = weight
    return True


def _skipped(program: Program, tiny: Tiny) -> dict[str, str]:
    """Why the command would skip each layer, if it knew nothing of the architecture."""
    try:
        plan = program.trusting(tiny.folder, {}).run(
            "quantize", tiny.folder, "--scheme=fp8-channel", "--dry-run"
        )
    except RefusedError:  # It knows none of the layers.
        return defaultdict(lambda: _UNUSUAL_NAME)
    return defaultdict(str, {each["name"]: each["cause"] for each in plan["skipped"]})


def describe_layers(program: Program, tiny: Tiny) -> dict[str, Any]:
    """The members of the architecture's row, as SweptArchitecture has them in sweep_table.h."""
    model = tiny.kind.from_pretrained(tiny.folder)
    state, modules = model.state_dict(), dict(model.named_modules(remove_duplicate=False))
    uses = Counter(id(weight) for _, weight in model.named_parameters(remove_duplicate=False))
    mapping = get_model_conversion_mapping(model)
    renamings = [each for each in mapping if isinstance(each, loading.WeightRenaming)]
    converters = [each for each in mapping if isinstance(each, loading.WeightConverter)]
    with safe_open(tiny.folder / "model.safetensors", "pt") as file:
        shapes = {key: file.get_slice(key).get_shape() for key in file.keys()}  # noqa: SIM118
    skipped = _skipped(program, tiny)

    lists: dict[str, set[str]] = defaultdict(set)
    renamed: dict[str, str] = {}
    linear: dict[str, list[Any]] = defaultdict(list)
    converts = False
    for key, shape in shapes.items():
        loaded, converter = loading.rename_source_key(
            key, renamings, converters, model.base_model_prefix, state
        )
        if loaded not in state and key in state:
            loaded, converter = key, None
        converts |= converter is not None and key.endswith(".weight")
        name = key.removesuffix(".weight")
        if len(shape) != 2 or name == key or skipped[name] == "norm-or-embedding":
            continue
        stored, now = _parts(name, model), _parts(loaded.removesuffix(".weight"), model)
        if converter is not None and _EXPERT.search(name):
            # Targets find experts under any parent, but must know how their names start.
            start, end = _template(stored).split(".*.", 1)
            if (new_start := _template(now).split(".*.")[0]) != start:
                renamed[f"{start}.*.{end}"] = f"{new_start}.*.{end}"
            continue
        template, rename = _template(stored), _rename(stored, now)
        module = modules.get(loaded.removesuffix(".weight"))
        if converter is not None or rename is None:
            lists["converted"].add(template)
        elif (
            not isinstance(module, torch.nn.Linear)
            or uses[id(module.weight)] > 1
            or module.weight.dtype != model.dtype
        ):
            lists["not_linear"].add(template)
        else:
            if [p for p in stored if p not in _WRAPPERS] != [p for p in now if p not in _WRAPPERS]:
                renamed[rename[0]] = rename[1]
            narrow = shape[0] < _FEWEST_ROWS
            if narrow and not skipped[name]:
                lists["narrow"].add(template)
            elif not narrow and skipped[name] in ("", _UNUSUAL_NAME) and "*" in template:
                linear[template].append(module)
                if skipped[name]:
                    lists["linear"].add(template)
    if not _initializes_without_weights(model, [m for each in linear.values() for m in each]):
        lists["unpackable"] = {
            template
            for template, each in linear.items()
            if not _initializes_without_weights(model, each)
        }
    facts = {name: sorted(templates) for name, templates in lists.items()}
    row = facts | {"renamed": dict(sorted(renamed.items())), "converts": converts}
    row["text_type"] = getattr(getattr(model.config, "text_config", None), "model_type", "")
    return {name: value for name, value in sorted(row.items()) if value}
