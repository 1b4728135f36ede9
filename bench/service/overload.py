"""What the memory bound holds to, and what it costs."""

import os
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from bench.report import print_table
from bench.service.loads import (
    NoWorkServer,
    describe_rate,
    milliseconds,
    our_server,
    rate,
    take_turns,
)
from bench.service.relay import relay
from harness.processes import Server, send_load
from harness.slow_clients import idle_streams, trickling_uploads

MIB = 2**20


def bound_rows(build_dir: Path, delay: float) -> Iterator[list[str]]:
    with ExitStack() as stack:
        enter = stack.enter_context
        budgets = ("256MiB", "1GiB", "16GiB")
        servers = {b: enter(our_server(build_dir, f"--max_inflight_bytes={b}")) for b in budgets}
        idle = {budget: server.memory() for budget, server in servers.items()}
        addresses = {"no-op, no bound": enter(NoWorkServer(build_dir)).address}
        addresses |= {budget: server.address for budget, server in servers.items()}
        if delay:
            addresses = {name: enter(relay(address, delay)) for name, address in addresses.items()}
        load = partial(send_load, build_dir, size="16MiB", concurrency=256, calls=512, duration=60)
        reports = take_turns(
            {name: partial(load, address) for name, address in addresses.items()}, 1
        )
        peaks = {
            b: f"{(server.memory('VmHWM') - idle[b]) / MIB:.0f}" for b, server in servers.items()
        }
    for name, report in reports.items():
        share = f"{rate(report) / rate(reports['16GiB']):.0%}"
        yield [f"{delay * 1e3:g} ms", name, describe_rate(report), share, peaks.get(name, "")]


def run_bound(build_dir: Path) -> None:
    print_table(
        "256 calls of 16 MiB in flight",
        ["added round trip", "--max_inflight_bytes", "rate", "of 16GiB", "peak MiB over idle"],
        (row for delay in (0, 0.002) for row in bound_rows(build_dir, delay)),
    )


def run_crowd(build_dir: Path) -> None:
    """On the chart's CPU values."""

    def row(name: str, server: Server) -> list[str]:
        load = partial(send_load, build_dir, server.address, duration=5)
        small, large = load(size="1KiB", concurrency=4), load(size="60MiB", concurrency=2)
        times = (milliseconds(small, percentile) for percentile in ("p50", "p99", "max"))
        return [name, *times, describe_rate(large), f"{server.memory('VmHWM') / MIB:.0f}"]

    with our_server(build_dir, "--device=cpu", "--max_inflight_bytes=512MiB") as server:
        rows = [row("nothing", server)]
        with (
            idle_streams(server.address, count=1000, connections=8),
            trickling_uploads(server.address, count=20, connections=5, size=60 * MIB),
        ):
            rows.append(row("1,000 idle streams and 20 trickling uploads", server))
    print_table(
        "Healthy calls under a budget of 512 MiB",
        ["beside", "1 KiB, p50 ms", "p99 ms", "slowest ms", "60 MiB", "peak MiB"],
        rows,
    )


def run_soak(build_dir: Path) -> None:
    minutes = int(os.getenv("NARROWCAST_SOAK_MINUTES", "10"))
    mix = {
        "size": "1KiB,64KiB,1MiB,8MiB",
        "from": "float32,bfloat16",
        "to": "int8,float16,mxfp4,nvfp4,int8",
    }
    with (
        our_server(build_dir, "--max_inflight_bytes=256MiB") as server,
        ThreadPoolExecutor() as threads,
    ):
        load = threads.submit(
            send_load, build_dir, server.address, concurrency=32, duration=60 * minutes, **mix
        )
        peaks = []
        for _ in range(minutes):
            samples = []
            for _ in range(60):
                time.sleep(1)
                samples.append(server.memory())
            peaks.append(f"{max(samples) / MIB:.0f}")
        print_table(
            f"Highest resident MiB in each minute of {load.result()['calls']:,} mixed calls",
            [str(minute + 1) for minute in range(minutes)],
            [peaks],
        )
