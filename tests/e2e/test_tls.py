import shutil
import socket
import subprocess

import pytest

from harness.processes import wait_until
from narrowcast import Client, Tls, UnavailableError
from tests.support.wire import Stub, cast, failure, wait_until_empty


@pytest.fixture(scope="module")
def pki(tmp_path_factory):
    """Two authorities, each with a server's and a client's certificate."""
    folder = tmp_path_factory.mktemp("pki")

    def issue(name, *options):
        command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
        files = "-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.pem"
        subprocess.run(
            [*command.split(), *files, *options], cwd=folder, check=True, capture_output=True
        )

    for ca in ("old", "new"):
        issue(ca)
        for role in ("server", "client"):
            names = "subjectAltName=IP:127.0.0.1,DNS:narrowcast.test"
            issue(
                f"{ca}-{role}",
                "-CA",
                f"{ca}.pem",
                "-CAkey",
                f"{ca}.key",
                "-addext",
                names,
                "-addext",
                "basicConstraints=CA:FALSE",
            )
    return folder


@pytest.fixture(params=["cpp", "python"])
def connects(request, cli):
    def by_python(address, **files):
        with Client(address, tls=Tls(**files), max_attempts=1) as client:
            try:
                return client.convert([7.5], "int8").tolist() == [7]
            except UnavailableError:
                return False

    def by_cli(address, **files):
        flags = [f"--tls-{name.replace('_', '-')}={value}" for name, value in files.items()]
        done = cli(
            "convert",
            "7.5",
            "--to=int8",
            f"--server={address}",
            "--tls",
            "--attempts=1",
            *flags,
            status=None,
        )
        assert done.returncode == 0 or "is unavailable" in done.stderr
        return done.stdout == b"7\n"

    return by_python if request.param == "python" else by_cli


def identity(pki, name):
    return {"cert": pki / f"{name}.pem", "key": pki / f"{name}.key"}


def server_flags(pki, name):
    return [f"--tls_{flag}={path}" for flag, path in identity(pki, name).items()]


def test_clients_check_the_server_and_probes_need_no_tls(start_server, pki, connects):
    server = start_server(*server_flags(pki, "old-server"), "--health_listen=127.0.0.1:0")
    assert connects(server.address, ca=pki / "old.pem")
    assert connects(server.address, ca=pki / "old.pem", server_name="narrowcast.test")
    assert not connects(server.address, ca=pki / "old.pem", server_name="other.test")
    assert not connects(server.address, ca=pki / "new.pem")
    assert not connects(server.address)
    assert failure(Stub(server.address).convert, cast([1])).startswith("UNAVAILABLE")
    probe = Stub(server.address_of("health"))
    assert probe.is_serving()
    assert failure(probe.convert, cast([1])).startswith("UNIMPLEMENTED")


def test_mutual_tls_admits_only_clients_of_its_authority(start_server, pki, connects):
    server = start_server(*server_flags(pki, "old-server"), f"--tls_client_ca={pki}/new.pem")
    assert connects(server.address, ca=pki / "old.pem", **identity(pki, "new-client"))
    assert not connects(server.address, ca=pki / "old.pem", **identity(pki, "old-client"))
    assert not connects(server.address, ca=pki / "old.pem")


def test_the_server_and_a_live_client_take_up_new_certificates(start_server, pki, tmp_path):
    def install(ca):
        for name in ("", "-server", "-client"):
            for kind in ("pem", "key"):
                shutil.copy(pki / f"{ca}{name}.{kind}", tmp_path / f"now{name}.{kind}")

    def works(client):
        try:
            return bool(client.info())
        except UnavailableError:
            return False

    install("old")
    flags = (
        f"--tls_client_ca={tmp_path}/now.pem",
        "--tls_reload_interval=1s",
        "--max_connection_age=200ms",
    )
    server = start_server(*server_flags(tmp_path, "now-server"), *flags)
    stale = Client(
        server.address, tls=Tls(pki / "old.pem", **identity(pki, "old-client")), max_attempts=1
    )
    live = Client(server.address, tls=Tls(tmp_path / "now.pem", **identity(tmp_path, "now-client")))
    with stale, live:
        assert works(stale)
        assert works(live)
        install("new")
        wait_until(lambda: not works(stale), "the old certificates are refused")
        wait_until(lambda: works(live), "the new ones are used")


@pytest.mark.parametrize("order", [("pem", "key"), ("key", "pem")], ids="-then-".join)
def test_a_certificate_and_its_key_may_be_replaced_in_either_order(
    start_server, pki, tmp_path, connects, order
):
    def install(name, kind):
        shutil.copy(pki / f"{name}.{kind}", tmp_path / f"now.{kind}")

    both = tmp_path / "both.pem"
    both.write_bytes((pki / "old.pem").read_bytes() + (pki / "new.pem").read_bytes())
    for kind in order:
        install("old-server", kind)
    server = start_server(*server_flags(tmp_path, "now"), "--tls_reload_interval=1s")

    def connect_until(condition):
        def connects_and_is_done():
            assert connects(server.address, ca=both)
            return condition()

        wait_until(connects_and_is_done, "the server has read the files")

    install("new-server", order[0])
    connect_until(lambda: server.metric("tls_reload_failures_total") > 0)
    assert connects(server.address, ca=pki / "old.pem")
    assert "not reloaded" in server.log()
    install("new-server", order[1])
    connect_until(lambda: connects(server.address, ca=pki / "new.pem"))


@pytest.mark.native
def test_connections_that_never_finish_a_handshake_are_closed(start_server, pki):
    server = start_server(*server_flags(pki, "old-server"), "--transfer_timeout=1s")
    address = server.address.split(":")
    with socket.create_connection(address), socket.create_connection(address) as halfway:
        halfway.sendall(b"\x16\x03\x01")
        wait_until(lambda: server.metric("inflight_bytes") > 0, "the handshake is charged for")
        wait_until(lambda: server.metric("evicted_connections_total") == 2, "both are closed")
        wait_until_empty(server)


def test_a_silent_connection_does_not_hold_up_the_exit(start_server, pki):
    flags = "--transfer_timeout=1h", "--shutdown_timeout=500ms"
    server = start_server(*server_flags(pki, "old-server"), *flags)
    with socket.create_connection(server.address.split(":")):
        with Client(server.address, tls=Tls(pki / "old.pem")) as later:
            assert later.info()
        assert server.stop() == 0


def test_a_client_with_no_certificate_is_told_that_the_server_may_want_one(start_server, pki, cli):
    server = start_server(*server_flags(pki, "old-server"), f"--tls_client_ca={pki}/old.pem")
    with (
        Client(server.address, tls=Tls(pki / "old.pem"), max_attempts=1) as client,
        pytest.raises(UnavailableError) as caught,
    ):
        client.info()
    flags = f"--server={server.address}", f"--tls-ca={pki}/old.pem", "--attempts=1"
    for message in caught.value.message, cli("info", *flags, status=None).stderr:
        assert "client certificate" in message
        assert "Corruption" not in message


def test_a_plaintext_client_is_told_that_the_server_may_use_tls(start_server, pki, cli, transport):
    server = start_server(*server_flags(pki, "old-server"))
    hint = "if the server uses TLS, so must the client"
    with (
        Client(server.address, max_attempts=1) as client,
        pytest.raises(UnavailableError, match=hint),
    ):
        client.info()
    assert hint in cli("info", f"--server={server.address}", "--attempts=1", status=None).stderr
    if transport == "native":
        assert server.metric("tls_handshake_failures_total") >= 2
        wait_until(lambda: "TLS handshake failed" in server.log(), "it is logged")
