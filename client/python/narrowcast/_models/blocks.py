"""Runs a model one block at a time, so that memory never holds more of its blocks than that.

The model's own forward pass runs, whatever it does between its blocks. Each batch has a pass of its
own, which pauses when it comes to a block. So all batches can go through one block before the next
is read from disk.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from accelerate.hooks import remove_hook_from_module
from greenlet import getcurrent, greenlet

from narrowcast._models.loading import ModelFolder

Module = torch.nn.Module


@dataclass(frozen=True)
class Call:
    """What a model passes to one of its blocks."""

    name: str
    """The block's, in the model."""
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]

    @property
    def size(self) -> int:
        """In bytes, which are mostly those of the hidden states."""
        given = *self.arguments, *self.keywords.values()
        return sum(each.nbytes for each in given if isinstance(each, torch.Tensor))

    def run(self, block: Module) -> Any:
        """With the block or a copy of it. A block may write to its inputs, so it gets copies."""

        def copied(value: Any) -> Any:
            return value.clone() if isinstance(value, torch.Tensor) else value

        keywords = {name: copied(value) for name, value in self.keywords.items()}
        return type(block).forward(block, *map(copied, self.arguments), **keywords)


def _pause(name: str, /, *arguments: Any, **keywords: Any) -> Any:
    return getcurrent().parent.switch(Call(name, arguments, keywords))


class Pass:
    """One batch on its way through a model. It goes on only when it is asked where it is."""

    def __init__(self, forward: Callable[[], Any]) -> None:
        self._greenlet = greenlet(lambda _: forward())
        self._state: Any = None  # A Call, a block's output, or at last the model's.
        self._may_go_on = True

    def advance(self) -> Any:
        """To the next block, if it is through the last. That frees the last one's input."""
        if self._may_go_on:
            self._state, self._may_go_on = self._greenlet.switch(self._state), False
        return self._state

    @property
    def has_ended(self) -> bool:
        return not isinstance(self.advance(), Call)

    @property
    def call(self) -> Call:
        state = self.advance()
        assert isinstance(state, Call)
        return state

    def run_block(self, block: Module) -> Any:
        """Returns its output."""
        output = self.call.run(block)
        self.skip_block(output)
        return output

    def skip_block(self, output: Any) -> None:
        """Goes on as if the block that it waits for had given that."""
        self.advance()
        self._state, self._may_go_on = output, True

    def take_output(self) -> Any:
        output, self._state = self.advance(), None
        return output


def _block_names(model: Any) -> list[str]:
    """The members of the outermost lists of modules that hold matrices."""
    lists: list[str] = []
    for name, module in model.named_modules():
        inner = any(name.startswith(f"{outer}.") for outer in lists)
        if isinstance(module, torch.nn.ModuleList) and not inner:
            lists.append(name)
    return [
        f"{name}.{number}"
        for name in lists
        for number, member in model.get_submodule(name).named_children()
        if any(member.children()) and any(weight.ndim > 1 for weight in member.parameters())
    ]


def _places(module: Module, prefix: str, blocks: list[str], device: str) -> dict[str, str]:
    """A device_map. None of its entries may lie inside another."""
    own = [*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)]
    places = {prefix + name: device for name, _ in own}
    for name, child in module.named_children():
        path = prefix + name
        if any(block.startswith(f"{path}.") for block in blocks):
            places |= _places(child, f"{path}.", blocks, device)
        else:
            places[path] = "disk" if path in blocks else device
    return places


class BlockModel:
    """A model whose blocks lie on disk, and which can be run only by a Pass."""

    def __init__(self, folder: ModelFolder, device: str, widened: bool, scratch: Path) -> None:
        """It runs in float32 if `widened`. transformers copies to `scratch` any weights that it has
        to rearrange."""
        skeleton = folder.skeleton()
        self.device = device
        self.block_names = _block_names(skeleton)
        if not self.block_names:
            raise ValueError("the model has no list of blocks to run one at a time")
        self.model = folder.load_placed(
            "auto" if widened else folder.narrow_dtype,
            device_map=_places(skeleton, "", self.block_names, device),
            offload_folder=scratch,
        )
        self._on_disk = {
            module: module._hf_hook.weights_map
            for module in self.model.modules()
            if getattr(getattr(module, "_hf_hook", None), "offload", False)
        }
        remove_hook_from_module(self.model, recurse=True)
        for module in self.model.modules():
            # accelerate leaves each module's own method as an attribute. That is a cycle, which
            # would keep the weights of the model, and of every copy of a block, until Python
            # happens to collect them.
            if getattr(vars(module).get("forward"), "__func__", None) is type(module).forward:
                del module.forward
            for name, buffer in module.named_buffers(recurse=False):
                setattr(module, name, buffer.to(device))
        for name in self.block_names:
            self.model.get_submodule(name).forward = partial(_pause, name)
        if widened:
            self.model.float()

    def run_experts_one_by_one(self) -> None:
        """So that each is a product of its own, whose input can be quantized."""
        self.model.set_experts_implementation("eager")

    def start(self, ids: torch.Tensor, with_head: bool) -> Pass:
        model = self.model if with_head else self.model.base_model
        return Pass(partial(model, input_ids=ids.to(self.device), use_cache=False))

    def blocks_beside(self, name: str) -> int:
        """How many blocks its list has."""
        parent = name.rpartition(".")[0]
        return sum(other.rpartition(".")[0] == parent for other in self.block_names)

    @contextmanager
    def resident(self, name: str) -> Iterator[Module]:
        """The block, with its weights in memory. Changes to them last only as long."""
        block = self.model.get_submodule(name)
        absent = [
            (module, part, weight)
            for module in block.modules()
            for part, weight in module.named_parameters(recurse=False)
            if weight.is_meta
        ]
        for module, part, weight in absent:
            # In one step, torch would widen it on the host, and then have more to move.
            loaded = self._on_disk[module][part].to(self.device, copy=True).to(weight.dtype)
            setattr(module, part, torch.nn.Parameter(loaded, requires_grad=False))
        try:
            yield block
        finally:
            for module, part, weight in absent:
                setattr(module, part, weight)


def next_block(passes: list[Pass]) -> str | None:
    """The block that they all wait for. If there is none, only the first has been taken to its end,
    since the outputs of all might not fit in memory."""
    if passes[0].has_ended:
        return None
    name = passes[0].call.name
    if any(each.has_ended or each.call.name != name for each in passes):
        raise ValueError("the model takes different samples through different blocks")
    return name
