"""A run that is interrupted ends with the bytes of one that was not, or with a refusal."""

import json
import os
import pty
import random
import signal
import subprocess

import pytest
import torch
from safetensors.torch import load_file, save_file

from harness.processes import wait_until
from tests.cli.checkpoints import INDEX, files_in, tensors_in, write_checkpoint


@pytest.mark.parametrize("change", [None, "weights", "release"])
def test_a_killed_run_resumes_unless_its_input_or_the_program_has_changed(
    cli, start_server, build_dir, tmp_path, change
):
    # The faulty server never answers for the one tensor of 13 elements.
    shapes = {"a": (300, 300), "b": (1, 13), "c": (200, 500)}
    write_checkpoint(
        tmp_path / "m", {f"{name}.weight": torch.randn(s) for name, s in shapes.items()}
    )
    server = start_server("--streams=4", program="faulty-server", env={"NARROWCAST_FAULT": "hang"})
    command = [build_dir / "bin/narrowcast", "quantize", "m", "-o", "q", "--scheme=fp8-block"]
    journal = tmp_path / "q/.narrowcast-partial/journal"
    terminal, its_end = pty.openpty()
    with subprocess.Popen(
        [*command, f"--server={server.address}"], cwd=tmp_path, stderr=its_end
    ) as run:
        wait_until(
            lambda: journal.exists() and journal.read_text().count("\n") > 1, "a tensor is done"
        )
        wait_until(lambda: b"%" in os.read(terminal, 1000), "the bar shows")
        assert "another run" in cli(*command[1:], status=1).stderr
        run.kill()
    server.child.kill()
    server.child.wait()
    assert [path.name for path in (tmp_path / "q").iterdir()] == [".narrowcast-partial"]
    if change == "release":
        version = cli("--version").stdout.decode().split()[1]
        journal.write_text(journal.read_text().replace(version, "0.1.9", 1))
    if change == "weights":
        before = (tmp_path / "m/model.safetensors").stat()
        save_file(
            {name: -tensor for name, tensor in load_file(tmp_path / "m/model.safetensors").items()},
            tmp_path / "m/model.safetensors",
        )
        os.utime(tmp_path / "m/model.safetensors", ns=(before.st_atime_ns, before.st_mtime_ns))

    resumed = json.loads(cli(*command[1:], "--json").stdout)
    fresh = json.loads(cli("quantize", "m", "-o", "fresh", "--scheme=fp8-block", "--json").stdout)
    assert (resumed["resumed_tensors"] > 0) == (change is None)
    assert resumed["layers"] == fresh["layers"]
    assert files_in(tmp_path / "q") == files_in(tmp_path / "fresh")


def write_shards(folder, shards, tensors, shape):
    folder.mkdir()
    torch.manual_seed(1)
    weight_map = {}
    for shard in range(shards):
        name = f"model-{shard:05}.safetensors"
        # In the order of their names, tensors take turns over the shards.
        weights = {f"layers.{i}.fc{shard}.weight": torch.randn(shape) for i in range(tensors)}
        save_file(weights, folder / name)
        weight_map |= dict.fromkeys(weights, name)
    (folder / INDEX).write_text(json.dumps({"weight_map": weight_map}))
    (folder / "config.json").write_text("{}")
    (folder / "templates").mkdir()
    (folder / "templates/chat.jinja").write_text("chat")


def damage(path, choose):
    data = bytearray(path.read_bytes())
    how = choose.choice(["delete", "truncate", "extend", "flip", "zero"])
    if how == "delete":
        return path.unlink()
    at = choose.randrange(len(data) or 1)
    if how == "flip" and data:
        data[at] ^= 1 << choose.randrange(8)
    data = {
        "truncate": data[:at],
        "extend": data + b"tail",
        "zero": data[:at].ljust(len(data), b"\0"),
    }.get(how, data)
    return path.write_bytes(data)


def test_killed_and_damaged_runs_end_with_the_right_bytes(cli, build_dir, tmp_path):
    write_shards(tmp_path / "m", shards=4, tensors=12, shape=(64, 256))
    arguments = "quantize", "m", "--scheme=nvfp4", "--device=cpu", "--json", "-o"
    layers = json.loads(cli(*arguments, "fresh").stdout)["layers"]
    wanted, choose, resumed = files_in(tmp_path / "fresh"), random.Random(1), []
    for trial in range(40):
        output = tmp_path / f"q{trial}"
        for _ in range(choose.randint(1, 2)):
            # The library ends the process at its nth write, sync or rename.
            call, most = choose.choice([("pwrite", 160), ("fdatasync", 12), ("rename", 7)])
            env = {
                "LD_PRELOAD": str(build_dir / "lib/libkill_at.so"),
                "KILL_AT": f"{call} {choose.randint(1, most)}",
            }
            command = [build_dir / "bin/narrowcast", *arguments, output]
            done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True)
            if done.returncode != -signal.SIGKILL:
                break
            assert not (output / "config.json").exists()
            left = sorted(path for path in output.rglob("*") if path.is_file())
            for path in choose.sample(left, min(len(left), choose.randint(0, 2))):
                damage(path, choose)
        if done.returncode != 0:
            done = cli(*arguments, output, status=None)
        if done.returncode == 0:
            assert files_in(output) == wanted
            assert json.loads(done.stdout)["layers"] == layers
            resumed.append(json.loads(done.stdout)["resumed_tensors"])
        else:  # With its journal gone, it cannot tell what it had published from a user's files.
            assert "already holds files" in done.stderr
    assert len(resumed) > 30
    assert any(0 < count < len(layers) for count in resumed)


def test_an_input_that_changes_during_the_run_is_refused(cli, start_server, build_dir, tmp_path):
    write_checkpoint(tmp_path / "m", {"a.weight": torch.ones(1, 13)})
    server = start_server(program="faulty-server")  # It takes half a second for 13 elements.
    command = "quantize", "m", "-o", "q", "--scheme=int8-channel", f"--server={server.address}"
    with subprocess.Popen(
        [build_dir / "bin/narrowcast", *command], cwd=tmp_path, stderr=subprocess.PIPE
    ) as run:
        wait_until(lambda: server.metric("streams_busy") > 0, "the tensor has been read")
        run.send_signal(signal.SIGSTOP)
        save_file({"a.weight": -torch.ones(1, 13)}, tmp_path / "m/model.safetensors")
        run.send_signal(signal.SIGCONT)
        assert b"has changed during the run" in run.communicate()[1]
    assert not (tmp_path / "q/config.json").exists()


def test_there_may_be_more_shards_than_open_files(build_dir, tmp_path):
    write_shards(tmp_path / "m", shards=600, tensors=84, shape=(2, 32))
    for arguments in ("quantize m -o q --scheme=mxfp4", "dequantize q -o back"):
        script = f'ulimit -n 128 && exec "$0" {arguments} --device=cpu'
        subprocess.run(
            ["bash", "-c", script, build_dir / "bin/narrowcast"], cwd=tmp_path, check=True
        )
    assert tensors_in(tmp_path / "back").keys() == tensors_in(tmp_path / "m").keys()
