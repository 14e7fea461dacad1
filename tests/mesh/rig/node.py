"""What the stand-in kubelet needs from the machine that it runs on."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

Json = dict[str, Any]

NODE_IP = "10.244.0.1"
API_SERVICE_IP = "10.96.0.1"


@dataclass
class Image:
    entrypoint: list[str]
    # The host's files, by their path in the container.
    files: dict[str, Path] = field(default_factory=dict)
    user: int = 0


class Node(Protocol):
    # Also the name of its network namespace.
    name: str
    folder: Path

    def api(self, method: str, path: str, body: Any = None) -> Json | None: ...
    def image(self, name: str) -> Image: ...
    def hosts(self, namespace: str) -> Path: ...


def until(test: Callable[[], Any], what: str, seconds: float = 120, pause: float = 0.05) -> Any:
    """Returns the first true value of `test`."""
    deadline = time.monotonic() + seconds
    while not (value := test()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {what}")
        time.sleep(pause)
    return value
