"""One non-blocking HTTP(S) connection, whose reads carry the kernel's time of arrival.

The kernel's stamp keeps the client's own scheduling out of the figures. asyncio does not expose it.
"""

import os
import select
import socket
import ssl
import struct
from contextlib import suppress
from time import time_ns
from typing import Any

import httptools

from orchestrator.load.reply import Reply
from orchestrator.load.target import Target
from orchestrator.records.failure import Cause

SO_TIMESTAMPNS = 35  # Linux; the socket module lacks the name
READ_BYTES = 2**16
USUAL_READ_BYTES = 472  # holds an event, and is small enough for Python's fast allocator
_TIMESPEC = struct.Struct("ll")
_ANCILLARY_BYTES = socket.CMSG_SPACE(_TIMESPEC.size)
_unpack_timespec = _TIMESPEC.unpack


class Connection:
    def __init__(self, target: Target, family: int, address: Any, poller: select.epoll) -> None:
        self.socket = socket.socket(family, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMPNS, 1)
        with suppress(BlockingIOError):
            self.socket.connect(address)
        self.fd = self.socket.fileno()
        self.opened_ns = self.read_ns = time_ns()
        self.ready = False  # connected, and past any TLS handshake
        self.requests_sent = 0
        self.reply: Reply | None = None
        self.answered = self.complete = self.keep_alive = False
        self._unsent = memoryview(b"")
        self._parser = httptools.HttpResponseParser(self)
        self._poller, self._interest = poller, select.EPOLLOUT
        self._from_server, self._to_server = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = target.tls and target.tls.wrap_bio(self._from_server, self._to_server, False, target.host)
        poller.register(self.fd, self._interest)

    def send(self, reply: Reply) -> None:
        self.reply, self.answered, self.complete = reply, False, False
        self.requests_sent += 1
        wire = reply.request.wire
        if self._tls:
            self._tls.write(wire)
            wire = self._to_server.read()
        reply.sent_ns = reply.sent_ns or time_ns()  # a request that is sent again keeps its clock
        self._write(wire)

    def on_writable(self) -> None:
        if self.ready:
            self._write(b"")
            return
        code = self.socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
        if code:
            raise OSError(code, os.strerror(code))
        self._shake_hands()

    def on_readable(self, looked_ns: int) -> None:
        """`looked_ns` is the last time at which the client found nothing to read here."""
        received, ancillary, _, _ = self.socket.recvmsg(USUAL_READ_BYTES, _ANCILLARY_BYTES)
        if len(received) == USUAL_READ_BYTES:
            received, ancillary = self._read_the_rest(received, ancillary)
        if not received:
            raise EOFError("the server closed the connection")
        if ancillary:
            seconds, nanoseconds = _unpack_timespec(ancillary[0][2])
            self.read_ns = seconds * 1_000_000_000 + nanoseconds
        else:  # sandboxed kernels do not stamp
            self.read_ns = time_ns()
        if self._tls:
            received = self._decrypt(self._tls, received)
            if not received:
                return
        reply = self.reply
        if reply is None:
            raise EOFError("the server spoke unasked")
        self.answered = True
        before = len(reply.events_ns)
        self._parser.feed_data(received)
        if len(reply.events_ns) - before > 1 or not ancillary:
            lag_ns = max(0, self.read_ns - max(looked_ns, reply.sent_ns))
            reply.worst_read_lag_ns = max(reply.worst_read_lag_ns, lag_ns)
            if not before and reply.events_ns:
                reply.first_read_lag_ns = lag_ns

    def close(self) -> None:
        self._poller.unregister(self.fd)
        self.socket.close()

    # httptools calls the next three.

    def on_headers_complete(self) -> None:
        if self.reply:
            self.reply.status = self._parser.get_status_code()

    def on_body(self, body: bytes) -> None:
        reply = self.reply
        if reply:
            try:
                reply.feed(body, self.read_ns)
            except ValueError as error:
                reply.fail(Cause.REQUEST_FAILED, f"a malformed event: {error}")

    def on_message_complete(self) -> None:
        self.complete = True
        self.keep_alive = self._parser.should_keep_alive() and not self._unsent

    def _read_the_rest(self, received: bytes, ancillary: list[Any]) -> tuple[bytes, list[Any]]:
        with suppress(BlockingIOError):
            rest, later_ancillary, _, _ = self.socket.recvmsg(READ_BYTES, _ANCILLARY_BYTES)
            return received + rest, later_ancillary or ancillary
        return received, ancillary

    def _write(self, more: bytes) -> None:
        unsent = memoryview(bytes(self._unsent) + more) if more else self._unsent
        with suppress(BlockingIOError):
            unsent = unsent[self.socket.send(unsent) :] if unsent else unsent
        self._unsent = unsent
        interest = select.EPOLLIN | (select.EPOLLOUT if unsent else 0)
        if interest != self._interest:
            self._interest = interest
            self._poller.modify(self.fd, interest)

    def _shake_hands(self) -> None:
        with suppress(ssl.SSLWantReadError):
            if self._tls:
                self._tls.do_handshake()
            self.ready = True
        self._write(self._to_server.read())

    def _decrypt(self, tls: ssl.SSLObject, received: bytes) -> bytes:
        self._from_server.write(received)
        if not self.ready:
            self._shake_hands()
        plain = b""
        with suppress(ssl.SSLWantReadError, ssl.SSLZeroReturnError):
            while self.ready and self._from_server.pending:
                more = tls.read(READ_BYTES)
                if not more:
                    break
                plain += more
        return plain
