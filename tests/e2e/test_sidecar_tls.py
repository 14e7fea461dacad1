"""HTTPS on the sidecar's HTTP port."""

import contextlib
import datetime
import http.client
import ssl

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from mounts import Mount
from processes import eventually, free_port
from sidecar import SAMPLE, Sidecar


def self_signed() -> dict[str, str]:
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=localhost")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), now - day, now + day)
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), critical=False)
    return {
        "tls.crt": builder.sign(key, hashes.SHA256()).public_bytes(Encoding.PEM).decode(),
        "tls.key": key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode(),
    }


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
    first, second = self_signed(), self_signed()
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
    server = self_signed()
    known, stranger = Mount(tmp_path / "known", self_signed()), Mount(tmp_path / "stranger", self_signed())
    _, port = serve(
        spawn, Mount(tmp_path / "tls", server), "--authentication=tls", f"--tls-ca-cert-file={known.path}/tls.crt"
    )
    assert [is_served(port, server, client) for client in [known, stranger, None]] == [True, False, False]
