"""A gRPC client for Check alone, light enough to keep a fast server busy from one core.

It speaks just the HTTP/2 that this takes, and holds each verdict against the workload's.
"""

import math
import select
import socket
import struct
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from checks import Check

IN_FLIGHT = 32
PATIENCE_SECONDS = 30
LONGEST_CALL_SECONDS = 120
HEAD = struct.Struct(">IBI")  # Length and type, flags, stream.
DATA, HEADERS, RST_STREAM, SETTINGS, PING, GOAWAY, WINDOW_UPDATE = 0, 1, 3, 4, 6, 7, 8
END_STREAM = ACK = 1
END_HEADERS = 4
MAX_FRAME = 16384
FIRST_WINDOW = 65535
GRANT = 1 << 28
REQUEST_HEADERS = {
    b":method": b"POST",
    b":scheme": b"http",
    b":authority": b"localhost",
    b":path": b"/envoy.service.auth.v3.Authorization/Check",
    b"te": b"trailers",
    b"content-type": b"application/grpc",
}
# As Envoy does, the first call puts its headers in HPACK's table, and later ones name them by position.
SPELT_OUT = b"".join(b"@%c%b%c%b" % (len(name), name, len(value), value) for name, value in REQUEST_HEADERS.items())
BY_POSITION = bytes(reversed(range(0x80 + 62, 0x80 + 62 + len(REQUEST_HEADERS))))

Call = tuple[bytes, bool]


class Failed(Exception):
    """The measurement cannot go on."""


def prepared(checks: Iterable[Check], *, all_allowed: bool = False) -> list[Call]:
    """Each request as a gRPC message, with its verdict."""
    encoded = [(one.protobuf(), one.allowed or all_allowed) for one in checks]
    if any(len(request) + 5 > FIRST_WINDOW for request, _ in encoded):
        raise Failed(f"this client sends requests of at most {FIRST_WINDOW} bytes")
    return [(b"\0" + len(request).to_bytes(4) + request, allowed) for request, allowed in encoded]


def frame(kind: int, flags: int, stream: int, payload: bytes = b"") -> bytes:
    return HEAD.pack(len(payload) << 8 | kind, flags, stream) + payload


@dataclass
class Run:
    seconds: float = 0
    latencies: list[float] = field(default_factory=list)
    """In seconds, one for each call."""
    wrong: int = 0

    @property
    def rate(self) -> float:
        return len(self.latencies) / self.seconds

    def percentiles(self) -> list[float]:
        """p50, p99 and p99.9, in milliseconds."""
        ordered = sorted(self.latencies)
        return [ordered[math.ceil(len(ordered) * share) - 1] * 1e3 for share in (0.5, 0.99, 0.999)]


