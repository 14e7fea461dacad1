"""HTTP/1.1 on thousands of connections at once, as a client and as the servers around the sidecar."""

import asyncio
import contextlib
import re
import time
from collections.abc import Iterable
from dataclasses import dataclass, field

TIMEOUT_SECONDS = 90
CONTENT_LENGTH = re.compile(rb"\r\ncontent-length: *(\d+)", re.IGNORECASE)
Link = tuple[asyncio.StreamReader, asyncio.StreamWriter]


@dataclass(frozen=True)
class Request:
    path: str
    permitted: bool = True
    """Whether the policy allows it."""
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes = b""

    def head(self) -> bytes:
        headers = {"host": "app", "x-permit": str(int(self.permitted)), "content-length": str(len(self.body))}
        if self.body:
            headers["content-type"] = "application/json"
        lines = [f"{'POST' if self.body else 'GET'} {self.path} HTTP/1.1"]
        lines += [f"{name}: {value}" for name, value in (headers | self.headers).items()]
        return "\r\n".join([*lines, "", ""]).encode()


@dataclass(frozen=True)
class Reply:
    request: Request
    status: int
    """0 if none came."""
    body: bytes
    began: float
    ended: float


async def read_message(reader: asyncio.StreamReader) -> tuple[bytes, bytes]:
    head = await reader.readuntil(b"\r\n\r\n")
    length = CONTENT_LENGTH.search(head)
    return head, await reader.readexactly(int(length[1]) if length else 0)


class Caller:
    """Sends each request on an idle connection, or on a new one."""

    def __init__(self, port: int) -> None:
        self.port = port
        self.idle: list[Link] = []

    async def connect(self, count: int) -> None:
        """Opens connections beforehand, so that a burst really arrives at once."""
        while (missing := min(count - len(self.idle), 100)) > 0:
            self.idle += await asyncio.gather(
                *(asyncio.open_connection("127.0.0.1", self.port) for _ in range(missing))
            )

    async def send(self, request: Request) -> Reply:
        began = time.monotonic()
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                status, body = await self._exchange(request)
        except (OSError, EOFError):
            status, body = 0, b""
        return Reply(request, status, body, began, time.monotonic())

    async def _exchange(self, request: Request) -> tuple[int, bytes]:
        reader, writer = self.idle.pop() if self.idle else await asyncio.open_connection("127.0.0.1", self.port)
        with contextlib.ExitStack() as unless_kept:
            unless_kept.callback(writer.close)
            writer.write(request.head())
            for start in range(0, len(request.body), 1 << 18):
                writer.write(request.body[start : start + (1 << 18)])
                await writer.drain()
            head, body = await read_message(reader)
            if b"connection: close" not in head.lower():
                unless_kept.pop_all()
                self.idle.append((reader, writer))
        return int(head.split()[1]), body

    async def burst(self, requests: list[Request]) -> list[Reply]:
        await self.connect(len(requests))
        return await asyncio.gather(*map(self.send, requests))

    async def paced(self, requests: Iterable[Request], per_second: float) -> list[Reply]:
        """Keeps to the rate whether or not replies come."""
        began = time.monotonic()
        sent = []
        for n, request in enumerate(requests):
            if (early := began + n / per_second - time.monotonic()) > 0:
                await asyncio.sleep(early)
            sent.append(asyncio.create_task(self.send(request)))
        return await asyncio.gather(*sent)

    async def in_turn(self, requests: Iterable[Request], at_once: int = 1) -> list[Reply]:
        remaining = iter(requests)

        async def one_after_another() -> list[Reply]:
            return [await self.send(request) for request in remaining]

        shares = await asyncio.gather(*(one_after_another() for _ in range(at_once)))
        return [reply for share in shares for reply in share]

    def close(self) -> None:
        for _, writer in self.idle:
            writer.close()


class Origin:
    """The application, and what policies call. `/reply` gives `self.reply`, and `/held` waits for `self.released`."""

    def __init__(self) -> None:
        self.reply = b"{}"
        self.released = asyncio.Event()
        self.held = 0
        self.writers: set[asyncio.StreamWriter] = set()

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.writers.add(writer)
        with contextlib.suppress(OSError, EOFError, asyncio.CancelledError), contextlib.closing(writer):
            while True:
                head, _ = await read_message(reader)
                path = head.split()[1]
                if path == b"/held":
                    self.held += 1
                    await self.released.wait()
                body = self.reply if path == b"/reply" else b"{}"
                writer.write(b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\n")
                writer.write(b"content-length: %d\r\n\r\n%b" % (len(body), body))
        self.writers.discard(writer)

    def close(self) -> None:
        self.released.set()
        for writer in self.writers:
            writer.close()
