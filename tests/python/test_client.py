import asyncio
import gc
import subprocess
import sys
import tempfile

import ml_dtypes
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import narrowcast
from bench.processes import free_address, wait_until
from narrowcast import SCHEMES, AsyncClient, Client, Counts, Packed, pack
from tests.conftest import running

X = np.arange(-300, 300, dtype=np.float32).reshape(4, 10, 15) * np.float32(0.75)


def reference(x):
    return np.floor(np.asarray(x, np.float64) + 0.5).clip(-128, 127).astype(np.int8)


@pytest.fixture(scope="module")
def region_server(build_dir):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        flags = f"--listen=unix:{folder}/socket", f"--region_dir={folder}"
        with running(build_dir / "bin/narrowcast-server", *flags) as server:
            yield server


@pytest.fixture(scope="module", params=["whole", "in pieces", "shared memory"])
def any_client(request, region_server):
    options = {} if request.param == "whole" else {"piece_bytes": 1024}
    with Client(
        region_server.address, shared_memory=request.param == "shared memory", **options
    ) as client:
        yield client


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
def test_any_array_gives_the_values_of_its_plain_twin(any_client, x):
    result = any_client.convert(x, "int8", rounding="half-up")
    assert isinstance(result, np.ndarray)
    np.testing.assert_array_equal(result, reference(x), strict=True)


@pytest.mark.parametrize("source", [torch.float32, torch.bfloat16, torch.float8_e5m2], ids=str)
def test_any_torch_tensor_gives_a_torch_tensor(any_client, source):
    x = torch.from_numpy(X).to(source)
    for view in (
        x,
        x.permute(2, 0, 1)[::2],
        x[1, 2, 3],
        x[:0],
        x[0].expand(3, 10, 15),
        x.clone().requires_grad_(),
    ):
        result = any_client.convert(view, torch.int8, rounding="HALF_UP")
        assert torch.equal(
            result, torch.from_numpy(np.asarray(reference(view.detach().double().numpy())))
        )
    assert torch.equal(any_client.convert(x, "bfloat16"), x.to(torch.bfloat16))


@pytest.mark.parametrize("name", ["int2", "uint4", "float4_e2m1fn", "float6_e3m2fn"])
def test_types_under_8_bits_are_unpacked_for_numpy_and_packed_for_torch(any_client, name):
    x = np.arange(1001, dtype=np.float32).reshape(7, 143) % 2
    unpacked = any_client.convert(x, name)
    np.testing.assert_array_equal(unpacked, x.astype(getattr(ml_dtypes, name)), strict=True)
    packed = any_client.convert(torch.from_numpy(x), name)
    assert isinstance(packed, Packed)
    assert packed.data.numpy().tobytes() == pack(unpacked).data.tobytes()
    assert torch.equal(any_client.convert(packed, "float32"), torch.from_numpy(x))


def test_packing_puts_the_first_element_in_the_lowest_bits():
    assert pack(np.array([1, -2, 3], ml_dtypes.int4)).data.tobytes() == b"\xe1\x03"
    codes = np.uint8([1, 2, 3, 63, 5]).view(ml_dtypes.float6_e2m3fn)
    assert (
        int.from_bytes(pack(codes).data.tobytes(), "little")
        == 1 | 2 << 6 | 3 << 12 | 63 << 18 | 5 << 24
    )


def test_counts_and_the_first_bad_index_are_those_of_the_whole(any_client):
    x = np.zeros((40, 100), np.float32)
    x[[11, 25, 39], 7] = 500, np.nan, -500
    assert any_client.convert(x, "int8", return_counts=True)[1] == Counts(overflow=2, nan=1)
    with pytest.raises(narrowcast.OutOfRangeError, match="input element 1107 is 500"):
        any_client.convert(x, "int8", overflow="error")


@st.composite
def quantize_cases(draw):
    shape = draw(arrays.array_shapes(min_dims=1, max_dims=3, max_side=40))
    random = np.random.default_rng(draw(st.integers(0, 999)))
    x = (random.standard_normal(shape) * draw(st.sampled_from([0, 1e-40, 1, 1e30]))).astype(
        np.float32
    )
    for special in draw(st.lists(st.sampled_from([np.nan, np.inf, -np.inf, 0]), max_size=2)):
        x.flat[random.integers(x.size)] = special
    options = draw(
        st.sampled_from([{"scheme": s} for s in SCHEMES] + [{"dtype": "uint4", "rule": "minmax"}])
    )
    block = [draw(st.sampled_from([-1, 1, 2, 7, 32])) for _ in shape]
    return x.astype(draw(st.sampled_from([np.float32, ml_dtypes.bfloat16]))), {
        **options,
        "block_shape": block,
    }


