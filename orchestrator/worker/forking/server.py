"""Imports an engine once, and then answers each request with a guarded fork that runs it.

A request has the variables and cores that a plain start would have had. The answer is a refusal, or else
the pid of a guard, and later the engine's exit code. An empty request only asks whether it can fork at all.
"""

import os
import runpy
import signal
import socket
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from orchestrator.worker.forking.freezing import freeze, thaw_on_signal
from orchestrator.worker.forking.imported import Imported, import_engine, why_unforkable
from orchestrator.worker.forking.messages import close_all, is_same_user, receive, send
from orchestrator.worker.forking.spawning import keep_a_spare
from orchestrator.worker.guard import guard

MOST_IMPORT_LOG_BYTES = 2**20


def main(listener_file: int, package: str, modules: Sequence[str], safe_plugins: Sequence[str]) -> None:
    with socket.socket(fileno=listener_file) as listener:
        listener.set_inheritable(False)
        imported = import_engine(modules)
        unforkable = why_unforkable(package, safe_plugins)
        freeze()
        sys.stdout.flush()
        import_log = os.pread(sys.stdout.fileno(), MOST_IMPORT_LOG_BYTES, 0)
        connection, request, log = _fork_on_request(listener, imported, unforkable)

    os.setsid()
    os.dup2(connection.fileno(), sys.stdin.fileno())  # the guard ends the engine when this closes
    os.dup2(log, sys.stdout.fileno())
    os.dup2(log, sys.stderr.fileno())
    os.close(log)
    os.write(sys.stdout.fileno(), import_log)  # a plain start would have logged it too
    with connection:
        send(connection, {"pid": os.getpid()})
        exit_code = guard(request["grace_s"], request["fatal_pattern"])
        if exit_code is not None:
            with suppress(OSError):  # the worker may be gone
                send(connection, exit_code)
            os._exit(0)

    imported.become_new_process(request["variables"])
    spawned_code = keep_a_spare(imported)
    thaw_on_signal()
    if spawned_code:
        exec(spawned_code, {"__name__": "__main__"})
    else:
        sys.argv[1:] = request["arguments"]
        runpy.run_module(request["module"], run_name="__main__", alter_sys=True)


def _fork_on_request(
    listener: socket.socket, imported: Imported, unforkable: str | None
) -> tuple[socket.socket, dict[str, Any], int]:
    """The server's loop. It returns only in a fork, with the launch's connection, request and log."""
    on_child_exit = signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # no guard need be waited for
    while True:
        connection, _ = listener.accept()
        files: list[int] = []
        with suppress(ConnectionError):
            if is_same_user(connection):
                request, files = receive(connection)
                refusal = unforkable
                if request and not refusal:
                    refusal = imported.why_unfit(request["variables"], request["cores"])
                if refusal or not request:
                    send(connection, {"refusal": refusal})
                elif not os.fork():
                    signal.signal(signal.SIGCHLD, on_child_exit)
                    return connection, request, files[0]
        close_all(files)
        connection.close()
