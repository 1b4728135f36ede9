import re
import socket
import subprocess
from contextlib import suppress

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
        ("--transport=quic", "--transport 'quic' is unknown; use native or grpc"),
        ("--log_level=loud", "--log_level 'loud' is unknown"),
        ("--log_format=xml", "--log_format 'xml' is unknown"),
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


def test_a_server_removes_its_socket_and_never_another_file(start_server, refusal, tmp_path):
    path = tmp_path / "socket"
    assert start_server(f"--listen=unix:{path}").stop() == 0
    assert not path.exists()
    path.write_text("precious")
    assert "cannot listen" in refusal(f"--listen=unix:{path}")
    assert path.read_text() == "precious"


def test_a_name_is_served_on_its_addresses(start_server):
    port = start_server("--listen=localhost:0").address.removeprefix("localhost:")
    for *_, (host, *_) in socket.getaddrinfo("localhost", port, type=socket.SOCK_STREAM):
        if is_usable(host):
            assert Stub(f"[{host}]:{port}" if ":" in host else f"{host}:{port}").is_serving()


def is_usable(host):
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with suppress(OSError), socket.create_server((host, 0), family=family):
        return True
    return False


def test_metrics_are_served_over_ipv6(start_server):
    if not is_usable("::1"):
        pytest.skip("no IPv6")
    assert start_server("--metrics_listen=[::1]:0").metric("ready") == 1


def test_with_no_gpu_auto_says_so_and_gpu_refuses(start_server, refusal):
    log = start_server("--device=auto", env={"CUDA_VISIBLE_DEVICES": ""}).log()
    assert "found no GPU" in log
    assert "using cpu" in log
    assert "set to gpu, but there is none" in refusal("--device=gpu", CUDA_VISIBLE_DEVICES="")


@pytest.mark.native
def test_the_manual_lists_every_flag_and_metric(root, refusal, start_server, build_dir):
    manual = (root / "docs/operations.md").read_text()
    flags = set(re.findall(r"^    (--\w+) \(", refusal("--help"), re.MULTILINE))
    assert flags == set(re.findall(r"^\| `(--\w+)`", manual, re.MULTILINE))
    server = start_server(
        program="faulty-server", env={"LD_LIBRARY_PATH": str(build_dir / "fake_nvml")}
    )
    metrics = set(re.findall(r"^# TYPE (narrowcast_\w+)", server.scrape(), re.MULTILINE))
    assert metrics == set(re.findall(r"^\| `(narrowcast_\w+)`", manual, re.MULTILINE))
