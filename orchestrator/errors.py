"""Exit codes, and failures that reach the user as one line, without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches

EXIT_INCOMPLETE, EXIT_USAGE, EXIT_REGRESSION, EXIT_INTERRUPTED = 1, 2, 3, 130


class UsageError(Exception):
    """Bad usage or config. The message names the cause and the fix."""


class Stopped(Exception):
    """A sweep cannot go on for now. What it has measured is kept, and `resume` does the rest."""


def unknown(what: str, name: str, valid: Iterable[str], otherwise: str = "") -> UsageError:
    choices = sorted(valid)
    nearest = get_close_matches(name.lower(), choices, n=1, cutoff=0.5)
    if nearest:
        return UsageError(f"unknown {what} '{name}'; did you mean '{nearest[0]}'?")
    return UsageError(f"unknown {what} '{name}'; choose from {', '.join(choices)}{otherwise}")
