"""JSON messages, with open files, between the processes of one user."""

import json
import os
import socket
import struct
from collections.abc import Sequence
from typing import Any

MOST_BYTES, MOST_FILES = 2**20, 253  # the second is the kernel's limit
_CREDENTIALS = struct.Struct("3i")  # pid, uid, gid


def new_socket() -> socket.socket:
    return socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)


def is_same_user(connection: socket.socket) -> bool:
    """Anyone on the machine can reach an abstract socket, or take its name."""
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    _, uid, _ = _CREDENTIALS.unpack(credentials)
    return bool(uid == os.geteuid())


def send(connection: socket.socket, message: Any, files: Sequence[int] = ()) -> None:
    socket.send_fds(connection, [json.dumps(message).encode()], files)


def receive(connection: socket.socket) -> tuple[Any, list[int]]:
    data, files, _, _ = socket.recv_fds(connection, MOST_BYTES, MOST_FILES)
    if not data:
        raise ConnectionResetError("the other end is closed")
    return json.loads(data), files


def close_all(files: Sequence[int]) -> None:
    for file in files:
        os.close(file)
