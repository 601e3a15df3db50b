"""Asks a fork server for a launch."""

import os
import select
import signal
import socket
import subprocess
from collections.abc import Mapping, Sequence
from typing import Any

from orchestrator.worker.forking.messages import is_same_user, new_socket, receive, send

ANSWER_S = 30


class ForkRefused(Exception):
    """A plain start may still work."""


def ask(
    address: str, request: dict[str, Any], files: Sequence[int], timeout_s: float
) -> tuple[socket.socket, Any]:
    connection = new_socket()
    try:
        connection.settimeout(timeout_s)
        connection.connect(address)
        if not is_same_user(connection):
            raise PermissionError("it is another user's")
        send(connection, request, files)
        answer, _ = receive(connection)
    except OSError as error:
        answer = {"refusal": f"the fork server does not answer: {error.strerror or error}"}
    if answer.get("refusal"):
        connection.close()
        raise ForkRefused(answer["refusal"])
    return connection, answer


class ForkedGuard:
    """A guard that a fork server has started. It has what GuardedProcess uses of a `Popen`."""

    def __init__(
        self,
        address: str,
        command: Sequence[str],
        env: Mapping[str, str],
        grace_s: float,
        fatal_pattern: str,
        log_file: int,
    ) -> None:
        _python, _m, module, *arguments = command
        request = {
            "module": module,
            "arguments": arguments,
            "variables": dict(env),
            "cores": sorted(os.sched_getaffinity(0)),
            "grace_s": grace_s,
            "fatal_pattern": fatal_pattern,
        }
        self._connection, answer = ask(address, request, [log_file], ANSWER_S)
        self.pid: int = answer["pid"]
        self.returncode: int | None = None

    def wait(self, timeout_s: float | None) -> int:
        if self.returncode is None:
            poller = select.poll()
            poller.register(self._connection, select.POLLIN)
            if not poller.poll(None if timeout_s is None else 1e3 * timeout_s):
                raise subprocess.TimeoutExpired("the engine", timeout_s or 0)
            try:
                self.returncode = int(receive(self._connection)[0])
            except ConnectionError:
                self.returncode = 128 + signal.SIGKILL  # with its guards
        return self.returncode

    def communicate(self) -> None:
        with self._connection:
            self._connection.shutdown(socket.SHUT_WR)
            self.wait(None)
