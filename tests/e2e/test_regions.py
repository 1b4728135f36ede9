"""Shared memory, and every way that a client can misuse it."""

import mmap
import os
import queue
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import numpy as np
import pytest

from harness.processes import wait_until
from narrowcast._wire import (
    MODES,
    SCALE_RULES,
    SERVICE,
    ConvertRequest,
    ShareRegionRequest,
    ShareRegionResponse,
)
from tests.support.wire import Stub, dtype, failure


class Region:
    def __init__(self, stub, **request):
        self.requests = queue.SimpleQueue()
        self.requests.put(ShareRegionRequest(**request))
        codecs = ShareRegionRequest.SerializeToString, ShareRegionResponse.FromString
        self.call = stub.channel.stream_stream(SERVICE + "ShareRegion", *codecs)(
            iter(self.requests.get, None)
        )
        self.handle = next(self.call).handle

    def release(self):
        self.requests.put(None)
        assert list(self.call) == []

    def request(self, count, source=0, target=None, to="int8", **fields):
        """From float32. The output follows the input unless `target` says otherwise."""
        span = {"handle": self.handle, "offset": source, "length": 4 * count}
        target = 4 * count if target is None else target
        output = {"handle": self.handle, "offset": target, "length": count}
        input = {"dtype": dtype("float32"), "region": span}
        return ConvertRequest(input=input, output_dtype=dtype(to), output_region=output, **fields)


@pytest.fixture
def folder():
    with tempfile.TemporaryDirectory(dir="/dev/shm") as name:
        Path(name, "regions").mkdir()
        yield Path(name, "regions")


@pytest.fixture
def start(start_server, folder):
    def start(*flags, **options):
        listen = f"--listen=unix:{folder}/../socket,127.0.0.1:0"
        server = start_server(listen, f"--region_dir={folder}", *flags, **options)
        return server, Stub(server.address)

    return start


def make_file(path, values):
    """The values as float32, and room for a byte for each."""
    data = np.asarray(values, np.float32)
    path.write_bytes(data.tobytes() + bytes(data.size))
    return path.name


