"""Tensors in messages: the engine alone, and the server against one that does no work."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from bench.report import print_table
from bench.service.loads import (
    CEILINGS,
    NoWorkServer,
    Report,
    concurrency_for,
    describe_rate,
    milliseconds,
    our_server,
    rate,
    take_turns,
)
from harness.processes import run_json, send_load


def run_engine(build_dir: Path) -> None:
    def row(streams: int) -> list[object]:
        on, off = (run_json([build_dir / "bin/engine-bench", streams, jobs]) for jobs in (2**30, 1))
        return [streams, describe_rate(on), describe_rate(off), f"{rate(on) / rate(off):.1f}"]

    print_table(
        "The engine with no RPC, 1024 requests of 1 KiB in flight",
        ["streams", "batching on", "batching off", "times as fast"],
        map(row, (1, 4, 8)),
    )


def beside_large_calls(build_dir: Path, address: str) -> Report:
    with ThreadPoolExecutor() as threads:
        large = threads.submit(
            send_load, build_dir, address, size="16MiB", concurrency=16, duration=3
        )
        time.sleep(1)
        small = send_load(build_dir, address, size="1KiB", concurrency=4, duration=1.5)
        large.result()
    return small


def run_server(build_dir: Path) -> None:
    with ExitStack() as stack:
        enter = stack.enter_context
        addresses = {
            name: enter(NoWorkServer(build_dir, *flags)).address for name, flags in CEILINGS.items()
        }
        for flag in (
            "--device=auto",
            "--device=cpu",
            "--max_connection_age=60s",
            "--transport=grpc",
        ):
            addresses[flag] = enter(our_server(build_dir, flag)).address
        loads = {
            f"{size}, {concurrency_for(size)} in flight": partial(
                send_load, size=size, concurrency=concurrency_for(size), duration=1
            )
            for size in ("1KiB", "1MiB", "16MiB")
        }
        loads["1KiB, 1 in flight"] = partial(send_load, size="1KiB", concurrency=1, duration=0.7)
        loads["1KiB, 4 in flight, beside 16 of 16MiB"] = partial(beside_large_calls)
        print_table(
            "float32 to int8 over 8 connections",
            ["load", "server", "rate", *(f"of {name}" for name in CEILINGS), "p50 ms", "p99 ms"],
            (
                [
                    title,
                    name,
                    describe_rate(report),
                    *(f"{rate(report) / rate(reports[ceiling]):.0%}" for ceiling in CEILINGS),
                    milliseconds(report, "p50"),
                    milliseconds(report, "p99"),
                ]
                for title, load in loads.items()
                for reports in [
                    take_turns({n: partial(load, build_dir, a) for n, a in addresses.items()})
                ]
                for name, report in reports.items()
            ),
        )


def run_mixed(build_dir: Path) -> None:
    mixes = {
        "one pair": ("float32", "int8"),
        "18 pairs": (
            "float32,bfloat16,float16",
            "int8,uint8,int4,float8_e4m3fn,float6_e2m3fn,float64",
        ),
        "3 pairs and 15 scaled": (
            "float32,bfloat16,float16",
            "int8,int8-channel,fp8-block,mxfp8,mxfp4,nvfp4",
        ),
    }

    def row(name: str) -> list[str]:
        with our_server(build_dir, "--streams=1") as server:
            types = {"from": mixes[name][0], "to": mixes[name][1]}
            report = send_load(
                build_dir, server.address, size="1KiB", concurrency=256, duration=1.5, **types
            )
            requests = server.metric("requests_total")
            counts = (server.metric(f"{what}_total") for what in ("batches", "kernel_launches"))
            return [name, describe_rate(report), *(f"{count / requests:.2f}" for count in counts)]

    print_table(
        "256 calls of 1 KiB in flight, on one stream",
        ["mix", "rate", "batches per request", "launches per request"],
        map(row, mixes),
    )
