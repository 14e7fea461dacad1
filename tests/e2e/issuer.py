"""Tokens, and the documents of the OpenID Connect provider that signs them."""

import base64
import json

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding, rsa

YEAR_2100 = 4102444800


def _encoded(raw: bytes) -> str:
    return base64.urlsafe_b64encode(raw).decode().rstrip("=")


class Issuer:
    def __init__(self, url: str) -> None:
        self.url = url
        self.key = rsa.generate_private_key(65537, 2048)

    def documents(self) -> dict[str, bytes]:
        """By the last segment of their path."""
        modulus = self.key.public_key().public_numbers().n
        key = {"kty": "RSA", "kid": "current", "n": _encoded(modulus.to_bytes(256)), "e": "AQAB"}
        discovery = {"issuer": self.url, "jwks_uri": f"{self.url}/keys"}
        return {"openid-configuration": json.dumps(discovery).encode(), "keys": json.dumps({"keys": [key]}).encode()}

    def token(self, kid: str = "current", **claims: object) -> str:
        payload = {"iss": self.url, "aud": "orders", "sub": "ana", "exp": YEAR_2100, **claims}
        signed = ".".join(_encoded(json.dumps(part).encode()) for part in ({"alg": "RS256", "kid": kid}, payload))
        return f"{signed}.{_encoded(self.key.sign(signed.encode(), padding.PKCS1v15(), hashes.SHA256()))}"