def output_of(path):
    data = np.fromfile(path, np.int8)
    return data[data.size // 5 * 4 :]


def test_input_and_output_may_each_be_in_a_region(start, folder):
    server, stub = start()
    region = Region(stub, file_name=make_file(folder / "a", [1.5, 300, -2]))
    assert (server.metric("regions"), server.metric("region_bytes")) == (1, 15)
    inline_output = region.request(3)
    inline_output.ClearField("output_region")
    assert stub.convert(inline_output).output.data == b"\x01\x7f\xfe"

    reply = stub.convert(region.request(3))
    assert (reply.output.data, reply.output.region.length, reply.overflow_count) == (b"", 3, 1)
    assert output_of(folder / "a").tolist() == [1, 127, -2]

    inline_input = region.request(3)
    inline_input.input.ClearField("region")
    inline_input.input.data = np.float32([7, 8]).tobytes()
    stub.convert(inline_input)
    assert output_of(folder / "a").tolist() == [7, 8, -2]


def test_regions_are_off_by_default_and_never_offered_over_tcp(
    start, start_server, folder, tmp_path
):
    name = make_file(folder / "a", [1])
    plain = Stub(start_server(f"--listen=unix:{tmp_path}/socket").address)
    assert failure(Region, plain, file_name=name).startswith("FAILED_PRECONDITION: regions are off")
    server, local = start()
    remote, region = Stub(server.addresses[1]), Region(local, file_name=name)
    refusal = "PERMISSION_DENIED: regions are offered only on a Unix socket"
    assert failure(Region, remote, file_name=name) == refusal
    assert failure(remote.convert, region.request(1)) == refusal


def test_only_plain_files_inside_the_directory_can_be_shared(start, folder):
    server, stub = start()
    secret = folder.parent / "secret"
    make_file(secret, [1])
    (folder / "soft").symlink_to(secret)
    (folder / "hard").hardlink_to(secret)
    (folder / "up").symlink_to(folder.parent)
    (folder / "empty").touch()
    (folder / "folder").mkdir()
    os.mkfifo(folder / "pipe")
    for name in ("../secret", str(secret), "up/secret", "..", "", "a\0b", "x" * 3000):
        assert "must be a plain name" in failure(Region, stub, file_name=name)
    causes = {
        "soft": "symbolic link",
        "hard": "hard link",
        "empty": "is empty",
        "pipe": "not a regular file",
    }
    for name, cause in (causes | {"folder": "cannot be opened", "missing": "NOT_FOUND"}).items():
        assert cause in failure(Region, stub, file_name=name)
    assert "both missing" in failure(Region, stub)
    assert "is not a GPU of this server" in failure(Region, stub, cuda={"device_uuid": "GPU-0"})
    assert server.metric("regions") == 0


def test_a_name_or_a_guess_does_not_reach_another_clients_region(start, folder):
    _, stub = start()
    regions = [Region(stub, file_name=make_file(folder / name, [1])) for name in "ab"]
    assert failure(Region, stub, file_name="a").startswith("ALREADY_EXISTS")
    first, second = (int.from_bytes(region.handle) for region in regions)
    assert (first ^ second).bit_count() > 20
    for guess in (b"", bytes(16), (first + 1).to_bytes(16), regions[0].handle[:15]):
        regions[1].handle = guess
        assert failure(stub.convert, regions[1].request(1)).startswith("NOT_FOUND")


@pytest.mark.parametrize(
    ("place", "message"),
    [
        (
            {"count": 11, "target": 0},
            "input.region has offset 0 and length 44, but the region has 40",
        ),
        ({"count": 1, "source": 40}, "input.region has offset 40"),
        ({"count": 2, "source": 2**64 - 4}, "but the region has 40 bytes"),
        ({"count": 2**62 - 1, "source": 8, "target": 0}, "over 2^56"),
        ({"count": 2, "target": 39}, "output_region has offset 39 and length 2"),
        ({"count": 2, "target": 2**64 - 1}, "but the region has 40 bytes"),
        ({"count": 2, "to": "int16"}, "output_region has 2 bytes, but shape [2] of int16 needs 4"),
        ({"count": 2, "source": 2, "target": 20}, "float32 needs a multiple of 4"),
        ({"count": 2, "target": 7}, "overlaps"),
    ],
)
def test_ranges_are_checked_without_overflow(start, folder, place, message):
    _, stub = start()
    region = Region(stub, file_name=make_file(folder / "a", range(8)))
    before = (folder / "a").read_bytes()
    assert message in failure(stub.convert, region.request(**place))
    assert (folder / "a").read_bytes() == before


def test_count_and_size_are_limited_until_a_region_is_released(start, folder):
    _, stub = start("--max_regions=2", "--max_region_bytes=100")
    first = Region(stub, file_name=make_file(folder / "a", range(12)))
    assert "--max_region_bytes is 100B" in failure(
        Region, stub, file_name=make_file(folder / "b", range(9))
    )
    second = Region(stub, file_name=make_file(folder / "c", [1]))
    assert "--max_regions" in failure(Region, stub, file_name=make_file(folder / "d", [1]))
    first.release()
    assert failure(stub.convert, first.request(1)).startswith("NOT_FOUND")
    assert Region(stub, file_name="b").handle != second.handle


def test_a_region_is_released_when_its_client_dies(start, root):
    server, _ = start()
    script = "import sys, narrowcast; a = narrowcast.Client(sys.argv[1]).zeros(99, 'int8'); input()"
    env = {**os.environ, "PYTHONPATH": str(root / "client/python")}
    with subprocess.Popen(
        [sys.executable, "-c", script, server.address], stdin=subprocess.PIPE, env=env
    ) as child:
        wait_until(lambda: server.metric("region_bytes") == 99, "it is shared")
        child.kill()
    wait_until(lambda: server.metric("regions") == 0, "it is released")
    assert "narrowcast-" not in Path(f"/proc/{server.child.pid}/maps").read_text().replace(
        "narrowcast-server", ""
    )


@pytest.fixture
def in_mid_call(start, folder):
    """A call that the device has, but has not yet touched."""
    server, stub = start(program="faulty-server")
    region = Region(stub, file_name=make_file(folder / "a", range(13)))
    call = stub.convert.future(region.request(13))
    wait_until(lambda: server.metric("streams_busy") == 1, "the batch has started")
    return server, stub, region, call


def test_a_region_outlives_its_release_while_work_uses_it(in_mid_call, folder):
    server, _, region, call = in_mid_call
    region.release()
    assert call.result().output.region.length == 13
    assert output_of(folder / "a").tolist() == list(range(13))
    wait_until(lambda: server.metric("regions") == 0, "it is released")


def test_a_file_truncated_in_mid_call_fails_that_region_and_no_other(in_mid_call, folder):
    _, stub, region, call = in_mid_call
    os.truncate(folder / "a", 0)
    assert failure(call.result).startswith("FAILED_PRECONDITION: a region's file was truncated")
    os.truncate(folder / "a", 65)
    assert "truncated" in failure(stub.convert, region.request(1))
    other = Region(stub, file_name=make_file(folder / "b", [9]))
    stub.convert(other.request(1))
    assert output_of(folder / "b").tolist() == [9]


@pytest.mark.parametrize("abuse", ["truncate", "rewrite", "release"])
def test_abuse_that_races_with_the_real_device_harms_nothing_else(start, folder, abuse):
    server, stub = start("--max_batch_bytes=64KiB")
    count, outcomes = 2**20, set()
    witness = Region(stub, file_name=make_file(folder / "witness", np.full(1000, 42)))
    strict = {"overflow": MODES["overflow"].number("error")}
    scaled = {"quantize": {"rule": SCALE_RULES.number("minmax")}, "report_error": True}
    for turn in range(12):
        path = folder / make_file(folder / str(turn), np.ones(2 * count))
        region = Region(stub, file_name=path.name)
        calls = [
            stub.convert.future(region.request(count, target=(4 + i) * count, **fields))
            for i, fields in enumerate(({}, strict, scaled) * 2)
        ]
        threading.Event().wait(turn / 2000)
        if abuse == "truncate":
            os.truncate(path, turn * 100_000)
        elif abuse == "release":
            region.call.cancel()
        else:
            with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
                for value in (np.nan, 1e30, 1) * 3:
                    memory[: 4 * count] = np.full(count, value, np.float32).tobytes()
        outcomes |= {call.code().name for call in calls}
        region.requests.put(None)
    assert outcomes <= {"OK", "FAILED_PRECONDITION", "NOT_FOUND", "OUT_OF_RANGE"}
    stub.convert(witness.request(1000))
    assert (output_of(folder / "witness") == 42).all()
    wait_until(lambda: server.metric("regions") == 1, "only the witness is left")


@pytest.mark.gpu
def test_a_false_cuda_handle_is_refused_and_leaves_the_gpu_working(start, folder):
    import torch

    _, stub = start()
    uuid = f"GPU-{torch.cuda.get_device_properties(0).uuid}"
    assert "needs 64" in failure(Region, stub, cuda={"ipc_handle": b"short", "device_uuid": uuid})
    assert "opening cuda.ipc_handle" in failure(
        Region, stub, cuda={"ipc_handle": bytes(64), "device_uuid": uuid}
    )
    region = Region(stub, file_name=make_file(folder / "a", [9]))
    assert stub.convert(region.request(1)).device == "cuda:0"
