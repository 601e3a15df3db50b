"""Frames server-sent events from bytes, however the network splits them."""

from codecs import BOM_UTF8

MAX_EVENT_BYTES = 2**24


class EventFramer:
    __slots__ = ("_after_cr", "_pending")

    def __init__(self) -> None:
        self._pending = b""
        self._after_cr = False

    @property
    def holds_plain_json(self) -> bool:
        """As when a server ignores `stream`."""
        return self._pending.lstrip().startswith(b"{")

    def feed(self, received: bytes) -> list[bytes]:
        """The data of each event that `received` completes."""
        if self._after_cr or 13 in received:  # CR and CRLF also end a line
            second_half_of_crlf = self._after_cr and received.startswith(b"\n")
            self._after_cr = received.endswith(b"\r")
            received = received[second_half_of_crlf:].replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        elif not self._pending:
            line, _, rest = received.partition(b"\n")
            if rest == b"\n" and line[:6] == b"data: ":  # nearly every read: exactly one event
                return [line[6:]]
        *events, self._pending = (self._pending + received).split(b"\n\n")
        if len(self._pending) > MAX_EVENT_BYTES:
            raise ValueError(f"an event is longer than {MAX_EVENT_BYTES} bytes")
        return [data for data in map(_data, events) if data]


def _data(event: bytes) -> bytes:
    fields = (line.partition(b":") for line in event.removeprefix(BOM_UTF8).split(b"\n"))
    return b"\n".join(value.removeprefix(b" ") for name, _, value in fields if name == b"data")