class Client:
    ALLOWED = b"\x0a\x00"
    """How a CheckResponse that allows starts: its status comes first, and is empty when its code is OK."""

    def __init__(self, port: int) -> None:
        self.socket = socket.create_connection(("127.0.0.1", port), timeout=PATIENCE_SECONDS)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.outgoing = [b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", frame(SETTINGS, 0, 0)]
        self.incoming = b""
        self.may_send = self.may_receive = FIRST_WINDOW
        self.started = self.answered = 0
        self.waiting: dict[int, tuple[float, bool]] = {}
        self.last_response = b""

    def run(self, calls: list[Call], *, count: float = math.inf, seconds: float = math.inf, rate: float = 0) -> Run:
        """Goes round `calls` for `count` calls or `seconds`, flat out or at `rate`.

        At a rate, a call's latency counts from when it was due, so a server that falls behind cannot hide it.
        """
        run = self._run(calls, count, seconds, rate)
        if run.wrong:
            raise Failed(f"{run.wrong} of {len(run.latencies)} Checks got the wrong verdict")
        return run

    def allows(self, check: Check) -> bool:
        return not self._run(prepared([check], all_allowed=True), 1, math.inf, 0).wrong

    def ask(self, request: bytes, may_wait: Callable[[], bool]) -> bytes | None:
        """One call's CheckResponse, which is empty for a gRPC error. After None, the client is of no more use."""
        self.last_response, deadline = b"", time.monotonic() + LONGEST_CALL_SECONDS
        self.waiting[self._start(request)] = (0, True)
        while self.waiting:
            self.socket.sendall(b"".join(self.outgoing))
            self.outgoing.clear()
            if select.select([self.socket], [], [], 0.02)[0]:
                self._receive(Run())
            elif not may_wait() or time.monotonic() > deadline:
                return None
        self.answered = self.started
        return self.last_response

    def _run(self, calls: list[Call], count: float, seconds: float, rate: float) -> Run:
        run, sent = Run(), 0
        began = heard = time.perf_counter()
        # However short the run, it has one call.
        while (
            sending := ((now := time.perf_counter()) - began < seconds or not sent) and sent < count
        ) or self.waiting:
            while sending and sent < count and len(self.waiting) < IN_FLIGHT:
                request, allowed = calls[self.started % len(calls)]
                due = began + sent / rate if rate else now
                if due > now or len(request) > self.may_send:
                    break
                self.waiting[self._start(request)] = (due, allowed)
                sent += 1
            if self.outgoing:
                self.socket.sendall(b"".join(self.outgoing))
                self.outgoing.clear()
            # At a rate it polls without sleeping, since waking up would take longer than a Check.
            if select.select([self.socket], [], [], 0 if rate else 1)[0]:
                self._receive(run)
                heard = now
            elif now - heard > PATIENCE_SECONDS:
                raise Failed(f"the server was silent for {PATIENCE_SECONDS} s")
        if self.answered != self.started:
            raise Failed(f"{self.started - self.answered} calls ended in a gRPC error")
        run.seconds = time.perf_counter() - began
        return run

    def _start(self, request: bytes) -> int:
        stream = 2 * self.started + 1
        self.outgoing.append(frame(HEADERS, END_HEADERS, stream, BY_POSITION if self.started else SPELT_OUT))
        self.started += 1
        self.may_send -= len(request)
        while len(request) > MAX_FRAME:
            self.outgoing.append(frame(DATA, 0, stream, request[:MAX_FRAME]))
            request = request[MAX_FRAME:]
        self.outgoing.append(frame(DATA, END_STREAM, stream, request))
        return stream

    def _receive(self, run: Run) -> None:
        if not (more := self.socket.recv(1 << 16)):
            raise Failed("the server closed the connection")
        now, received, start = time.perf_counter(), self.incoming + more, 0
        while start + HEAD.size <= len(received):
            word, flags, stream = HEAD.unpack_from(received, start)
            kind, payload = word & 0xFF, start + HEAD.size
            if (end := payload + (word >> 8)) > len(received):
                break
            if kind == HEADERS:
                if flags & END_STREAM:
                    run.latencies.append(now - self.waiting.pop(stream)[0])
            elif kind == DATA and end > payload:
                self.last_response = received[payload + 5 : end]
                run.wrong += self.last_response.startswith(self.ALLOWED) != self.waiting[stream][1]
                self.answered += 1
                self.may_receive -= end - payload
            else:
                self._control(kind, flags, stream, received[payload:end])
            start = end
        self.incoming = received[start:]
        if self.may_receive < GRANT:
            self.may_receive += GRANT
            self.outgoing.append(frame(WINDOW_UPDATE, 0, 0, GRANT.to_bytes(4)))

    def _control(self, kind: int, flags: int, stream: int, payload: bytes) -> None:
        if kind == WINDOW_UPDATE and stream == 0:
            self.may_send += int.from_bytes(payload)
        elif kind in (PING, SETTINGS) and not flags & ACK:
            self.outgoing.append(frame(kind, ACK, 0, payload if kind == PING else b""))
        elif kind == GOAWAY or (kind == RST_STREAM and stream in self.waiting):
            raise Failed(f"the server refused a call or the connection: {payload!r}")
