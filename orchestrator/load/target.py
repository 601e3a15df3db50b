"""A server to talk to, and the plain requests around a measurement. Never through a proxy."""

import http.client
import json
import socket
import ssl
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from urllib.parse import SplitResult, quote, urlsplit

GET_TIMEOUT_S = 10
MAX_PAGE_BYTES = 2**26


class StatusError(OSError):
    def __init__(self, request: str, http_status: int) -> None:
        super().__init__(f"{request}: HTTP {http_status}")
        self.http_status = http_status


@dataclass(frozen=True)
class Target:
    url: str
    api_key: str | None = field(default=None, repr=False)

    @cached_property
    def address(self) -> SplitResult:
        return urlsplit(self.url.rstrip("/").removesuffix("/v1"))

    @cached_property
    def tls(self) -> ssl.SSLContext | None:
        return ssl.create_default_context() if self.address.scheme == "https" else None

    @property
    def host(self) -> str:
        return self.address.hostname or ""

    @property
    def port(self) -> int:
        return self.address.port or (443 if self.tls else 80)

    @property
    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.api_key}"} if self.api_key else {}

    def path(self, route: str) -> str:
        return quote(self.address.path, safe="/%:@") + route

    def post_bytes(self, route: str, body: bytes) -> bytes:
        """A whole HTTP request, so that nothing is left to encode once the clock runs."""
        headers = {
            "Host": self.address.netloc,
            "Content-Type": "application/json",
            "Content-Length": len(body),
        }
        lines = "".join(f"{name}: {value}\r\n" for name, value in {**headers, **self.headers}.items())
        return f"POST {self.path(route)} HTTP/1.1\r\n{lines}\r\n".encode() + body

    def get(self, route: str) -> bytes:
        """Raises OSError unless the server answers 200."""
        return self._request("GET", route, None, GET_TIMEOUT_S)

    def post(self, route: str, content: dict[str, Any], timeout_s: float) -> None:
        self._request("POST", route, json.dumps(content), timeout_s)

    def _request(self, method: str, route: str, body: str | None, timeout_s: float) -> bytes:
        """`timeout_s` is for the whole reply, however slowly it keeps coming."""
        connection = (
            http.client.HTTPSConnection(self.host, self.port, timeout=timeout_s, context=self.tls)
            if self.tls
            else http.client.HTTPConnection(self.host, self.port, timeout=timeout_s)
        )
        with closing(connection):
            connection.connect()
            with _cut_after(timeout_s, connection.sock, f"{method} {route}"):
                try:
                    connection.request(
                        method, self.path(route), body, {"Content-Type": "application/json", **self.headers}
                    )
                    response = connection.getresponse()
                    content = response.read(MAX_PAGE_BYTES + 1)
                except http.client.HTTPException as error:
                    raise OSError(f"{method} {route}: {error!r}") from None
        if response.status != 200:
            raise StatusError(f"{method} {route}", response.status)
        if len(content) > MAX_PAGE_BYTES or response.length:
            raise OSError(f"{method} {route}: the reply is too long, or was cut short")
        return content

    def get_json(self, route: str) -> dict[str, Any]:
        """Empty if the server has no such page."""
        try:
            reply = json.loads(self.get(route))
        except (OSError, ValueError):
            return {}
        return reply if isinstance(reply, dict) else {}


@contextmanager
def _cut_after(timeout_s: float, connected: socket.socket, request: str) -> Iterator[None]:
    """A socket's own timeout starts again with each byte."""
    was_cut = threading.Event()

    def cut() -> None:
        was_cut.set()
        with suppress(OSError):
            socket.socket.shutdown(connected, socket.SHUT_RDWR)  # beneath any TLS, which is not thread-safe

    timer = threading.Timer(timeout_s, cut)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        if was_cut.is_set():
            raise TimeoutError(f"{request}: no whole reply within {timeout_s:g} s")
