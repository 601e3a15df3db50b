"""The gate to the terminal: nothing else prints. Data goes to stdout, and messages to stderr."""

import sys

from orchestrator.redaction import redacted


def show(text: str = "") -> None:
    print(redacted(text), flush=True)


def say(message: str) -> None:
    print(redacted(message), file=sys.stderr)
