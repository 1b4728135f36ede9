"""What convert, quantize and dequantize do, in this process and by a server alike."""

import json

import ml_dtypes
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import narrowcast
from narrowcast import SCHEMES, Counts, Packed, pack
from narrowcast._engine import engine
from narrowcast._wire import TABLES
from tests.python.samples import X, parts, quantize_cases, reference, strided


@pytest.mark.parametrize(
    "x",
    [
        X,
        np.asfortranarray(X),
        X.astype(">f4"),
        X.T[::2, ::-1],
        np.broadcast_to(X[0], X.shape),
        X[1, 2, 3],
        np.array(2.5),
        X[:, :0],
        X.tolist(),
        -7.5,
    ],
    ids=[
        "plain",
        "fortran",
        "big-endian",
        "strided",
        "broadcast",
        "scalar",
        "0-d",
        "empty",
        "list",
        "number",
    ],
)
def test_any_array_gives_the_values_of_its_plain_twin(any_way, x):
    result = any_way.convert(x, "int8", rounding="half-up")
    assert isinstance(result, np.ndarray)
    np.testing.assert_array_equal(result, reference(x), strict=True)


@pytest.mark.parametrize("source", [torch.float32, torch.bfloat16, torch.float8_e5m2], ids=str)
def test_any_torch_tensor_gives_a_torch_tensor(any_way, source):
    x = torch.from_numpy(X).to(source)
    for view in (
        x,
        x.permute(2, 0, 1)[::2],
        x[1, 2, 3],
        x[:0],
        x[0].expand(3, 10, 15),
        x.clone().requires_grad_(),
    ):
        result = any_way.convert(view, torch.int8, rounding="HALF_UP")
        assert torch.equal(
            result, torch.from_numpy(np.asarray(reference(view.detach().double().numpy())))
        )
    assert torch.equal(any_way.convert(x, "bfloat16"), x.to(torch.bfloat16))


@pytest.mark.parametrize("name", ["int2", "uint4", "float4_e2m1fn", "float6_e3m2fn"])
def test_types_under_8_bits_are_unpacked_for_numpy_and_packed_for_torch(any_way, name):
    x = np.arange(1001, dtype=np.float32).reshape(7, 143) % 2
    unpacked = any_way.convert(x, name)
    np.testing.assert_array_equal(unpacked, x.astype(getattr(ml_dtypes, name)), strict=True)
    packed = any_way.convert(torch.from_numpy(x), name)
    assert isinstance(packed, Packed)
    assert packed.data.numpy().tobytes() == pack(unpacked).data.tobytes()
    assert torch.equal(any_way.convert(packed, "float32"), torch.from_numpy(x))


def test_packing_puts_the_first_element_in_the_lowest_bits():
    assert pack(np.array([1, -2, 3], ml_dtypes.int4)).data.tobytes() == b"\xe1\x03"
    codes = np.uint8([1, 2, 3, 63, 5]).view(ml_dtypes.float6_e2m3fn)
    assert (
        int.from_bytes(pack(codes).data.tobytes(), "little")
        == 1 | 2 << 6 | 3 << 12 | 63 << 18 | 5 << 24
    )


def test_counts_and_the_first_bad_index_are_those_of_the_whole(any_way):
    x = np.zeros((40, 100), np.float32)
    x[[11, 25, 39], 7] = 500, np.nan, -500
    assert any_way.convert(x, "int8", return_counts=True)[1] == Counts(overflow=2, nan=1)
    with pytest.raises(narrowcast.OutOfRangeError, match="input element 1107 is 500"):
        any_way.convert(x, "int8", overflow="error")


