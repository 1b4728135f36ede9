"""What can be done with a Quantized."""

import copy
import io
import pickle

import numpy as np
import pytest
import torch
from safetensors.torch import load, save

import narrowcast
from tests.python.samples import DEVICES, X, bits, parts

SCHEMES = ["nvfp4", "int4-group32-asym", "fp8-channel"]


def assert_same(q, wanted):
    assert (parts(q), q.block_shape) == (parts(wanted), wanted.block_shape)
    assert bits(narrowcast.dequantize(q)) == bits(narrowcast.dequantize(wanted))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("x", [X, torch.from_numpy(X).bfloat16()], ids=["numpy", "torch"])
def test_it_moves_and_is_stored_whole(x, scheme, device):
    wanted = narrowcast.quantize(x, scheme)
    q = wanted.to(device)
    assert (q.scale.device.type, q.counts) == (device, wanted.counts)
    module = torch.nn.Module()
    for name, tensor in q.state_dict("w_").items():
        module.register_buffer(name, tensor)
    torch.save(q, file := io.BytesIO())
    for twin in (
        q.to("cpu"),
        narrowcast.Quantized.from_state_dict(load(save(module.state_dict())), "w_"),
        narrowcast.Quantized.from_state_dict(wanted.state_dict()),
        pickle.loads(pickle.dumps(q)),
        copy.deepcopy(q),
        torch.load(io.BytesIO(file.getvalue())),
    ):
        assert_same(twin, wanted)


def test_a_state_keeps_its_form_and_a_damaged_one_is_refused():
    state = narrowcast.quantize(torch.ones(2, 32), "mxfp4").state_dict()
    assert state["form"].tolist() == [1, 2, 2, 1, 32, 0, 12, 2, 2, 32]
    for form in ([2, 2, 0], [1, 99, 0], [1, 2, 3, 1]):
        with pytest.raises(narrowcast.InvalidArgumentError, match="form is damaged"):
            narrowcast.Quantized.from_state_dict(state | {"form": torch.tensor(form)})
    with pytest.raises(narrowcast.InvalidArgumentError, match=r"has no 'w\.form'"):
        narrowcast.Quantized.from_state_dict(state, "w.")


def test_a_stored_result_does_not_hold_its_input():
    x = torch.randn(64, 256, requires_grad=True)
    assert len(pickle.dumps(narrowcast.quantize(x, "nvfp4"))) < x.nbytes / 4


def test_pythons_own_numbers_count_as_32_bits():
    assert narrowcast.Quantized(np.zeros(6, np.int8), 0.5, zero_point=1).nbytes == 6 + 4 + 4


@pytest.mark.parametrize("device", [None, *DEVICES])
@pytest.mark.parametrize("scheme", SCHEMES)
def test_out_is_overwritten_where_it_lies(scheme, device):
    x = torch.from_numpy(X).to(device) if device else X
    out = narrowcast.quantize(x * 0, scheme)
    before = vars(out).copy()
    assert narrowcast.quantize(x, scheme, out=out) is out
    assert all(vars(out)[name] is before[name] for name in ("values", "scale", "zero_point"))
    wanted = narrowcast.quantize(X, scheme)
    assert_same(out, wanted)
    assert out.counts == wanted.counts


def test_an_out_of_another_form_is_refused():
    x = torch.randn(4, 64)
    for out, cause in (
        (x, "must be a Quantized"),
        (narrowcast.quantize(x, "nvfp4"), r"out.scale must be a tensor of shape \[4, 2\]"),
        (narrowcast.quantize(x, "mxfp8"), "out must be float4_e2m1fn"),
        (narrowcast.quantize(x, "mxfp4", rule="absmax"), "out.scale must be float8_e8m0fnu"),
    ):
        with pytest.raises(narrowcast.InvalidArgumentError, match=cause):
            narrowcast.quantize(x, "mxfp4", out=out)
