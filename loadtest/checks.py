"""CheckRequests like those of an Istio sidecar, as protobuf for our own client and as JSON for ghz."""

import random
from dataclasses import dataclass
from typing import Any

SERVICE = "library.books.svc.cluster.local:8080"
WORKLOAD = "spiffe://cluster.local/ns/books/sa/library"


def varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + varint(number >> 7)


def message(fields: dict[int, Any]) -> bytes:
    """Protobuf from field numbers. A dict is a message, and a list is a repeated field."""
    encoded = bytearray()
    for number, values in fields.items():
        for value in values if isinstance(values, list) else [values]:
            if isinstance(value, int):
                encoded += varint(number << 3) + varint(value)
            elif payload := message(value) if isinstance(value, dict) else value.encode():
                encoded += varint(number << 3 | 2) + varint(len(payload)) + payload
    return bytes(encoded)


@dataclass
class Peer:
    address: str
    port: int
    principal: str

    def fields(self) -> dict[int, Any]:
        return {1: {1: {2: self.address, 3: self.port}}, 4: self.principal}

    def json(self) -> dict[str, Any]:
        socket = {"address": self.address, "portValue": self.port}
        return {"address": {"socketAddress": socket}, "principal": self.principal}


DESTINATION = Peer("203.0.113.9", 8080, WORKLOAD)


@dataclass
class Check:
    method: str
    path: str
    headers: dict[str, str]
    body: str
    source: Peer
    allowed: bool
    """What the workload's policy decides."""

    def protobuf(self) -> bytes:
        headers = [{1: name, 2: value} for name, value in self.headers.items()]
        http = {2: self.method, 3: headers, 4: self.path, 5: SERVICE, 6: "http", 9: len(self.body)}
        http |= {10: "HTTP/1.1", 11: self.body}
        return message({1: {1: self.source.fields(), 2: DESTINATION.fields(), 4: {2: http}}})

    def json(self) -> dict[str, Any]:
        http = {"method": self.method, "headers": self.headers, "path": self.path, "host": SERVICE, "scheme": "http"}
        http |= {"size": str(len(self.body)), "protocol": "HTTP/1.1", "body": self.body}
        peers = {"source": self.source.json(), "destination": DESTINATION.json()}
        return {"attributes": {**peers, "request": {"http": http}}}


def check(
    rng: random.Random,
    line: str,
    headers: dict[str, str],
    *,
    allowed: bool,
    body: str = "",
    caller: str = "ns/edge/sa/ingress",
) -> Check:
    """`line` is a method and a path. No two results have the same ids."""
    method, path = line.split()
    source = Peer(f"198.51.100.{rng.randint(1, 254)}", rng.randint(32768, 60999), f"spiffe://cluster.local/{caller}")
    usual = {":authority": SERVICE, ":method": method, ":path": path, ":scheme": "http"} | {
        "accept": "application/json, text/plain;q=0.9",
        "accept-language": "en-GB,en;q=0.8",
        "traceparent": f"00-{rng.randbytes(16).hex()}-{rng.randbytes(8).hex()}-00",
        "user-agent": "library-app/4.12.0 (Android 15; Pixel 9) okhttp/4.12.0",
        "x-envoy-attempt-count": "1",
        "x-forwarded-client-cert": f"By={WORKLOAD};Hash={rng.randbytes(32).hex()};URI={source.principal}",
        "x-forwarded-proto": "https",
        "x-request-id": "-".join(rng.randbytes(size).hex() for size in (4, 2, 2, 2, 6)),
    }
    if body:
        usual |= {"content-length": str(len(body)), "content-type": "application/json"}
    return Check(method, path, usual | headers, body, source, allowed)
