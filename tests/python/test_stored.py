"""Results that are stored and read back."""

import dataclasses
import pickle

import ml_dtypes
import numpy as np
import pytest
import safetensors.torch
import torch

import narrowcast
from narrowcast import SCHEMES, Quantized
from tests.python.samples import X, bits, parts

CASES = [{"scheme": scheme} for scheme in SCHEMES] + [{"dtype": "uint4", "rule": "minmax"}]


@pytest.mark.parametrize("options", CASES, ids=str)
@pytest.mark.parametrize("x", [X, torch.from_numpy(X).bfloat16()], ids=["numpy", "torch"])
def test_what_is_saved_comes_back_as_either_kind(tmp_path, x, options):
    q = narrowcast.quantize(x, **options)
    narrowcast.save(tmp_path / "q.safetensors", {"w": q, "plain": x})
    for device, kind in (None, np.ndarray), ("cpu", torch.Tensor):
        loaded = narrowcast.load(tmp_path / "q.safetensors", device=device)
        assert (parts(loaded["w"]), bits(loaded["plain"])) == (parts(q), bits(x))
        back = narrowcast.dequantize(loaded["w"])
        assert isinstance(back, kind)
        assert bits(back) == bits(narrowcast.dequantize(q))
    assert "w.scale" in safetensors.torch.load_file(tmp_path / "q.safetensors")


@pytest.mark.parametrize("scheme", ["int8", "fp8-block", "mxfp6", "nvfp4"])
def test_the_cli_and_python_read_each_others_files(cli, tmp_path, scheme):
    q = narrowcast.quantize(X, scheme)
    narrowcast.save(tmp_path / "ours.safetensors", {"x": q})
    cli("dequantize", "ours.safetensors", "-o", "back.npy", "--device=cpu")
    assert np.array_equal(np.load(tmp_path / "back.npy"), narrowcast.dequantize(q))
    np.save(tmp_path / "x.npy", X)
    cli("quantize", "x.npy", "-o", "theirs.safetensors", "--scheme", scheme, "--device=cpu")
    [theirs] = narrowcast.load(tmp_path / "theirs.safetensors").values()
    assert parts(theirs) == parts(q)


def test_scalars_empty_tensors_and_packed_types_keep_their_shapes(tmp_path):
    plain = {
        "scalar": np.float16(2),
        "empty": X[:, :0],
        "nibbles": np.array([1, -2, 3], ml_dtypes.int4),
    }
    by_hand = Quantized(np.int8([[2, 4]]), 0.5, zero_point=2)
    narrowcast.save(
        tmp_path / "f", {**plain, "q": by_hand, "one": narrowcast.quantize(3.0, "mxfp4")}
    )
    loaded = narrowcast.load(tmp_path / "f")
    assert [bits(loaded[name]) for name in plain] == list(map(bits, plain.values()))
    assert narrowcast.dequantize(loaded["q"]).tolist() == [[0, 1]]
    assert narrowcast.dequantize(loaded["one"]).tolist() == 3


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        (X, "a dict"),
        ({"w": Quantized(np.int8([1, 2]), [1, 2, 3])}, "scale has shape"),
        ({"w": Quantized(X, 1.0)}, "tensor 'w': dequantize needs an integer"),
        ({"w": Quantized(np.int8([1]), 1.0), "w.scale": X}, "w.scale"),
        ({"__metadata__": X}, "__metadata__"),
    ],
)
def test_what_could_not_be_read_back_is_refused_and_the_old_file_stays(tmp_path, tensors, message):
    (tmp_path / "f").write_text("old")
    with pytest.raises(narrowcast.InvalidArgumentError, match=message):
        narrowcast.save(tmp_path / "f", tensors)
    assert (tmp_path / "f").read_text() == "old"


def test_a_missing_or_damaged_file_is_named(tmp_path):
    with pytest.raises(narrowcast.Error, match=r"gone.*No such file"):
        narrowcast.load(tmp_path / "gone")
    (tmp_path / "short").write_bytes(b"\xff" * 20)
    with pytest.raises(narrowcast.InvalidArgumentError, match="short"):
        narrowcast.load(tmp_path / "short")


@pytest.mark.parametrize("scheme", ["fp8-channel", "nvfp4"])
def test_pickle_np_savez_and_torch_save_bring_a_quantized_back(tmp_path, scheme):
    q = narrowcast.quantize(torch.from_numpy(X), scheme, report_error=True)
    torch.save(q, tmp_path / "q.pt")
    twin = narrowcast.quantize(X, scheme, report_error=True)
    np.savez(tmp_path / "q.npz", q=twin)
    for copy in (
        pickle.loads(pickle.dumps(twin)),
        torch.load(tmp_path / "q.pt"),
        np.load(tmp_path / "q.npz", allow_pickle=True)["q"].item(),
    ):
        assert (parts(copy), copy.counts, copy.error) == (parts(q), q.counts, q.error)


def test_a_result_that_the_first_release_saved_with_its_error_still_loads(tmp_path, monkeypatch):
    q = narrowcast.quantize(torch.from_numpy(X), "int8", report_error=True)
    as_released = type("QuantizationError", (), {"__module__": "narrowcast._results"})
    old = dataclasses.replace(q, error=as_released())
    vars(old.error).update(vars(q.error))
    with monkeypatch.context() as patch:
        patch.setattr("narrowcast._results.QuantizationError", as_released)
        torch.save(old, tmp_path / "q.pt")
        pickled = pickle.dumps(old)
    assert b"QuantizationError" in pickled
    for copy in pickle.loads(pickled), torch.load(tmp_path / "q.pt"):
        assert (parts(copy), copy.error) == (parts(q), q.error)
