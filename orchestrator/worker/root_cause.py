"""Finds why a process died. The line of its log that says so is seldom the last."""

import errno
import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

LEAST_FREE_BYTES = 2**20
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_ERROR = re.compile(r"(?<![\w.])(?:[\w.]*(?:Error|Exception)|error|fatal): \S.*")
_CAUSE_ON_NEXT_LINE = re.compile(r"(validation errors? for \w+)\n(?:\(\w+ pid=\d+\))?\s*")  # pydantic
# A failed assertion says nothing itself, so it is given the statement from its traceback.
_BARE_ASSERTION = re.compile(r"\b(assert .*)\n(?:.*\^ *\n)?(.*\bAssertionError) *$", re.MULTILINE)
# Each process that notices another's death raises one of these after the real cause.
_AFTERMATH = re.compile(
    r"root cause|initialization failed|failed to start|EngineDeadError|scheduler is dead|hit an exception"
    r"|EOFError|BrokenPipeError|CancelledError|WARNING|Warning|retry\(\)|(Event loop|Session) is closed"
)


def root_cause(log: str) -> str:
    log = _CAUSE_ON_NEXT_LINE.sub(r"\1: ", _COLOUR.sub("", log))
    log = _BARE_ASSERTION.sub(r"\2: \1", log)
    lines = [line.strip() for line in log.splitlines() if line.strip()]
    errors, causes = [], []
    for line in lines:
        error = _ERROR.search(line[:2000])
        if error:
            errors.append(error[0])
        if error and not _AFTERMATH.search(line):
            causes.append(error[0])
    candidates = causes or errors or lines
    return candidates[-1] if candidates else "it printed nothing"


def sign_of_full_disk(folders: Sequence[str | Path], log: str) -> str | None:
    """The log counts too, since what filled the disk may have gone with the process."""
    for folder in folders:
        if Path(folder).is_dir() and shutil.disk_usage(folder).free < LEAST_FREE_BYTES:
            return f"the disk of {folder} is full"
    if os.strerror(errno.ENOSPC) in log or os.strerror(errno.EDQUOT) in log:
        return "a disk was full"
    return None
