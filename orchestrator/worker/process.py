"""A subprocess that cannot outlive this process, with its output in a private, nameless file."""

import os
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

import psutil

from orchestrator.worker.fork_client import ForkedGuard
from orchestrator.worker.forking.freezing import THAW_SIGNAL
from orchestrator.worker.root_cause import root_cause

MAX_LOG_BYTES = 4 * 2**20  # of a longer stretch of the log, the two ends are kept
# The guard gets the engine's variables and so must ignore them, but our psutil may come by PYTHONPATH too.
_RUN_GUARD = f"""
import runpy, sys
sys.path.append({str(Path(psutil.__file__).parent.parent)!r})
runpy.run_path({str(Path(__file__).with_name("guard.py"))!r}, run_name="__main__")
"""


class GuardedProcess:
    def __init__(
        self,
        command: Sequence[str],
        env: Mapping[str, str],
        cwd: str | None,
        grace_s: float,
        fatal_pattern: str = "",
        *,
        files: Sequence[int] = (),
        fork_server: str | None = None,
    ) -> None:
        """It is killed if it lingers after logging something that matches `fatal_pattern`.

        With the address of a `fork_server`, the command must be `python -m`, and ForkRefused may be raised.
        """
        self._log = os.fdopen(os.memfd_create("log"), "w+b")  # on no disk, which it could fill
        self._guard: subprocess.Popen[bytes] | ForkedGuard
        if fork_server:
            self._guard = ForkedGuard(fork_server, command, env, grace_s, fatal_pattern, self._log.fileno())
            return
        self._guard = subprocess.Popen(
            [sys.executable, "-I", "-c", _RUN_GUARD, str(grace_s), fatal_pattern, *command],
            stdin=subprocess.PIPE,
            stdout=self._log,
            stderr=subprocess.STDOUT,
            env=env,
            cwd=cwd,
            start_new_session=True,
            pass_fds=files,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._guard.communicate()  # closes the guard's stdin, then waits until every descendant is gone
        self._log.close()

    def wait(self, timeout_s: float | None) -> int | None:
        """The exit code, or None if it still runs."""
        try:
            return self._guard.wait(timeout_s)
        except subprocess.TimeoutExpired:
            return None

    def descendants(self) -> set[int]:
        try:
            return {process.pid for process in psutil.Process(self._guard.pid).children(recursive=True)}
        except psutil.NoSuchProcess:
            return set()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """An idle engine may spin. The inner guard runs on, since it must end the others if we die."""
        pids = self.descendants()
        stopped = []
        try:
            for pid in pids:
                with suppress(psutil.Error):
                    process = psutil.Process(pid)
                    if process.ppid() in pids:
                        process.suspend()
                        stopped.append(process)
            yield
        finally:
            for process in stopped:
                with suppress(psutil.Error):
                    process.resume()

    def memory_bytes(self) -> int:
        """With an equal share of what it shares."""
        total_bytes = 0
        for pid in self.descendants():
            with suppress(psutil.Error):
                total_bytes += psutil.Process(pid).memory_full_info().pss
        return total_bytes

    def thaw(self) -> None:
        """Tells a forked engine that it has started."""
        if isinstance(self._guard, ForkedGuard):
            for pid in self.descendants():
                with suppress(ProcessLookupError):
                    os.kill(pid, THAW_SIGNAL)

    @property
    def log_bytes(self) -> int:
        return os.fstat(self._log.fileno()).st_size

    def log(self, from_byte: int = 0) -> str:
        end, half = self.log_bytes, MAX_LOG_BYTES // 2
        if end - from_byte <= MAX_LOG_BYTES:
            return self._read(from_byte, end - from_byte).decode(errors="replace")
        # Whole lines, so that no part of a secret escapes redaction.
        head = self._read(from_byte, half)
        head = b"" if b"\0" in head else head.rpartition(b"\n")[0]  # the guard may have freed it since
        tail = self._read(end - half, half).partition(b"\n")[2]
        return (head + b"\n[... cut ...]\n" + tail).decode(errors="replace")

    def _read(self, from_byte: int, size_bytes: int) -> bytes:
        return os.pread(self._log.fileno(), size_bytes, from_byte)

    def how_it_ended(self, from_byte: int = 0) -> str:
        code = self._guard.returncode or 0
        how = f"was killed by signal {code - 128}" if code > 128 else f"exited with code {code}"
        return f"{how}: {root_cause(self.log(from_byte))}"
