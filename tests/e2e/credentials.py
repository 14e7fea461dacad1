"""Keys, certificates and tokens, good and bad, made afresh for each run."""

import base64
import datetime
import hmac
import ipaddress
import json
from dataclasses import dataclass

import jwt
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from cryptography.x509.oid import NameOID

PEM = serialization.Encoding.PEM
DER = serialization.Encoding.DER
CA = x509.BasicConstraints(True, None)


def b64(data: bytes | str) -> str:
    return base64.b64encode(data.encode() if isinstance(data, str) else data).decode()


def section(data) -> str:
    raw = data if isinstance(data, bytes) else json.dumps(data).encode()
    return base64.urlsafe_b64encode(raw).decode().rstrip("=")


def token(header, payload, sign) -> str:
    signed = f"{section(header)}.{section(payload)}"
    return f"{signed}.{section(sign(signed.encode()))}"


def hs256(secret: str):
    return lambda message: hmac.digest(secret.encode(), message, "sha256")


def signer(alg: str, key):
    return lambda message: jwt.get_algorithm_by_name(alg).sign(message, key)


def jwk(alg: str, key, /, **members) -> dict:
    return jwt.get_algorithm_by_name(alg).to_jwk(key, as_dict=True) | members


def public_pem(key) -> str:
    return key.public_key().public_bytes(PEM, serialization.PublicFormat.SubjectPublicKeyInfo).decode()


def private_pem(key, form=serialization.PrivateFormat.PKCS8) -> str:
    return key.private_bytes(PEM, form, serialization.NoEncryption()).decode()


def digest_for(key):
    return None if isinstance(key, ed25519.Ed25519PrivateKey) else hashes.SHA256()


def names(*texts: str) -> list[x509.GeneralName]:
    """Each text is taken for the kind of name that it looks like."""

    def name(text):
        if text.startswith("uri:"):
            return x509.UniformResourceIdentifier(text.removeprefix("uri:"))
        if text.startswith("ip:"):
            parse = ipaddress.ip_network if "/" in text else ipaddress.ip_address
            return x509.IPAddress(parse(text.removeprefix("ip:")))
        return x509.RFC822Name(text.removeprefix("mail:")) if text.startswith("mail:") else x509.DNSName(text)

    return [name(text) for text in texts]


def alternative(*texts: str) -> x509.SubjectAlternativeName:
    return x509.SubjectAlternativeName(names(*texts))


@dataclass
class Issued:
    certificate: x509.Certificate
    key: object

    @property
    def pem(self) -> str:
        return self.certificate.public_bytes(PEM).decode()


def issue(name, issuer: Issued | None = None, *extensions, key=None, days=(-1, 30), critical=(), **signing) -> Issued:
    key = key or ec.generate_private_key(ec.SECP256R1())
    subject = name if isinstance(name, x509.Name) else x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])
    start, end = (datetime.datetime.now(datetime.UTC) + datetime.timedelta(days=day) for day in days)
    issuer_name, issuer_key = (issuer.certificate.subject, issuer.key) if issuer else (subject, key)
    builder = x509.CertificateBuilder(issuer_name, subject, key.public_key(), x509.random_serial_number(), start, end)
    for extension in (*extensions, *critical):
        builder = builder.add_extension(extension, critical=extension in critical)
    return Issued(builder.sign(issuer_key, digest_for(issuer_key), **signing), key)
