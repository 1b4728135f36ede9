import gc

import numpy as np
import pytest
import torch
import transformers

import narrowcast
from narrowcast._models.blocks import BlockModel
from narrowcast._models.compress import sensitivity
from tests.python.models.support import SMALL_RUN, save_with_tokenizer

BLOCKS = 4


def bytes_of_tensors():
    tensors = (each for each in gc.get_objects() if issubclass(type(each), torch.Tensor))
    storages = [each.untyped_storage() for each in tensors if not each.is_meta]
    return sum({each.data_ptr(): each.nbytes() for each in storages}.values())


@pytest.fixture
def no_collector():
    """It runs by the count of objects, and knows nothing of a GPU that is filling up."""
    gc.collect()
    gc.freeze()  # Hides other tests' tensors.
    gc.disable()
    yield
    gc.enable()
    gc.unfreeze()


@pytest.mark.parametrize("name", ["llama", "mixtral"])
@pytest.mark.parametrize("goals", [{}, {"activations": "nvfp4", "kv_cache": "fp8"}])
@pytest.mark.usefixtures("text", "quick_samples", "no_collector")
def test_no_block_or_model_stays_in_memory_once_it_is_done(tmp_path, monkeypatch, name, goals):
    save_with_tokenizer(name, tmp_path / "m", num_hidden_layers=BLOCKS)
    held, usual = [], BlockModel.resident
    monkeypatch.setattr(
        BlockModel, "resident", lambda *given: held.append(bytes_of_tensors()) or usual(*given)
    )
    per_channel, start = [], sensitivity._start_gradients
    monkeypatch.setattr(
        sensitivity,
        "_start_gradients",
        lambda logits, *rest: per_channel.append(logits[..., 0].nbytes) or start(logits, *rest),
    )
    before = bytes_of_tensors()
    narrowcast.compress("m", "q", "nvfp4", loaders="vllm", **SMALL_RUN | goals)
    assert bytes_of_tensors() == before
    # From the second block on, the embeddings are kept too.
    growth = [set(np.diff(held[at + 1 : at + BLOCKS])) for at in range(0, len(held), BLOCKS)]
    if goals:
        # To weigh the channels, it keeps each block's input on the way there, but not the way back.
        there, back, *growth = growth
        width = transformers.AutoConfig.from_pretrained("m").hidden_size
        assert there == {sum(per_channel) * width}
        assert max(back) < 0
    assert growth == [{0}] * 3  # To round, and to evaluate both models.