@settings(max_examples=60)
@given(quantize_cases(), st.data())
def test_no_way_in_and_no_stride_changes_a_result(client, any_way, case, data):
    x, options = case
    whole = client.quantize(x, report_error=True, **options)
    cut = any_way.quantize(data.draw(strided(x)), report_error=True, **options)
    assert parts(cut) == parts(whole)
    assert (cut.counts, cut.error.max_abs_error) == (whole.counts, whole.error.max_abs_error)
    assert cut.error.snr_db == pytest.approx(whole.error.snr_db)
    assert any_way.dequantize(cut).tobytes() == client.dequantize(whole).tobytes()


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("shape", [(300,), (130, 140), (3, 2, 150)], ids=str)
def test_a_scheme_means_the_same_in_both_clients(client, cli, tmp_path, scheme, shape):
    x = np.random.default_rng(1).standard_normal(shape, np.float32)
    np.save(tmp_path / "x.npy", x)
    cli("quantize", "x.npy", "-o", "q.safetensors", "--scheme", scheme, "--device=cpu")
    cli("dequantize", "q.safetensors", "-o", "back.npy", "--device=cpu")
    back = client.dequantize(client.quantize(torch.from_numpy(x), scheme))
    np.testing.assert_array_equal(back.numpy(), np.load(tmp_path / "back.npy"), strict=True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda c: c.convert(X, "int7"), "dtype 'int7' is unknown; use one of float64"),
        (lambda c: c.convert(X, None), "is not a data type"),
        (lambda c: c.convert(X, "int8", rounding="up"), "rounding 'up' is unknown"),
        (lambda c: c.convert(X.astype(complex), "int8"), "'complex128' is unknown"),
        (lambda c: c.convert(np.ma.masked_less(X, 0), "int8"), "would lose its mask"),
        (lambda c: c.convert(X, "float16", overflow="wrap"), "the output is float16"),
        (lambda c: c.convert(X, "int8", out=np.empty(3, np.int8)), r"int8 of shape \[4, 10, 15\]"),
        (lambda c: c.convert(X, "float32", out=X), "overlaps"),
        (lambda c: c.quantize(X), "give a scheme"),
        (lambda c: c.quantize(X, "int3"), "scheme 'int3' is unknown"),
        (lambda c: c.quantize(X.astype(int), "int8"), "needs float32, bfloat16 or float16"),
        (lambda c: c.convert([[1], [2, 3]], "int8"), "this list is no array"),
        (lambda c: c.convert(X.view("V4"), "int8"), "opaque bytes"),
        (lambda c: c.convert(torch.eye(3).to_sparse(), "int8"), "a sparse or nested tensor"),
        (lambda c: c.convert(torch.ones(3, device="meta"), "int8"), "has no data"),
        (lambda c: c.convert(X, "int8", out=[0]), "out must be int8"),
        (lambda c: c.convert(X, "int8", out=np.broadcast_to(np.int8(0), X.shape)), "read-only"),
        (lambda c: c.convert(X[0, 0], "f32", out=torch.ones(1).expand(15)), "share memory"),
        (lambda c: c.convert(torch.ones(3), "float8_e3m4"), "torch has no float8_e3m4"),
        (lambda c: c.dequantize(X), "takes a Quantized, not a ndarray"),
        (lambda c: c.quantize(c.quantize(X, "int8"), "int8"), "this Quantized is no array"),
        (lambda c: c.quantize(X, "int8", block_shape=4), "no list of integers"),
        (lambda c: c.quantize(X, "int8", value_range=1), "must be a pair"),
        (lambda c: c.quantize(X, "int8", block_shape=[2]), "block_shape"),
        (lambda c: c.quantize(X, "int8-channel", scale=[1, 2]), r"needs \[4, 1, 1\]"),
        (lambda c: c.quantize(X, "int8", scale=0), "must be positive"),
    ],
)
def test_bad_arguments_raise_value_errors_that_say_why(any_way, call, message):
    with pytest.raises(ValueError, match=message) as caught:
        call(any_way)
    assert caught.value.code == "INVALID_ARGUMENT"


@pytest.mark.parametrize("scheme", SCHEMES)
def test_every_scheme_gives_the_servers_bits_at_its_own_blocks(client, any_way, scheme):
    x = np.random.default_rng(2).standard_normal((130, 200), np.float32)
    wanted = client.quantize(x, scheme)
    for twin in (x, np.asfortranarray(x), torch.from_numpy(x.T.copy()).T):
        q = any_way.quantize(twin, scheme)
        assert (parts(q), q.counts) == (parts(wanted), wanted.counts)
        assert np.array_equal(any_way.dequantize(q), client.dequantize(wanted))


