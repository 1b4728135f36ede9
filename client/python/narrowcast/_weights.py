"""quantize_weights. It imports torch only when it is called."""

import json
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any

from narrowcast._checkpoints import Schemes, Strings, as_keywords, layer_options, log_notes
from narrowcast._dtypes import name_of
from narrowcast._engine import engine
from narrowcast._errors import InvalidArgumentError
from narrowcast._operands import as_numpy, is_torch
from narrowcast._steps import Step, read_steps
from narrowcast._wire import DATA_TYPES


class Weights(Iterator[tuple[str, Any]]):
    """Pairs of a name and a tensor, which are made as they are asked for."""

    def __init__(self, pairs: Iterator[tuple[str, Any]], config: str) -> None:
        self._pairs = pairs
        self.config: dict[str, Any] = json.loads(config)
        """What the checkpoint's config.json would hold."""

    def __next__(self) -> tuple[str, Any]:
        return next(self._pairs)


@lru_cache(maxsize=4)  # A training loop asks for the same one at every step.
def _plan(model: str, options: str) -> tuple[list[Step], str]:
    plan = json.loads(
        engine.plan_weights(model, options, lambda other: as_keywords(json.loads(other)))
    )
    log_notes(plan["notes"])
    return read_steps(plan["steps"]), plan["config"]


def _by_name(named_tensors: Iterable[tuple[str, Any]] | Mapping[str, Any]) -> dict[str, Any]:
    tensors: dict[str, Any] = {}
    for pair in named_tensors.items() if isinstance(named_tensors, Mapping) else named_tensors:
        if not isinstance(pair, tuple | list) or len(pair) != 2 or not isinstance(pair[0], str):
            raise InvalidArgumentError("give pairs of a name and a tensor, or a dict of them")
        name, tensor = pair
        if name in tensors:
            raise InvalidArgumentError(f"two tensors are named {name!r}")
        tensors[name] = tensor if is_torch(tensor) else as_numpy(tensor)
    return tensors


def quantize_weights(
    named_tensors: Iterable[tuple[str, Any]] | Mapping[str, Any],
    config: Mapping[str, Any],
    scheme: Schemes,
    *,
    ignore: Strings = (),
    include: Strings = (),
    weights_only: bool = False,
    search: bool = False,
    rule: str | None = None,
    loaders: Strings | None = None,
    untested: bool = False,
    dtype: Any = None,
) -> Weights:
    """Yields the names and tensors that `quantize_checkpoint` would write, each on the device that
    its weight came from. `config` is the model's config.json.

    It takes all of `named_tensors` at once, since a layer's scheme depends on the others. It reads
    them as it goes, and yields one that stays as it is without a copy.
    """
    if not isinstance(config, Mapping):
        raise InvalidArgumentError("config must be a dict, such as model.config.to_dict() gives")
    tensors = _by_name(named_tensors)
    described = [
        (name, DATA_TYPES.number(name_of(tensor.dtype)), tuple(tensor.shape))
        for name, tensor in tensors.items()
    ]
    options = layer_options(scheme, ignore, include, weights_only, loaders, untested, dtype)
    steps, written = _plan(
        json.dumps({"config": json.dumps(dict(config), default=str), "tensors": described}),
        json.dumps(options | {"search": bool(search), "rule": str(rule or "")}),
    )
    from narrowcast._torch.weights import run_steps

    return Weights(run_steps(steps, tensors), written)
