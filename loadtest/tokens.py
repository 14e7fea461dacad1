"""An issuer of signed tokens, with a key that lasts for one run."""

import base64
import json
from typing import Any

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa, utils

ISSUER = "https://login.example.org"
YEAR_2100 = 4102444800


def encoded(raw: bytes) -> str:
    return base64.urlsafe_b64encode(raw).decode().rstrip("=")


class Issuer:
    def __init__(self, algorithm: str) -> None:
        self.header = {"alg": algorithm, "kid": "current"}
        self.key = (
            rsa.generate_private_key(65537, 2048) if algorithm == "RS256" else ec.generate_private_key(ec.SECP256R1())
        )

    def key_set(self) -> str:
        public = self.key.public_key().public_numbers()
        if isinstance(public, rsa.RSAPublicNumbers):
            key = {"kty": "RSA", "n": encoded(public.n.to_bytes(256)), "e": encoded(public.e.to_bytes(3))}
        else:
            key = {
                "kty": "EC",
                "crv": "P-256",
                "x": encoded(public.x.to_bytes(32)),
                "y": encoded(public.y.to_bytes(32)),
            }
        return json.dumps({"keys": [key | self.header]})

    def token(self, claims: dict[str, Any]) -> str:
        claims = {"iss": ISSUER, "aud": "library", "exp": YEAR_2100, **claims}
        signed = ".".join(encoded(json.dumps(part).encode()) for part in (self.header, claims))
        if isinstance(self.key, rsa.RSAPrivateKey):
            signature = self.key.sign(signed.encode(), padding.PKCS1v15(), hashes.SHA256())
        else:
            pair = utils.decode_dss_signature(self.key.sign(signed.encode(), ec.ECDSA(hashes.SHA256())))
            signature = b"".join(half.to_bytes(32) for half in pair)
        return f"{signed}.{encoded(signature)}"