def parts(q):
    return [
        None if a is None else (a.shape, a.tobytes())
        for a in (q.values, q.scale, q.zero_point, q.global_scale)
    ]


@settings(max_examples=60)
@given(quantize_cases())
def test_cutting_never_changes_a_result(client, any_client, case):
    x, options = case
    whole, cut = (c.quantize(x, report_error=True, **options) for c in (client, any_client))
    assert parts(cut) == parts(whole)
    assert (cut.counts, cut.error.max_abs_error) == (whole.counts, whole.error.max_abs_error)
    assert cut.error.snr_db == pytest.approx(whole.error.snr_db)
    assert any_client.dequantize(cut).tobytes() == client.dequantize(whole).tobytes()


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("shape", [(300,), (130, 140), (3, 2, 150)], ids=str)
def test_a_scheme_means_the_same_in_both_clients(client, cli, tmp_path, scheme, shape):
    x = np.random.default_rng(1).standard_normal(shape, np.float32)
    np.save(tmp_path / "x.npy", x)
    cli("quantize", "x.npy", "-o", "q.safetensors", "--scheme", scheme, "--device=cpu")
    cli("dequantize", "q.safetensors", "-o", "back.npy", "--device=cpu")
    back = client.dequantize(client.quantize(torch.from_numpy(x), scheme))
    np.testing.assert_array_equal(back.numpy(), np.load(tmp_path / "back.npy"), strict=True)


def test_no_message_limit_shows(start_server):
    x = np.arange(3_000_000, dtype=np.float32)
    for flag in ("--max_message_bytes=100KiB", "--max_message_bytes=64MiB"):
        with Client(start_server(flag).address) as client:
            np.testing.assert_array_equal(client.convert(x, "int64"), x.astype(np.int64))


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
        (lambda c: c.quantize(X.astype(float), "int8"), "needs float32, bfloat16 or float16"),
        (lambda c: c.quantize(X, "int8", block_shape=[2]), "block_shape"),
        (lambda c: c.quantize(X, "int8-channel", scale=[1, 2]), r"needs \[4, 1, 1\]"),
        (lambda c: c.quantize(X, "int8", scale=0), "must be positive"),
    ],
)
def test_bad_arguments_raise_value_errors_that_say_why(any_client, call, message):
    with pytest.raises(ValueError, match=message) as caught:
        call(any_client)
    assert caught.value.code == "INVALID_ARGUMENT"


def test_deadlines_retries_and_a_missing_server(start_server):
    slow = start_server(program="faulty-server")
    with Client(slow.address, timeout=0.05) as client, pytest.raises(TimeoutError):
        client.convert(np.ones(13), "int8")
    with Client(free_address(), max_attempts=2) as client, pytest.raises(ConnectionError):
        client.info()
    with Client([free_address(), slow.address], max_attempts=1) as client:
        assert [client.info()["devices"][0]["name"] for _ in range(4)] == ["cuda:0"] * 4


def test_the_asyncio_twin(server):
    async def run():
        async with AsyncClient(server.address) as client:
            results = await asyncio.gather(
                *(client.convert(X + i, "int8", rounding="half-up") for i in range(20))
            )
            back = await client.dequantize(await client.quantize(np.float32([6, -3]), "mxfp4"))
            with pytest.raises(narrowcast.InvalidArgumentError):
                await client.convert(X, "int7")
        return results, back

    results, back = asyncio.run(run())
    np.testing.assert_array_equal(results, [reference(X + i) for i in range(20)])
    assert back.tolist() == [6, -3]


def test_a_cancelled_async_call_sends_no_more_pieces(start_server):
    server, x = start_server(), np.ones(4_000_000, np.float32)

    async def run():
        async with AsyncClient(server.address, piece_bytes=1024) as client:
            task = asyncio.ensure_future(client.convert(x, "int8"))
            await asyncio.to_thread(wait_until, lambda: server.metric("elements_total"), "it runs")
            task.cancel()
            await asyncio.sleep(0.5)
            sent = server.metric("elements_total")
            await asyncio.sleep(0.2)
            assert sent == server.metric("elements_total") < x.size

    asyncio.run(run())


