"""Runs a command, and ends its every descendant when stdin closes or the command exits.

    python guard.py GRACE_S FATAL_PATTERN COMMAND...

It also ends a command whose log, the file behind stdout, matches FATAL_PATTERN, unless that is empty.
Of a long log it frees the middle.
The worker holds the other end of stdin, which closes however the worker dies. There are two guards,
one inside the other, because Ray kills an exiting actor's direct children: either can finish the job.
"""

import ctypes
import os
import re
import select
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

PR_SET_CHILD_SUBREAPER = 36
POLL_S = 0.02
LAST_WORDS_S = 2  # after a fatal error, to print its traceback and exit with its own code
LOG_READ_BYTES, LONGEST_MATCH_BYTES = 2**20, 512
KEPT_HEAD_BYTES, KEPT_TAIL_BYTES = 2**22, 2**26
FALLOC_FL_KEEP_SIZE, FALLOC_FL_PUNCH_HOLE = 1, 2


class LogWatch:
    def __init__(self, pattern: str) -> None:
        self._pattern = re.compile(pattern.encode()) if pattern else None
        self._read_bytes, self._tail = 0, b""

    def has_matched(self) -> bool:
        """In what was written since the last call."""
        if not self._pattern:
            return False
        self._read_bytes = max(self._read_bytes, _log_bytes() - KEPT_TAIL_BYTES)
        new = os.pread(sys.stdout.fileno(), LOG_READ_BYTES, self._read_bytes)
        self._read_bytes += len(new)
        text = self._tail + new
        self._tail = text[-LONGEST_MATCH_BYTES:]
        return bool(self._pattern.search(text))


def _log_bytes() -> int:
    return os.fstat(sys.stdout.fileno()).st_size


def _free_middle_of_log() -> None:
    """Positions in it stay as they are, and what was freed reads as zeros."""
    middle_bytes = _log_bytes() - KEPT_HEAD_BYTES - KEPT_TAIL_BYTES
    if middle_bytes > 0:
        span = ctypes.c_int64(KEPT_HEAD_BYTES), ctypes.c_int64(middle_bytes)
        ctypes.CDLL(None).fallocate(sys.stdout.fileno(), FALLOC_FL_KEEP_SIZE | FALLOC_FL_PUNCH_HOLE, *span)


def guard(grace_s: float, fatal_pattern: str) -> int | None:
    """Returns twice, as a fork does: None in a new process, and its exit code here once nothing is left."""
    adopt_orphans(True)
    inner = os.fork()
    if inner:
        return _exit_code_of(lambda: os.waitstatus_to_exitcode(os.waitpid(inner, 0)[1]))
    os.setsid()
    adopt_orphans(True)
    guarded = os.fork()
    if guarded:
        os._exit(_exit_code_of(lambda: _watch(psutil.Process(guarded), grace_s, LogWatch(fatal_pattern))))
    os.setsid()
    with Path(os.devnull).open() as nothing:
        os.dup2(nothing.fileno(), sys.stdin.fileno())
    return None


def adopt_orphans(is_on: bool) -> None:
    """A descendant whose parent ends becomes our child, even one that left the process group."""
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, int(is_on), 0, 0, 0)


def _exit_code_of(wait: Callable[[], int]) -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        code = wait()
    except KeyboardInterrupt:
        code = -signal.SIGTERM
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        _kill_descendants()
    return code if code >= 0 else 128 - code


def _watch(process: psutil.Process, grace_s: float, fatal: LogWatch) -> int:
    while (code := _wait(process, 0)) is None:
        if select.select([sys.stdin], [], [], 5 * POLL_S)[0]:
            _ask_to_stop(process, grace_s)
            return _wait(process, 0) or 0
        _free_middle_of_log()
        if fatal.has_matched():
            code = _wait(process, LAST_WORDS_S)
            return -signal.SIGKILL if code is None else code  # as it is about to be
    return code


def _wait(process: psutil.Process, timeout_s: float) -> int | None:
    try:
        return int(process.wait(timeout_s) or 0)
    except psutil.TimeoutExpired:
        return None


def _ask_to_stop(process: psutil.Process, grace_s: float) -> None:
    """The command first, then what it leaves behind: a shell does not pass the signal on to `docker run`."""
    deadline = time.monotonic() + grace_s
    process.terminate()
    _wait(process, grace_s)
    left = psutil.Process().children(recursive=True)
    for descendant in left:
        with suppress(psutil.Error):
            descendant.terminate()
    psutil.wait_procs(left, max(0, deadline - time.monotonic()))


def _kill_descendants() -> None:
    while descendants := psutil.Process().children(recursive=True):
        for descendant in descendants:
            with suppress(psutil.Error):
                descendant.kill()
        psutil.wait_procs(descendants, POLL_S)


def main(grace_s: float, fatal_pattern: str, command: list[str]) -> int:
    code = guard(grace_s, fatal_pattern)
    if code is not None:
        return code
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        print(f"error: cannot run {command[0]}: {error.strerror}", flush=True)
        return 127


if __name__ == "__main__":
    sys.exit(main(float(sys.argv[1]), sys.argv[2], sys.argv[3:]))
