"""Programs that a test starts on loopback, and stops when it ends."""

import os
import shutil
import socket
import subprocess
import time
import urllib.error
import urllib.request
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any

import pytest

ROOT = Path(__file__).resolve().parents[2]
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
_ports_given: set[int] = set()


def tool(name: str) -> str:
    return shutil.which(name) or pytest.fail(f"{name} is not on PATH: run the tests with tests/e2e/run")


def binary(name: str) -> str:
    built = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"), "debug")
    path = Path(os.environ.get("REGOGATE_BIN_DIR", built), name).resolve()
    return str(path) if path.exists() else pytest.fail(f"{path} is not built: run the tests with tests/e2e/run")


def free_port() -> int:
    while True:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port: int = probe.getsockname()[1]
        if port not in _ports_given:
            _ports_given.add(port)
            return port


def eventually(condition: Callable[[], Any], what: str, seconds: float = 30, pause: float = 0.01) -> Any:
    """Returns the first true value of `condition`, or fails the test."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            pytest.fail(f"waited {seconds} s for {what}")
        time.sleep(pause)
    return value


def http_status(url: str) -> int | None:
    """None if nothing answers."""
    try:
        with DIRECT.open(url, timeout=5) as response:
            return int(response.status)
    except urllib.error.HTTPError as error:
        return error.code
    except OSError:
        return None


def whole_body(handler: BaseHTTPRequestHandler) -> bytes | None:
    """None if the client was stopped while it sent the body. A real server drops such a request too."""
    length = int(handler.headers.get("content-length", 0))
    body = handler.rfile.read(length)
    return body if len(body) == length else None


def accepts(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Process:
    """A running program whose output goes to a file."""

    def __init__(self, command: list[Any], log: Path, **options: Any) -> None:
        self.log = log
        with log.open("wb") as output:
            options = {"stdout": output, "stderr": output, "stdin": subprocess.DEVNULL, **options}
            self.popen = subprocess.Popen([str(part) for part in command], **options)

    def output(self) -> str:
        """While the program runs, a line that it is still writing is left out."""
        has_ended = self.popen.poll() is not None
        text = self.log.read_text(errors="replace")
        return text if has_ended else text[: text.rfind("\n") + 1]

    def wait_until(self, condition: Callable[[], Any], what: str, seconds: float = 60) -> Any:
        def met() -> Any:
            if self.popen.poll() is not None:
                pytest.fail(f"exited with {self.popen.returncode} before {what}:\n{self.output()[-3000:]}")
            return condition()

        return eventually(met, what, seconds)

    def wait_for_output(self, text: str) -> None:
        self.wait_until(lambda: text in self.output(), f"{text!r} in the output", 30)

    def stop(self) -> None:
        self.popen.kill()
        self.popen.wait()
