import asyncio
import gc
import signal
import subprocess
import sys
from contextlib import suppress

import numpy as np
import pytest
import torch

import narrowcast
from harness.processes import free_address, wait_until
from harness.slow_clients import slow_link
from narrowcast import SCHEMES, AsyncClient, Client
from tests.python.samples import X, reference


def test_no_message_limit_shows(start_server):
    x = np.arange(3_000_000, dtype=np.float32)
    for flag in ("--max_message_bytes=100KiB", "--max_message_bytes=64MiB"):
        with Client(start_server(flag).address) as client:
            np.testing.assert_array_equal(client.convert(x, "int64"), x.astype(np.int64))


def test_an_out_that_the_reply_could_not_be_written_to_is_refused(client):
    class Elsewhere:
        dtype, shape, flags = X.dtype, X.shape, X.flags

        def __array__(self, **options):
            return X.copy()

    with pytest.raises(ValueError, match="out must be a NumPy array or a torch tensor"):
        client.convert(X, "float32", out=Elsewhere())


def test_each_piece_is_converted_once(start_server):
    server, x = start_server(), np.ones(9_000_000, np.float32)
    with slow_link(server.address) as proxy, Client(proxy) as client:
        client.convert(x, "int8")
    assert server.metric("elements_total") == x.size


def test_deadlines_retries_and_a_missing_server(start_server):
    slow = start_server(program="faulty-server")
    with Client(slow.address, timeout=0.05) as client, pytest.raises(TimeoutError):
        client.convert(np.ones(13), "int8")
    with (
        Client(free_address(), max_attempts=2) as client,
        pytest.raises(ConnectionError, match="Start one with narrowcast-server"),
    ):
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
        pytest.raises(narrowcast.Error, match="region_dir"),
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


@pytest.mark.gpu
def test_an_output_is_not_freed_while_a_server_may_still_write_it(start_server, tmp_path):
    server = start_server(f"--listen=unix:{tmp_path}/socket", f"--region_dir={tmp_path}")
    # The output comes from the same allocation as the input, so sharing that shares both.
    gc.collect()
    torch.cuda.empty_cache()
    x = torch.ones(2**16, device="cuda")
    before = torch.cuda.memory_allocated()

    def held():
        gc.collect()
        return torch.cuda.memory_allocated() - before

    with Client(server.address, shared_memory=True) as client, client.share(x):
        server.child.send_signal(signal.SIGSTOP)
        with suppress(TimeoutError):
            client.convert(x, "int8", timeout=0.2)
        while_frozen = held()
        server.child.send_signal(signal.SIGCONT)
    assert while_frozen == x.numel()
    wait_until(lambda: held() == 0, "it is freed once that is safe", 10)
