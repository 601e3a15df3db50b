"""Finds the line of a log that says why a process died. It is seldom the last."""

import re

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
