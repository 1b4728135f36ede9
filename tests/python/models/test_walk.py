import weakref
from collections import Counter

import pytest
import torch

import narrowcast
from narrowcast._models.blocks import Call
from narrowcast._models.compress import block
from narrowcast._models.compress.stages import Stage
from narrowcast._models.compress.walk import Walk
from tests.cli.checkpoints import files_in
from tests.python.models.support import SMALL_RUN, save_with_tokenizer

STAGES = FIRST, UNUSED, SECOND = Stage(["first"]), Stage(["unused"]), Stage(["second"], "first")


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.unused, self.second = (torch.nn.Linear(4, 4) for _ in range(3))
        self.runs = 0

    def forward(self, x):
        self.runs += 1
        return x + self.second(self.first(x))


@pytest.mark.parametrize(("interruption", "runs"), [(None, 1), ("back", 2), ("unused", 2)])
@torch.no_grad()
def test_each_stage_gets_the_output_of_those_that_were_changed_before(interruption, runs):
    model, x = Block(), torch.randn(3, 4)
    walk = Walk(model, Call("block", (x,), {}), list(STAGES))
    assert torch.equal(walk.inputs_of(FIRST)[0][0], x)
    model.first.weight.neg_()
    if interruption == "back":
        walk.go_back()
    if interruption == "unused":
        assert walk.inputs_of(UNUSED) == ((), None)
    (given,), stream = walk.inputs_of(SECOND)
    assert (torch.equal(given, model.first(x)), torch.equal(stream, x)) == (True, True)
    model.second.weight.neg_()
    output = walk.output()
    assert model.runs == runs
    assert torch.equal(output, model(x))


@pytest.mark.parametrize("dropped", [False, True])
@torch.no_grad()
def test_what_it_holds_is_freed_at_once(dropped):
    walk = Walk(Block(), Call("block", (torch.randn(3, 4),), {}), list(STAGES))
    held = weakref.ref(walk.inputs_of(SECOND)[0][0])
    assert held() is not None
    if dropped:
        del walk
    else:
        walk.go_back()
    assert held() is None


@pytest.mark.usefixtures("text", "quick_samples")
@pytest.mark.parametrize("name", ["llama", "mixtral"])
def test_with_no_room_to_wait_it_runs_more_and_writes_the_same_bytes(tmp_path, monkeypatch, name):
    save_with_tokenizer(name, tmp_path / "m")
    options = SMALL_RUN | {"activations": "nvfp4", "kv_cache": "fp8", "loaders": "vllm"}
    runs, usual = Counter(), Call.run
    monkeypatch.setattr(Call, "run", lambda *given: runs.update([output]) or usual(*given))
    for output, free in (("roomy", 1 << 40), ("tight", 0)):
        monkeypatch.setattr(block, "free_memory_on", lambda _, free=free: free)
        narrowcast.compress("m", output, "nvfp4", **options)
    assert files_in(tmp_path / "tight") == files_in(tmp_path / "roomy")
    assert runs["tight"] > runs["roomy"]