def test_arrays_in_shared_memory_are_converted_in_one_call_and_released_with_their_last_view(
    region_server,
):
    before = region_server.metric("requests_total"), region_server.metric("region_bytes")
    with Client(region_server.address, piece_bytes=1024) as client:
        x, out = client.zeros(X.shape, "float32"), client.zeros(X.shape, "int8")[1:]
        x[...] = X
        assert client.convert(x[1:], "int8", rounding="half-up", out=out) is out
        np.testing.assert_array_equal(out, reference(X[1:]))
        assert region_server.metric("requests_total") == before[0] + 1
        del x, out
        gc.collect()
        wait_until(lambda: region_server.metric("region_bytes") == before[1], "they are released")


def test_shared_memory_says_what_the_server_lacks(server):
    with (
        Client(server.address, shared_memory=True) as client,
        pytest.raises(narrowcast.Error, match="--region_dir"),
    ):
        client.convert(X, "int8")


def test_torch_is_optional(server, root):
    script = """
import sys, narrowcast
narrowcast.Client(sys.argv[1]).convert([1.0], "int8")
assert "torch" not in sys.modules
"""
    subprocess.run(
        [sys.executable, "-c", script, server.address], cwd=root / "client/python", check=True
    )


def test_the_compiled_proto_is_current(root, tmp_path):
    subprocess.run(
        ["protoc", "-Iproto", f"-o{tmp_path}/fresh", "narrowcast/v1/converter.proto"],
        cwd=root,
        check=True,
    )
    committed = root / "client/python/narrowcast/converter.binpb"
    assert committed.read_bytes() == (tmp_path / "fresh").read_bytes(), "run ./dev generate"


@pytest.mark.gpu
def test_a_cuda_tensor_goes_through_ipc_and_never_to_the_host(region_server, monkeypatch):
    x = (torch.randn(3000, 5001, device="cuda") * 60)[1:]
    wanted = x.clamp(-128, 127).to(torch.int8)
    with Client(region_server.address, shared_memory=True) as client:
        client.convert(x[:1], "int8")
        staging = region_server.metric("stage_duration_seconds_sum", stage="staging")
        monkeypatch.setattr(torch.Tensor, "cpu", None)
        result, counts = client.convert(x, "int8", return_counts=True)
        assert torch.equal(result, wanted)
        assert counts.overflow == (x.trunc() != wanted).sum()
        assert torch.equal(client.convert(x.T, "int8"), wanted.T)
        with client.share(x, result):
            assert torch.equal(client.convert(x, "int8", out=result.zero_()), wanted)
        assert region_server.metric("stage_duration_seconds_sum", stage="staging") - staging < 0.002


@pytest.mark.gpu
@pytest.mark.parametrize("scheme", SCHEMES)
def test_cuda_tensors_quantize_alike_through_ipc_and_through_the_host(
    region_server, client, scheme
):
    x = torch.randn(3001, 4099, device="cuda", dtype=torch.bfloat16)
    with Client(region_server.address, shared_memory=True) as direct:
        for part, report in ((x, False), (x, True), (x[:256, :4096], False)):
            ours, theirs = (c.quantize(part, scheme, report_error=report) for c in (direct, client))
            assert ours.scale.is_cuda
            assert torch.equal(direct.dequantize(ours), client.dequantize(theirs))
            assert not report or ours.error.snr_db == pytest.approx(theirs.error.snr_db)
        x[1234, 7] = 300
        with pytest.raises(OverflowError, match=f"element {1234 * 4099 + 7} is 300"):
            direct.convert(x, "int8", overflow="error")


@pytest.mark.gpu
def test_a_client_that_dies_with_gpu_work_in_flight_leaves_the_server_working(
    start_server, tmp_path, root
):
    script = """
import sys, torch, narrowcast
client, x = narrowcast.Client(sys.argv[1], shared_memory=True), torch.ones(2**30, device="cuda")
with client.share(x):
    while True:
        client.convert(x, "int64", rounding="half-odd")
"""
    server = start_server(f"--listen=unix:{tmp_path}/socket", f"--region_dir={tmp_path}")
    with subprocess.Popen(
        [sys.executable, "-c", script, server.address], cwd=root / "client/python"
    ) as child:
        wait_until(lambda: server.metric("elements_total") > 0, "it converts")
        wait_until(lambda: server.metric("streams_busy") > 0, "it is in mid-call")
        child.kill()
    wait_until(lambda: server.metric("regions") == 0, "its regions are released")
    with Client(server.address, max_attempts=1) as survivor:
        np.testing.assert_array_equal(survivor.convert(X, "int8", rounding="half-up"), reference(X))
