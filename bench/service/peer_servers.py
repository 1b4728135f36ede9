"""Every way in, at every size, beside a Python server and Triton Inference Server."""

import importlib.util
import json
import os
import shutil
import sys
import sysconfig
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import torch

from bench.report import print_table
from bench.service.loads import (
    SIZES,
    NoWorkServer,
    Report,
    concurrency_for,
    our_server,
    rate,
    region_server,
    take_turns,
)
from bench.service.transports import cuda_ipc_rate
from harness.processes import Process, free_address, is_listening, run_json, send_load

PEERS = Path(__file__).with_name("peers")
# The load generator needs the other half.
WORKERS = max(len(os.sched_getaffinity(0)) // 2, 1)

TRITON_CONFIG = f"""
backend: "python"
max_batch_size: 256
input {{ name: "x" data_type: TYPE_FP32 dims: -1 }}
output {{ name: "y" data_type: TYPE_INT8 dims: -1 }}
dynamic_batching {{ }}
instance_group {{ count: {WORKERS} kind: KIND_CPU }}
"""


@contextmanager
def python_servers() -> Iterator[list[str]]:
    addresses = [free_address() for _ in range(WORKERS)]
    with ExitStack() as stack:
        command = [sys.executable, "-m", "bench.service.peers.python_server"]
        processes = [stack.enter_context(Process([*command, a])) for a in addresses]
        for process, address in zip(processes, addresses, strict=True):
            process.wait_until(partial(is_listening, address))
        yield addresses


@contextmanager
def triton_server() -> Iterator[str]:
    """From NVIDIA's nvidia-pytriton wheel, whose only backend is the Python one."""
    spec = importlib.util.find_spec("pytriton")
    if spec is None or spec.origin is None:
        raise SystemExit("Triton Inference Server is missing; run this through ./dev bench")
    home, address = Path(spec.origin).with_name("tritonserver"), free_address()
    with tempfile.TemporaryDirectory() as work:
        model = Path(work, "models/convert")
        (model / "1").mkdir(parents=True)
        (model / "config.pbtxt").write_text(TRITON_CONFIG)
        shutil.copy(PEERS / "triton_model.py", model / "1/model.py")
        backend = shutil.copytree(home / "backends/python", Path(work, "backends/python"))
        stubs = home / "python_backend_stubs" / sysconfig.get_python_version()
        shutil.copy(stubs / "triton_python_backend_stub", backend)
        command = [
            home / "bin/tritonserver",
            f"--model-repository={model.parent}",
            f"--backend-directory={backend.parent}",
            "--backend-config=python,shm-default-byte-size=268435456",
            "--allow-http=false",
            "--allow-metrics=false",
            "--grpc-address=127.0.0.1",
            f"--grpc-port={address.split(':')[1]}",
            "--grpc-infer-allocation-pool-size=512",
        ]
        libraries = [home.parents[1] / "nvidia_pytriton.libs", sysconfig.get_config_var("LIBDIR")]
        env = {
            "LD_LIBRARY_PATH": os.pathsep.join(
                map(str, [*libraries, os.getenv("LD_LIBRARY_PATH", "")])
            ),
            "PYTHONHOME": sys.base_prefix,
            "PYTHONPATH": os.pathsep.join(sys.path),
        }
        with Process(command, env) as process:
            process.wait_until(lambda: "Started GRPCInferenceService" in process.log())
            yield address


def measure(build_dir: Path) -> dict[str, dict[str, float]]:
    def load(address: str, size: str, **options: object) -> Report:
        return send_load(
            build_dir, address, size=size, concurrency=concurrency_for(size), duration=1, **options
        )

    def kserve_load(address: str, size: str) -> Report:
        return run_json(
            [build_dir / "bin/kserve-load", address, SIZES[size], concurrency_for(size), 1]
        )

    with ExitStack() as stack:
        enter = stack.enter_context
        python = enter(python_servers())
        paths: dict[str, Callable[[str], Report]] = {
            "no work": partial(load, enter(NoWorkServer(build_dir)).address),
            "inline": partial(load, enter(our_server(build_dir)).address),
            "inline, --device=cpu": partial(
                load, enter(our_server(build_dir, "--device=cpu")).address
            ),
            "shared memory": partial(
                load, enter(region_server(build_dir)).address, shared_memory=True
            ),
            "Python, 1 process": partial(load, python[0]),
        }
        if WORKERS > 1:
            paths[f"Python, {WORKERS} processes"] = partial(load, ",".join(python), connections=1)
        paths["Triton Inference Server"] = partial(kserve_load, enter(triton_server()))
        by_size = {
            size: take_turns({name: partial(path, size) for name, path in paths.items()})
            for size in SIZES
        }
        return {name: {size: rate(by_size[size][name]) for size in SIZES} for name in paths}


def run(build_dir: Path) -> None:
    rates = measure(build_dir)
    if torch.cuda.is_available():
        with region_server(build_dir) as server:
            ipc = {size: cuda_ipc_rate(server.address, SIZES[size]) for size in rates["inline"]}
        rates["CUDA IPC"] = ipc
    (build_dir / "throughput.json").write_text(json.dumps(rates))
    print_table(
        "GB/s of float32 to int8, by request size; `python -m bench.chart` draws it",
        ["path", *rates["inline"]],
        ([name, *(f"{speed / 1e9:.3g}" for speed in row.values())] for name, row in rates.items()),
    )
