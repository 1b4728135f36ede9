"""Takes a batch through a block a stage at a time. Each stage is rounded while the batch waits."""

from typing import Any

import torch
from greenlet import getcurrent, greenlet

from narrowcast._models.blocks import Call, Module
from narrowcast._models.compress.stages import Arguments, Stage, watching


class Walk:
    """Stages must be asked for in their order. Whether it waits between them or is sent back to
    the start changes only the time and the memory, never a bit of what it gives."""

    def __init__(self, block: Module, call: Call, stages: list[Stage]) -> None:
        self._block, self._call = block, call
        self._stream_names = {stage.stream for stage in stages if stage.stream is not None}
        self.go_back()

    def go_back(self) -> None:
        """Frees what it holds. That ends the greenlet, so its frames must not refer to the Walk."""
        call, block = self._call, self._block
        self._greenlet = greenlet(lambda: call.run(block))
        self._streams: dict[str | None, torch.Tensor] = {}

    def inputs_of(self, stage: Stage) -> tuple[Arguments, Any]:
        """The arguments of its first module, which are empty if that does not run, and the residual
        stream if it adds to that."""
        stop, streams, stream_names = stage.names[0], self._streams, self._stream_names

        def on_call(name: str, given: Arguments) -> None:
            if name in stream_names:
                streams[name] = given[0]
            if name == stop:
                getcurrent().parent.switch(given)

        watched = ((name, self._block.get_submodule(name)) for name in {stop, *stream_names})
        with watching(watched, on_call):
            given = self._greenlet.switch()
        if self._greenlet.dead:  # It has passed stages that are still to be rounded.
            self.go_back()
            return (), None
        return given, streams.get(stage.stream)

    def output(self) -> Any:
        return self._greenlet.switch()
