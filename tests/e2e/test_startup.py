import re
import subprocess

import pytest

from tests.support.wire import Stub, cast


@pytest.fixture
def refusal(build_dir):
    def run(*flags, **env):
        command = [
            build_dir / "bin/narrowcast-server",
            "--listen=127.0.0.1:0",
            "--metrics_listen=",
            *flags,
        ]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60, env=env or None)
        assert done.returncode == 1
        return done.stderr + done.stdout

    return run


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--nonsense", "Unknown command line flag 'nonsense'"),
        ("stray", "'stray' is not a flag"),
        ("--device=tpu", "--device 'tpu' is unknown; use auto, gpu or cpu"),
        ("--max_message_bytes=lots", "'lots' is not a size"),
        ("--max_batch_bytes=1", "--max_batch_bytes is 1B, but must be from 64KiB to 1GiB"),
        (
            "--max_message_bytes=8MiB --max_inflight_bytes=4MiB",
            "cannot be over --max_inflight_bytes",
        ),
        ("--streams=-1", "--streams is -1"),
        ("--drain_delay=-1s", "--drain_delay is -1s"),
        ("--listen=", "--listen is empty"),
        ("--listen=localhost", "write HOST:PORT or unix:PATH"),
        ("--metrics_listen=9464", "write HOST:PORT"),
        ("--tls_cert=a", "--tls_cert and --tls_key go together"),
        ("--tls_cert=missing --tls_key=missing", "cannot read the TLS file missing"),
        ("--tls_cert=/etc/passwd --tls_key=/etc/passwd", "not valid PEM"),
        ("--region_dir=/tmp", "--region_dir needs a unix:PATH"),
    ],
)
def test_a_bad_flag_stops_start_up(refusal, flags, message):
    assert message in refusal(*flags.split())


def test_an_address_in_use_stops_start_up(start_server, refusal, tmp_path):
    first = start_server(f"--listen=127.0.0.1:0,unix:{tmp_path}/socket")
    for address in first.addresses:
        assert f"cannot listen on '{address}': it is in use" in refusal(f"--listen={address}")
        assert Stub(address).convert(cast([1])).output.data == b"\1"
    assert "it is in use" in refusal(f"--metrics_listen={first.address_of('metrics')}")


def test_the_socket_of_a_killed_server_is_taken_over(start_server, tmp_path):
    first = start_server(f"--listen=unix:{tmp_path}/socket")
    first.child.kill()
    first.child.wait()
    assert Stub(start_server(f"--listen={first.address}").address).is_serving()


def test_with_no_gpu_auto_says_so_and_gpu_refuses(start_server, refusal):
    log = start_server("--device=auto", env={"CUDA_VISIBLE_DEVICES": ""}).log()
    assert "found no GPU" in log
    assert "using cpu" in log
    assert "set to gpu, but there is none" in refusal("--device=gpu", CUDA_VISIBLE_DEVICES="")


def test_the_manual_lists_every_flag_and_metric(root, refusal, start_server, build_dir):
    manual = (root / "docs/operations.md").read_text()
    flags = set(re.findall(r"^    (--\w+) \(", refusal("--help"), re.MULTILINE))
    assert flags == set(re.findall(r"^\| `(--\w+)`", manual, re.MULTILINE))
    server = start_server(
        program="faulty-server", env={"LD_LIBRARY_PATH": str(build_dir / "fake_nvml")}
    )
    metrics = set(re.findall(r"^# TYPE (narrowcast_\w+)", server.scrape(), re.MULTILINE))
    assert metrics == set(re.findall(r"^\| `(narrowcast_\w+)`", manual, re.MULTILINE))
