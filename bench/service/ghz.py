"""Small calls from ghz, which shares no code with us, and what each costs the server."""

import base64
import json
import os
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from bench.report import print_table
from bench.service.loads import CEILINGS, NoWorkServer, Report, our_server, take_turns
from harness.processes import Server, run_json

CALLS = 200_000
PROTO = Path(__file__).parents[2] / "proto"


def send_small_calls(server: Server | NoWorkServer) -> Report:
    """ghz checks each call's status, but not its bytes."""
    request = {
        "input": {
            "dtype": "DATA_TYPE_FLOAT32",
            "data": base64.b64encode(os.urandom(1024)).decode(),
        },
        "output_dtype": "DATA_TYPE_INT8",
    }
    flags = {
        "proto": PROTO / "narrowcast/v1/converter.proto",
        "call": "narrowcast.v1.ConverterService/Convert",
        "data": json.dumps(request),
        "total": CALLS,
        "concurrency": 256,
        "connections": 8,
        "format": "json",
    }
    command = ["ghz", "--insecure", "--disable-template-functions", "--disable-template-data"]
    before = server.cpu_seconds()
    report = run_json(
        [*command, *(f"--{name}={value}" for name, value in flags.items()), server.address]
    )
    if report["statusCodeDistribution"] != {"OK": CALLS}:
        raise RuntimeError(f"calls failed: {report['errorDistribution']}")
    return {"rate": report["rps"], "cpu_seconds": (server.cpu_seconds() - before) / CALLS}


def run(build_dir: Path) -> None:
    with ExitStack() as stack:
        enter = stack.enter_context
        servers: dict[str, Server | NoWorkServer] = {
            name: enter(NoWorkServer(build_dir, *flags)) for name, flags in CEILINGS.items()
        }
        for flag in ("--device=auto", "--device=cpu", "--transport=grpc"):
            servers[flag] = enter(our_server(build_dir, flag))
        reports = take_turns(
            {name: partial(send_small_calls, server) for name, server in servers.items()}
        )
    print_table(
        "ghz: 1 KiB of float32 to int8, 256 in flight over 8 connections",
        ["server", "calls/s", *(f"of {name}" for name in CEILINGS), "server CPU per call, us"],
        (
            [
                name,
                f"{report['rate']:,.0f}",
                *(f"{report['rate'] / reports[ceiling]['rate']:.0%}" for ceiling in CEILINGS),
                f"{report['cpu_seconds'] * 1e6:.0f}",
            ]
            for name, report in reports.items()
        ),
    )
