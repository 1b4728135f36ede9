import gc

import pytest
import torch

import narrowcast
from narrowcast._models.blocks import BlockModel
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
    before = bytes_of_tensors()
    narrowcast.compress("m", "q", "nvfp4", loaders="vllm", **SMALL_RUN | goals)
    assert bytes_of_tensors() == before
    # To round, and to evaluate both models. From the second block on, the embeddings are kept too.
    assert [len(set(held[at + 1 : at + BLOCKS])) for at in range(0, len(held), BLOCKS)] == [1] * 3
