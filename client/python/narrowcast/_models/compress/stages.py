"""Finds, by watching a block run, in which order its layers are to be rounded."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from narrowcast._models.blocks import Call, Module
from narrowcast._models.experts import has_stacked_experts

Arguments = tuple[Any, ...]


@dataclass
class Stage:
    """Linear layers that are given the very same tensor, or one stack of experts."""

    names: list[str]
    stream: str | None = None
    """If the one layer's output is added to the residual stream, a module whose input that is."""
    factor: float = 1.0
    """What the output is multiplied by before it is added."""


class _Additions(TorchFunctionMode):
    """Follows layers' outputs until they are added to something, or changed beyond a factor."""

    def __init__(self) -> None:
        super().__init__()
        self.addends: dict[str, tuple[torch.Tensor, float]] = {}
        # Each entry keeps its tensor alive, so that no other takes its id.
        self._followed: dict[int, tuple[torch.Tensor, str, float]] = {}

    def follow(self, output: torch.Tensor, layer: str, factor: float = 1.0) -> None:
        self._followed[id(output)] = output, layer, factor

    def __torch_function__(
        self, func: Any, types: Any, args: Arguments = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        followed = [self._followed[id(each)] for each in args if id(each) in self._followed]
        if len(followed) != 1 or not isinstance(result, torch.Tensor):
            return result
        output, layer, factor = followed[0]
        other = next((each for each in args if each is not output), None)
        name = getattr(func, "__name__", "").strip("_")
        if name in ("view", "reshape", "contiguous", "to"):
            self.follow(result, layer, factor)
        elif name in ("mul", "rmul") and isinstance(other, int | float) and other != 0:
            self.follow(result, layer, factor * other)
        elif name in ("add", "radd", "iadd") and isinstance(other, torch.Tensor) and not kwargs:
            if other.shape == output.shape:
                self.addends.setdefault(layer, (other, factor))
        elif result is output and "dropout" not in name:  # It was changed in place.
            del self._followed[id(output)]
        return result


@contextmanager
def watching(
    modules: Iterable[tuple[str, Module]], on_call: Callable[[str, Arguments], None]
) -> Iterator[None]:
    def hook(name: str, _: Module, arguments: Arguments, keywords: dict[str, Any]) -> None:
        on_call(name, (*arguments, *keywords.values()))

    with ExitStack() as hooks:
        for name, module in modules:
            hooks.enter_context(
                module.register_forward_pre_hook(partial(hook, name), with_kwargs=True)
            )
        yield


def token_count(x: torch.Tensor) -> int:
    return x.shape[:-1].numel()


def find_stages(block: Module, call: Call, tokens: int) -> list[Stage]:
    """In the order in which they run. A Linear layer is left out unless it runs once, on all the
    call's `tokens`: only then can its inputs in the two models be paired."""
    calls: list[tuple[str, Any]] = []
    additions, modules = _Additions(), dict(block.named_modules())
    with ExitStack() as watchers:
        for name, module in modules.items():
            if isinstance(module, torch.nn.Linear):
                follow = partial(lambda name, _, __, output: additions.follow(output, name), name)
                watchers.enter_context(module.register_forward_hook(follow))
        watchers.enter_context(
            watching(
                modules.items(), lambda name, given: calls.append((name, next(iter(given), None)))
            )
        )
        with additions:
            call.run(block)

    names = [name for name, _ in calls]
    stages: dict[object, Stage] = {}
    for index, (name, x) in enumerate(calls):
        if names.count(name) > 1:
            continue
        if has_stacked_experts(modules[name]):
            stages[name] = Stage([name])
        elif isinstance(modules[name], torch.nn.Linear) and token_count(x) == tokens:
            stage = stages.setdefault(id(x), Stage([]))
            stage.names.append(name)
            addend, stage.factor = additions.addends.get(name, (None, 1.0))
            streams = [n for n, y in calls[:index] if y is addend and names.count(n) == 1]
            has_stream = addend is not None and streams and len(stage.names) == 1
            stage.stream = streams[0] if has_stream else None
    return list(stages.values())