@pytest.mark.parametrize(
    "x",
    [
        [0.5, 2.5, 1 + 2**-24],
        np.array([0.5, 2.5, 1 + 2**-24]),
        torch.tensor([0.5, 2.5, 1.0]).double(),
    ],
)
def test_lists_and_float64_are_quantized_as_their_nearest_float32(any_way, x):
    q = any_way.quantize(x, "int8")
    assert parts(q) == parts(any_way.quantize(np.float32([0.5, 2.5, 1]), "int8"))
    assert q.source_dtype == "float32"


def test_whole_numbers_in_a_list_are_quantized_and_a_float64_past_float32_overflows(any_way):
    assert any_way.quantize([127, -1], "int8").values.tolist() == [127, -1]
    assert any_way.quantize([1e300, 1.0], "int8").counts == Counts(overflow=1)


@pytest.mark.parametrize(
    "make_out",
    [
        lambda: np.zeros(X.shape, np.float16),
        lambda: np.zeros(X.shape[::-1], ">f2").T,
        lambda: torch.zeros(X.shape, dtype=torch.float16),
        lambda: torch.zeros(*X.shape, 2, dtype=torch.float16)[..., 1],
        lambda: torch.zeros(X.shape, dtype=torch.float16)._neg_view(),
    ],
    ids=["numpy", "strided numpy", "torch", "strided torch", "negative view"],
)
@pytest.mark.parametrize("x", [X, torch.from_numpy(X)], ids=["from numpy", "from torch"])
def test_out_is_written_whatever_its_layout(any_way, x, make_out):
    out = make_out()
    assert any_way.convert(x, "float16", out=out) is out
    assert out.tolist() == X.tolist()


@pytest.mark.skipif(not hasattr(torch, "float4_e2m1fn_x2"), reason="needs torch 2.8")
def test_torchs_pairs_of_4_bit_floats_go_in_and_out(any_way):
    with pytest.raises(narrowcast.InvalidArgumentError, match="last dimension is even"):
        any_way.convert(torch.ones(3), torch.float4_e2m1fn_x2)
    x = torch.tensor([[0.5, 6, -1, 3], [0, 1.5, 2, -4]])
    pairs = any_way.convert(x, torch.float4_e2m1fn_x2)
    assert pairs.dtype == torch.float4_e2m1fn_x2
    assert pairs.view(torch.uint8).tolist() == [[0x71, 0x5A], [0x30, 0xE4]]
    assert torch.equal(any_way.convert(pairs, "float32"), x)
    out = torch.empty(2, 2, dtype=torch.float4_e2m1fn_x2)
    assert torch.equal(
        any_way.convert(x, "e2m1", out=out).view(torch.uint8), pairs.view(torch.uint8)
    )
    q = any_way.quantize(x, "mxfp4", dtype=torch.float4_e2m1fn_x2)
    assert (q.values.shape, q.nbytes) == ((2, 2), 6)
    assert torch.equal(any_way.dequantize(q), x)


def test_pack_takes_a_torch_tensor():
    packed = pack(torch.tensor([[1, -2]], dtype=torch.int16))
    assert (packed.dtype, packed.shape, packed.data.tolist()) == ("int16", (1, 2), [1, 0, 254, 255])


def test_the_packages_tables_are_the_engines():
    assert json.loads(engine.dump_tables()) == TABLES, "run ./dev generate"


@pytest.mark.parametrize(
    ("to", "rounding", "meant"),
    [
        ("BF16", "rtz", ("bfloat16", "toward-zero")),
        ("fp8_e4m3", "Nearest_Even", ("float8_e4m3fn", "half-even")),
        ("half", "odd", ("float16", "to-odd")),
    ],
)
def test_a_familiar_name_means_the_same_in_python_and_the_cli(cli, to, rounding, meant):
    values = [0.1, 2.5, -2.5, 3.5, 1e9]
    ours = narrowcast.convert(values, to, rounding=rounding)
    plain = narrowcast.convert(values, meant[0], rounding=meant[1])
    assert (ours.dtype, ours.tobytes()) == (plain.dtype, plain.tobytes())
    flags = f"--to={to}", f"--rounding={rounding}", "--output-format=raw", "--device=cpu"
    assert cli("convert", *values, *flags).stdout == plain.tobytes()
