"""A server that writes exactly the bytes that a test gives it, when the test says."""

import json
import socket
import socketserver
import threading
import time
from contextlib import contextmanager

from orchestrator.load.client import run_round
from orchestrator.load.reply import Request
from orchestrator.load.table import tabulate
from orchestrator.load.target import Target
from orchestrator.records.config import Timeouts

HEAD = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
END = b"0\r\n\r\n"
HANG_UP = None


def chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


def event(**fields):
    return f"data: {json.dumps(fields)}\n\n".encode()


def token(text=" a", finish=None):
    return chunk(event(choices=[{"text": text, "finish_reason": finish}]))


def delta(finish=None, **fields):
    return chunk(event(choices=[{"delta": fields, "finish_reason": finish}]))


def usage(output_tokens, input_tokens=3):
    return chunk(event(choices=[], usage={"prompt_tokens": input_tokens, "completion_tokens": output_tokens}))


WHOLE_REPLY = HEAD + token() + token(finish="length") + usage(2) + END


class Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 4096


@contextmanager
def scripted(*steps):
    """Each request gets the steps: bytes to write, seconds to wait, a function to call, or HANG_UP."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while self.request.recv(2**16):
                for step in steps:
                    if step is HANG_UP:
                        return
                    if isinstance(step, bytes):
                        self.request.sendall(step)
                    elif isinstance(step, float):
                        time.sleep(step)
                    elif step(self) is True:
                        return

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield Target(f"http://127.0.0.1:{server.server_address[1]}")
        finally:
            server.shutdown()


def send_round(
    target, count=1, concurrency=None, due_s=None, limit_s=60, blanks=False, timeouts=None, **expected
):
    fields = {
        "wire": target.post_bytes("/v1/completions", b"{}"),
        "output_tokens": 2,
        "input_tokens": 3,
        **expected,
    }
    requests = [Request(**fields, due_s=due) for due in due_s or [None] * count]
    timeouts = Timeouts(**dict.fromkeys(Timeouts.__struct_fields__, 60) | (timeouts or {}))
    return tabulate(run_round(target, requests, concurrency, timeouts, limit_s, blanks), 0, 0, blanks)


def send(target, **settings):
    return send_round(target, **settings).requests
