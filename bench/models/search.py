"""The speed of the search and of feedback: in the kernels, behind gRPC, and for a checkpoint."""

import json
import shutil
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import save_file

import narrowcast
from bench.measure import gpu_seconds, require_same
from bench.models.checkpoints import LAYERS, generate
from bench.models.peer import peer_scales
from bench.report import print_table
from bench.service.loads import our_server, rate, take_turns
from harness.processes import bench_command, run_json, timed


def random_moments(columns: int, device: str) -> torch.Tensor:
    x = torch.randn(columns // 128, 512, 128, device=device)
    x = (x + x[..., :1]) * torch.randn(columns // 128, 1, 128, device=device).exp()
    moments = x.mT @ x
    return ((moments + moments.mT) / 1024).contiguous()


def kernel_rows(x: torch.Tensor, moments: torch.Tensor) -> Iterator[list[str]]:
    for scheme in ("nvfp4", "mxfp4", "int4-group64", "int4-group128", "int4-group128-asym"):
        row = [scheme]
        for options in ({"search": True}, {"importance": moments}):
            quantize: Any = partial(narrowcast.quantize, scheme=scheme, **options)
            q = quantize(x)
            wanted = quantize(x[-64:].cpu(), global_scale=q.global_scale)
            ours, theirs = (narrowcast.dequantize(each)[-64:].cpu() for each in (q, wanted))
            require_same(ours, theirs, scheme)
            row.append(f"{x.numel() / gpu_seconds(partial(quantize, x), 5) / 1e9:.1f}")
        if scheme in ("nvfp4", "int4-group64"):
            row.append(
                f"{x.numel() / gpu_seconds(partial(peer_scales, x, scheme, 'mse'), 3) / 1e9:.2f}"
            )
        yield row


def run_kernels(build_dir: Path) -> None:
    x = torch.randn(14336, 4096, device="cuda", dtype=torch.bfloat16)
    print_table(
        "Billions of weights a second, for bfloat16 [14336, 4096] on the GPU, from Python",
        ["scheme", "search", "search and feedback", "llm-compressor's search"],
        kernel_rows(x, random_moments(4096, "cuda")),
    )


def run_service(build_dir: Path) -> None:
    load = {"from": "bfloat16", "to": "int4-group128", "feedback": "true", "concurrency": 32}
    with our_server(build_dir, "--device=gpu") as gpu, our_server(build_dir, "--device=cpu") as cpu:
        commands = {
            name: bench_command(build_dir, server.address, **load)
            for name, server in {"gpu": gpu, "cpu": cpu}.items()
        }
        reports = take_turns({name: partial(run_json, words) for name, words in commands.items()})
    print_table(
        "int4-group128 with feedback, through gRPC messages of 1 MiB",
        ["--device", "billion weights a second"],
        ([name, f"{rate(report) / 2e9:.2f}"] for name, report in reports.items()),
    )


def write_calibration(model: Path, layers: int, target: Path) -> None:
    moments = {name: random_moments(shape[1], "cpu") for name, shape in LAYERS["llama"].items()}
    name = "model.layers.0.mlp.up_proj.weight"
    with safe_open(min(model.glob("*.safetensors")), "pt") as file:
        start = file.get_slice(name)[0, :16].view(torch.uint8).numpy().tobytes()
    same = {f"model.layers.{i}.{part}": part for i in range(layers) for part in moments}
    about = {"version": 1, "samples": {name: start.hex()}, "same": same}
    save_file(moments, target, {"narrowcast-calibration": json.dumps(about)})


def run_checkpoint(build_dir: Path) -> None:
    with tempfile.TemporaryDirectory(dir="/dev/shm") as work:
        model, calibration, out = (Path(work, name) for name in ("model", "calibration", "out"))
        size = generate(model, 32)
        write_calibration(model, 32, calibration)

        def cell(*options: str) -> str:
            command = [build_dir / "bin/narrowcast", "quantize", model, "-o", out, *options]
            seconds, peak = timed(command)
            shutil.rmtree(out)
            return f"{seconds:.1f} s, {peak / 2**20:.0f} MiB"

        print_table(
            f"A checkpoint of {size:.1f} GB in memory",
            ["scheme", "device", "plain", "search and feedback"],
            (
                [scheme, device, cell(*options), cell(*options, f"--calibration={calibration}")]
                for scheme in ("nvfp4", "int4-group128")
                for device in ("gpu", "cpu")
                for options in [(f"--scheme={scheme}", f"--device={device}")]
            ),
        )
