"""Lets an engine's `multiprocessing` spawn processes that need not import the engine again.

A plain fork would hand a child its parent's threads, sockets and settings. So each of the engine's processes
keeps a spare: a fork of itself from before it ran any of the engine. Children are forks of that, and are
adopted by the process that asked, so that it can wait for them and they can signal it.
"""

import fcntl
import os
import resource
import socket
import sys
import threading
import time
from collections.abc import Sequence
from multiprocessing import util
from typing import Any

from orchestrator.worker.forking.imported import Imported
from orchestrator.worker.forking.messages import close_all, receive, send
from orchestrator.worker.guard import adopt_orphans

SPAWN_FLAG = "--multiprocessing-fork"  # ends the command line of a spawned process
STANDARD_FILES = (0, 1, 2)
ADOPTION_POLL_S = 0.001
_LIMITS = [getattr(resource, name) for name in dir(resource) if name.startswith("RLIMIT_")]


def keep_a_spare(imported: Imported) -> str | None:
    """Returns None in this process. It also returns in each spawned descendant, with its Python code."""
    code = None
    files: list[int] = []
    while True:
        ours, spares = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        if os.fork():
            spares.close()
            util.spawnv_passfds = _Spawner(ours, imported)  # type: ignore[assignment]
            return code
        ours.close()
        close_all(files)  # a process is seen to have ended when its pipes close
        with spares:
            request, received = _fork_on_request(spares)
        files = _renumbered(received, request["files"])
        for limit, values in zip(_LIMITS, request["limits"], strict=True):
            resource.setrlimit(limit, values)
        imported.become_new_process(request["variables"])
        sys.argv[:] = ["-c", SPAWN_FLAG]
        code = request["code"]


class _Spawner:
    """Takes the place of the function with which `multiprocessing` starts a new interpreter."""

    def __init__(self, spare: socket.socket, imported: Imported) -> None:
        self._spare, self._imported = spare, imported
        self._start_plainly = util.spawnv_passfds
        self._pid, self._lock = os.getpid(), threading.Lock()

    def __call__(self, executable: Any, arguments: list[Any], files: Sequence[int]) -> int:
        if arguments[-1] != SPAWN_FLAG or os.getpid() != self._pid:
            return self._start_plainly(executable, arguments, files)
        if os.fsdecode(executable) == sys.executable:
            problem = self._imported.why_unfit(os.environ, sorted(os.sched_getaffinity(0)))
        else:
            problem = f"it goes through {os.fsdecode(executable)}"  # such as numactl
        if problem:
            print(f"orchestrator: a process of the engine starts plainly, as {problem}", flush=True)
            return self._start_plainly(executable, arguments, files)
        return self._fork(arguments[-2], sorted({*STANDARD_FILES, *files}))

    def _fork(self, code: str, files: list[int]) -> int:
        limits = [resource.getrlimit(limit) for limit in _LIMITS]
        request = {"code": code, "files": files, "limits": limits, "variables": dict(os.environ)}
        with self._lock:
            adopt_orphans(True)
            try:
                send(self._spare, request, files)
                pid, _ = receive(self._spare)
                receive(self._spare)  # it has been adopted
            finally:
                adopt_orphans(False)
        return int(pid)


def _fork_on_request(owner: socket.socket) -> tuple[dict[str, Any], list[int]]:
    """The spare's loop. It returns only in a new process, once the owner has adopted that."""
    while True:
        try:
            request, files = receive(owner)
        except (ConnectionError, KeyboardInterrupt):
            os._exit(0)
        go_between = os.fork()
        if not go_between:
            _fork_an_orphan(owner)
            return request, files
        close_all(files)
        os.waitpid(go_between, 0)
        send(owner, None)


def _fork_an_orphan(owner: socket.socket) -> None:
    go_between = os.getpid()
    orphan = os.fork()
    if orphan:
        send(owner, orphan)
        os._exit(0)
    while os.getppid() == go_between:
        time.sleep(ADOPTION_POLL_S)


def _renumbered(files: list[int], numbers: list[int]) -> list[int]:
    """Gives them the numbers that they had in the sender. Returns those beyond the standard ones."""
    out_of_the_way = [fcntl.fcntl(file, fcntl.F_DUPFD, max(numbers) + 1) for file in files]
    close_all(files)
    for file, number in zip(out_of_the_way, numbers, strict=True):
        os.dup2(file, number)
    close_all(out_of_the_way)
    return [number for number in numbers if number not in STANDARD_FILES]
