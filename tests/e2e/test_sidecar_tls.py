"""TLS on the sidecar's ports."""

import contextlib
import http.client
import ssl

import grpc
import pytest
from certificates import self_signed
from mounts import Mount
from processes import eventually, free_port
from sidecar import CHECK, SAMPLE, Sidecar


def is_served(port: int, server: dict[str, str], client: Mount | None = None) -> bool:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(cadata=server["tls.crt"])
    if client:
        context.load_cert_chain(client.path / "tls.crt", client.path / "tls.key")
    with contextlib.closing(http.client.HTTPSConnection("localhost", port, timeout=30, context=context)) as connection:
        try:
            connection.request("GET", "/health")
            return connection.getresponse().status == 200
        except OSError:
            return False


def serve(spawn, mount: Mount, *flags) -> tuple[Sidecar, int]:
    port = free_port()
    files = [f"--tls-cert-file={mount.path}/tls.crt", f"--tls-private-key-file={mount.path}/tls.key"]
    return Sidecar(spawn, [f"--addr=127.0.0.1:{port}", *files, *flags, *SAMPLE]), port


def test_a_swapped_certificate_is_served_and_a_mismatched_one_is_not(spawn, tmp_path):
    first, second = self_signed("localhost"), self_signed("localhost")
    mount = Mount(tmp_path / "tls", first)
    sidecar, port = serve(spawn, mount)
    assert is_served(port, first)
    mount.swap(first | {"tls.crt": second["tls.crt"]})
    sidecar.process.wait_for_output("The TLS files did not load")
    assert is_served(port, first)
    mount.swap(second)
    eventually(lambda: is_served(port, second), "the new certificate")
    assert not is_served(port, first)


def test_clients_must_show_a_certificate_when_asked_to(spawn, tmp_path):
    server = self_signed("localhost")
    known, stranger = (
        Mount(tmp_path / "known", self_signed("localhost")),
        Mount(tmp_path / "stranger", self_signed("localhost")),
    )
    _, port = serve(
        spawn, Mount(tmp_path / "tls", server), "--authentication=tls", f"--tls-ca-cert-file={known.path}/tls.crt"
    )
    assert [is_served(port, server, client) for client in [known, stranger, None]] == [True, False, False]


def test_tls_on_the_grpc_port(spawn, tmp_path):
    server, client = (Mount(tmp_path / name, self_signed("localhost")).path for name in ["server", "client"])
    files = {"cert": server / "tls.crt", "private-key": server / "tls.key", "ca-cert": client / "tls.crt"}
    flags = [f"--set=plugins.envoy_ext_authz_grpc.tls-{name}-file={path}" for name, path in files.items()]
    sidecar = Sidecar(spawn, [*SAMPLE, *flags])

    def check(*identity):
        credentials = grpc.ssl_channel_credentials(*(path.read_bytes() for path in [server / "tls.crt", *identity]))
        options = [("grpc.enable_http_proxy", 0), ("grpc.ssl_target_name_override", "localhost")]
        with grpc.secure_channel(f"127.0.0.1:{sidecar.grpc_port}", credentials, options) as channel:
            return channel.unary_unary(CHECK)(b"", 30)

    assert b"sign in first" in check(client / "tls.key", client / "tls.crt")
    for refused in [check, sidecar.check]:
        with pytest.raises(grpc.RpcError):
            refused()
