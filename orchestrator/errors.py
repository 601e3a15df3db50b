"""Exit codes, and failures that reach the user as one line, without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches

EXIT_INCOMPLETE, EXIT_USAGE, EXIT_REGRESSION, EXIT_INTERRUPTED = 1, 2, 3, 130


class UsageError(Exception):
    """Bad usage or config. The message names the cause and the fix."""


class LaunchError(Exception):
    """An engine could not be installed, started or kept alive. The message is its cells' reason."""


class Stopped(Exception):
    """A sweep cannot go on for now. What it has measured is kept, and `resume` does the rest."""


def unknown(what: str, name: str, valid: Iterable[str], otherwise: str = "") -> UsageError:
    choices = sorted(valid)
    if nearest := get_close_matches(name.lower(), choices, n=1, cutoff=0.5):
        return UsageError(f"unknown {what} '{name}'; did you mean '{nearest[0]}'?")
    return UsageError(f"unknown {what} '{name}'; choose from {', '.join(choices)}{otherwise}")


def one_line(text: object, most_chars: int | None = None) -> str:
    """Cuts only between words: part of a secret would escape redaction."""
    line = " ".join(str(text).split())
    return (
        line
        if most_chars is None or len(line) <= most_chars
        else line[:most_chars].rpartition(" ")[0] + " ..."
    )
