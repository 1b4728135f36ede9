"""The ways past one message: pieces, shared memory and CUDA IPC."""

import statistics
import time
import timeit
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import cycle
from pathlib import Path

import grpc
import numpy as np
import torch

from bench.measure import copy_bandwidth, gpu_seconds, require_same
from bench.report import print_table
from bench.service.loads import NoWorkServer, concurrency_for, our_server, rate, region_server
from harness.processes import send_load
from narrowcast import Client
from narrowcast._remote.call import Call
from narrowcast._wire import SERVICE, ConvertRequest

GIB = 2**30


def one_call_rate(build_dir: Path, address: str, size: int) -> float:
    """By the call's own time, which leaves out the check of its result."""
    report = send_load(
        build_dir, address, size=size, piece_size="4MiB", concurrency=1, calls=5, duration=60
    )
    return float(size / report["p50_seconds"])


def run_pieces(build_dir: Path) -> None:
    with NoWorkServer(build_dir) as no_work:
        ceiling = max(
            rate(
                send_load(
                    build_dir,
                    no_work.address,
                    size=size,
                    concurrency=concurrency_for(size),
                    duration=1.5,
                )
            )
            for size in ("1MiB", "16MiB")
        )

    def row(size: int) -> list[str]:
        with our_server(build_dir) as server:
            speed = one_call_rate(build_dir, server.address, size)
            peak = server.memory("VmHWM")
        return [
            f"{size / GIB:.1f} GiB",
            f"{speed / 1e9:.2f}",
            f"{speed / ceiling:.0%}",
            f"{peak / 2**20:.0f}",
        ]

    print_table(
        f"One call of the C++ client; the no-work server's best is {ceiling / 1e9:.2f} GB/s",
        ["tensor", "GB/s", "of no-op", "server's peak MiB"],
        map(row, [8 * GIB // 10 // 1024 * 1024, 8 * GIB]),
    )


def ready_bytes_rate(address: str, x: np.ndarray, piece_bytes: int, threads: int) -> float:
    """Of grpcio alone: its requests are serialized beforehand, and its replies are not parsed."""
    requests = [
        ConvertRequest(
            input={"dtype": "DATA_TYPE_FLOAT32", "shape": piece.shape, "data": piece.tobytes()},
            output_dtype="DATA_TYPE_INT8",
        ).SerializeToString()
        for piece in np.split(x, x.nbytes // piece_bytes)
    ]
    options = [("grpc.use_local_subchannel_pool", 1), ("grpc.max_receive_message_length", -1)]
    with ExitStack() as stack, ThreadPoolExecutor(threads) as pool:
        channels = [stack.enter_context(grpc.insecure_channel(address, options)) for _ in range(4)]
        stubs = cycle(channel.unary_unary(SERVICE + "Convert") for channel in channels)

        def send_all() -> None:
            if sum(pool.map(lambda stub, sent: len(stub(sent)), stubs, requests)) < x.size:
                raise SystemExit("wrong result: grpcio's replies are short")

        return float(x.nbytes / statistics.median(timeit.repeat(send_all, number=1, repeat=3)))


def run_python(build_dir: Path) -> None:
    x = np.random.default_rng(1).standard_normal(GIB // 4, np.float32) * 60
    wanted = x.clip(-128, 127).astype(np.int8)
    with our_server(build_dir) as server, Client(server.address) as client:
        native = one_call_rate(build_dir, server.address, GIB)
        ceiling = max(
            ready_bytes_rate(server.address, x, piece_bytes, threads)
            for piece_bytes in (2**20, 2**21, 2**22)
            for threads in (4, 8)
        )
        seconds = []
        for _ in range(5):
            start = time.perf_counter()
            result = client.convert(x, "int8")
            seconds.append(time.perf_counter() - start)
            require_same(torch.from_numpy(result), torch.from_numpy(wanted), "the Python client")
    ours = GIB / statistics.median(seconds)
    print_table(
        "One call on 1 GiB of float32, in GB/s",
        ["C++ client", "grpcio with ready bytes", "Python client", "of grpcio"],
        [[*(f"{rate / 1e9:.2f}" for rate in (native, ceiling, ours)), f"{ours / ceiling:.0%}"]],
    )


def shared_memory_row(build_dir: Path, address: str) -> list[str]:
    host = torch.empty(2**26, dtype=torch.uint8, pin_memory=True)
    device = torch.empty_like(host, device="cuda")
    ceiling = host.numel() / gpu_seconds(lambda: device.copy_(host, non_blocking=True))
    speed = rate(
        send_load(build_dir, address, size="64MiB", concurrency=12, shared_memory=True, duration=2)
    )
    return [
        "shared memory, 64 MiB",
        f"{speed / 1e9:.1f}",
        f"pinned copy, {ceiling / 1e9:.1f}",
        f"{speed / ceiling:.0%}",
    ]


def cuda_ipc_rate(address: str, size: int) -> float:
    """Input bytes a second, with 6 calls in flight."""
    in_flight, calls = 6, 200
    inputs = [torch.randn(size // 4, device="cuda") * 60 for _ in range(in_flight)]
    outputs = [torch.zeros_like(x, dtype=torch.int8) for x in inputs]
    torch.cuda.synchronize()
    with Client(address, shared_memory=True) as client, client.share(*inputs, *outputs):
        transport = client._transport

        # Each request is built once. Building it for every call, under the GIL, would set the rate.
        def convert(x: torch.Tensor, out: torch.Tensor) -> None:
            source, target = (transport.regions.span(t.data_ptr(), t.nbytes) for t in (x, out))
            request = ConvertRequest(
                input={"dtype": "DATA_TYPE_FLOAT32", "region": source},
                output_dtype="DATA_TYPE_INT8",
                output_region=target,
            ).SerializeToString()
            for _ in range(calls):
                transport.channels.call("Convert", request, Call(60))

        with ThreadPoolExecutor(in_flight) as threads:
            start = time.perf_counter()
            list(threads.map(convert, inputs, outputs))
            seconds = time.perf_counter() - start
    for x, out in zip(inputs, outputs, strict=True):
        require_same(out, x.clamp(-128, 127).to(torch.int8), "CUDA IPC")
    return in_flight * calls * size / seconds


def cuda_ipc_row(address: str) -> list[str]:
    ceiling, speed = copy_bandwidth(), 1.25 * cuda_ipc_rate(address, GIB)
    return [
        "CUDA IPC, 1 GiB, read and written",
        f"{speed / 1e9:.0f}",
        f"device copy, {ceiling / 1e9:.0f}",
        f"{speed / ceiling:.0%}",
    ]


def run_regions(build_dir: Path) -> None:
    with region_server(build_dir) as server:
        rows = [shared_memory_row(build_dir, server.address), cuda_ipc_row(server.address)]
    print_table("float32 to int8 in place", ["path", "GB/s", "ceiling", "share"], rows)
