import base64
import itertools

import pytest

from harness.processes import wait_until
from tests.cluster.kube import ON_CPU, ONE_REPLICA, SERVER
from tests.deploy.certificates import issue

TLS = *ON_CPU, ONE_REPLICA, "--set=tls.secretName=server"
CLIENT_NUMBERS = itertools.count(1)


def trusting(authority):
    return [f"--tls-ca=/secret/{authority}.crt"]


def presenting(client):
    return [f"--tls-cert=/secret/{client}.crt", f"--tls-key=/secret/{client}.key"]


def put_secret(namespace, name, files):
    data = {key: base64.b64encode(content).decode() for key, content in files.items()}
    namespace.apply(
        {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "data": data}
    )


@pytest.fixture
def certify(namespace, tmp_path):
    """Has the authority "old" or "new" issue the server's Secret, as cert-manager would.

    The Secret "client" has both authorities, and a client's certificate from each.
    """

    def read(folder, name):
        return (folder / f"tls.{name}").read_bytes()

    files = {}
    for name in ("old", "new"):
        authority = issue(tmp_path / name)
        client = issue(tmp_path / f"{name}-client", issuer=authority)
        files[f"{name}.crt"] = read(authority, "crt")
        files |= {f"{name}-client.{kind}": read(client, kind) for kind in ("crt", "key")}
    put_secret(namespace, "client", files | {"both.crt": files["old.crt"] + files["new.crt"]})

    def certify(name, clients_from):
        hosts = f"subjectAltName=DNS:narrowcast,DNS:narrowcast.{namespace.name}.svc"
        server = issue(tmp_path / "server", hosts, issuer=tmp_path / name)
        pair = {f"tls.{kind}": read(server, kind) for kind in ("crt", "key")}
        authorities = b"".join(files[f"{authority}.crt"] for authority in clients_from)
        put_secret(namespace, "server", pair | {"ca.crt": authorities})

    return certify


def is_served(namespace, *flags):
    convert = "narrowcast", "convert", "300", "--from=float32", "--to=int8", "--attempts=1"
    name = f"client-{next(CLIENT_NUMBERS)}"
    client = namespace.start(name, *convert, SERVER, *flags, secret="client")
    if client.ending()["exitCode"] != 0:
        assert "is unavailable" in client.log()
        return False
    assert client.log().split()[0] == "127"
    return True


def test_tls_serves_only_clients_that_speak_it_and_trust_the_server(namespace, certify):
    certify("old", clients_from=[])
    namespace.install(*TLS)
    namespace.helm_test()
    assert is_served(namespace, *trusting("old"))
    assert not is_served(namespace, *trusting("new"))
    assert not is_served(namespace)


def test_mutual_tls_follows_a_rotated_secret_with_no_restart_or_failed_call(namespace, certify):
    certify("old", clients_from=["old"])
    # Connections end soon, so that the load has to shake hands with the new certificate too.
    quick = "--set=server.maxConnectionAgeSeconds=5,server.extraArgs={--tls_reload_interval=2s}"
    [server] = namespace.install(*TLS, "--set=tls.requireClientCertificate=true", quick)
    namespace.helm_test()
    assert is_served(namespace, *trusting("old"), *presenting("old-client"))
    assert not is_served(namespace, *trusting("old"), *presenting("new-client"))
    assert not is_served(namespace, *trusting("old"))

    load = namespace.start_load(*trusting("both"), *presenting("old-client"), secret="client")
    server.wait_for_calls()
    certify("new", clients_from=["old", "new"])
    renewed = *trusting("new"), *presenting("new-client")
    wait_until(lambda: is_served(namespace, *renewed), "the new certificate is in use")
    assert not is_served(namespace, *trusting("old"), *presenting("old-client"))
    connections = server.metric("connections_total")
    wait_until(lambda: server.metric("connections_total") > connections + 16, "the load reconnects")
    server.wait_for_calls()
    load.stop_load()
    namespace.helm_test()
    assert server.container()["restartCount"] == 0
