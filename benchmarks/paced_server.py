"""A streaming server that knows its own timing: ground truth for a benchmark client.

Token i is due TTFT + i x TPOT after the kernel received the request, and is one write. GET /truth
reports what really happened since it was last asked. Arrivals carry the kernel's stamp, so the server's
own delay in reading a burst is part of the truth, and no client is blamed for it.
"""

import argparse
import heapq
import json
import resource
import select
import socket
import struct
from contextlib import suppress
from itertools import count
from statistics import fmean
from time import time_ns

import httptools

SO_TIMESTAMPNS = 35
WRITES_PER_POLL = 32
HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"


def chunk(data: str) -> bytes:
    event = f"data: {data}\n\n".encode()
    return b"%x\r\n%b\r\n" % (len(event), event)


def event(choices: list[dict[str, object]], **fields: object) -> bytes:
    common = {
        "id": "cmpl-a2c3b54dbf432eaa",
        "object": "text_completion",
        "created": 1798896853,
        "model": "paced",
    }
    return chunk(json.dumps({**common, "choices": choices, **fields}, separators=(",", ":")))


CHOICE = {"index": 0, "text": " the", "logprobs": None, "finish_reason": None, "stop_reason": None}
TOKEN, LAST_TOKEN = event([CHOICE]), event([CHOICE | {"finish_reason": "length"}])


def prompt_tokens(request: dict) -> int:
    """One for each id, word or image."""
    prompt = request.get("prompt")
    if prompt:
        return len(prompt.split() if isinstance(prompt, str) else prompt)
    tokens = 0
    for message in request["messages"]:
        content = message["content"]
        parts = [{"text": content}] if isinstance(content, str) else content
        tokens += sum(len(part.get("text", "image").split()) for part in parts)
    return tokens


class Peer:
    def __init__(self, connection: socket.socket, server: "Server") -> None:
        self.socket, self.server = connection, server
        self.parser = httptools.HttpRequestParser(self)
        self.url = self.body = self.ending = b""
        self.began_ns = self.arrived_ns = self.first_ns = self.tokens = self.sent = 0

    def on_url(self, url: bytes) -> None:
        self.url, self.body = url, bytearray()
        self.began_ns = self.arrived_ns  # a large request's upload is part of its TTFT

    def on_body(self, body: bytes) -> None:
        self.body += body

    def on_message_complete(self) -> None:
        if not self.url.endswith(b"/completions"):
            page = self.server.truth() if self.url == b"/truth" else {"data": [{"id": "paced"}]}
            status = b"200 OK" if self.url in (b"/truth", b"/v1/models", b"/health") else b"404 Not Found"
            body = json.dumps(page).encode()
            self.socket.sendall(b"HTTP/1.1 %b\r\nContent-Length: %d\r\n\r\n%b" % (status, len(body), body))
            return
        request = json.loads(self.body)
        self.tokens, self.sent = request["max_tokens"], 0
        usage = {"prompt_tokens": prompt_tokens(request)}
        usage |= {"completion_tokens": self.tokens, "total_tokens": usage["prompt_tokens"] + self.tokens}
        self.ending = LAST_TOKEN + event([], usage=usage) + chunk("[DONE]") + b"0\r\n\r\n"
        self.socket.sendall(HEAD)
        heapq.heappush(
            self.server.due, (self.arrived_ns + self.server.ttft_ns, next(self.server.order), self)
        )


class Server:
    def __init__(self, ttft_ms: float, tpot_ms: float) -> None:
        self.ttft_ns, self.tpot_ns = int(ttft_ms * 1e6), int(tpot_ms * 1e6)
        self.due: list[tuple[int, int, Peer]] = []
        self.order = count()
        self.finished_ms: list[tuple[float, float]] = []
        self.listener = socket.create_server(("127.0.0.1", 0), backlog=4096)
        self.listener.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMPNS, 1)  # accepted sockets inherit both
        self.listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def truth(self) -> dict[str, object]:
        finished, self.finished_ms = self.finished_ms, []
        means = [fmean(column) for column in zip(*finished, strict=True)]
        return {
            "completed": len(finished),
            **dict(zip(("mean_ttft_ms", "mean_tpot_ms"), means, strict=False)),
        }

    def serve(self) -> None:
        poller, peers = select.epoll(), {}
        poller.register(self.listener, select.EPOLLIN)
        while True:
            wait_s = max(0, self.due[0][0] - time_ns()) / 1e9 if self.due else None
            for fd, _ in poller.poll(wait_s):
                if fd == self.listener.fileno():
                    connection = self.listener.accept()[0]
                    peers[connection.fileno()] = Peer(connection, self)
                    poller.register(connection, select.EPOLLIN)
                elif not self._read(peers[fd]):
                    peers.pop(fd).socket.close()
            with suppress(OSError):
                self._write_what_is_due()

    def _read(self, peer: Peer) -> bool:
        with suppress(OSError):
            received, stamp, _, _ = peer.socket.recvmsg(2**16, 64)
            if received:
                seconds, nanoseconds = struct.unpack("ll", stamp[0][2]) if stamp else (0, time_ns())
                peer.arrived_ns = seconds * 10**9 + nanoseconds
                peer.parser.feed_data(received)
                return True
        return False

    def _write_what_is_due(self) -> None:
        for _ in range(WRITES_PER_POLL):
            if not self.due or self.due[0][0] > (now_ns := time_ns()):
                return
            due_ns, order, peer = heapq.heappop(self.due)
            peer.sent += 1
            peer.socket.sendall(TOKEN if peer.sent < peer.tokens else peer.ending)
            if peer.sent == 1:
                peer.first_ns = now_ns
            if peer.sent < peer.tokens:
                heapq.heappush(self.due, (due_ns + self.tpot_ns, order, peer))
            elif peer.tokens > 1:  # a probe asks for one token, and is not timed
                tpot_ns = (now_ns - peer.first_ns) / (peer.tokens - 1)
                self.finished_ms.append(((peer.first_ns - peer.began_ns) / 1e6, tpot_ns / 1e6))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ttft-ms", type=float, default=50)
    parser.add_argument("--tpot-ms", type=float, default=10)
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    paced = Server(**vars(parser.parse_args()))
    print(f"http://127.0.0.1:{paced.listener.getsockname()[1]}", flush=True)
    paced.serve()
