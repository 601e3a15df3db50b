"""Shows figures, and keeps a user's text from becoming anything but text."""

import re
from collections.abc import Iterable, Sequence

REDACTED = "<redacted>"
_SPECIAL = re.compile(r"[\\`*\[\]<|~$&#]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])|^>|^[+-](?= )")


def escaped(text: str) -> str:
    # A backslash does not stop @name from notifying someone; a zero-width space does.
    return re.sub(r"(?<!\w)@", "@\u200b", _SPECIAL.sub(r"\\\g<0>", " ".join(text.split())))


def gibibytes(size_bytes: float) -> str:
    return f"{size_bytes / 2**30:,.1f} GiB"


def one_line(text: object, most_chars: int | None = None) -> str:
    """Cuts only between words: part of a secret would escape redaction."""
    line = " ".join(str(text).split())
    if most_chars is None or len(line) <= most_chars:
        return line
    return line[:most_chars].rpartition(" ")[0] + " ..."


def counted(count: int, noun: str) -> str:
    if count == 1:
        return f"1 {noun}"
    ending = "es" if noun.endswith("ch") else "s"
    return f"{count:,} {noun}{ending}"


def as_text(value: object) -> str:
    if value is None:
        return "-"
    if isinstance(value, float):
        return _figure(value)
    if type(value) is int:
        return f"{value:,}"
    text = str(value)
    return text if text.isprintable() else ascii(text)[1:-1]  # no terminal escapes


def _figure(value: float) -> str:
    if value >= 1000:
        return f"{value:,.0f}"
    if value >= 10:
        return f"{value:.1f}"
    return f"{value:.2f}"


def markdown_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    lines = [f"| {' | '.join(headings)} |", "|---" * len(headings) + "|"]
    for row in rows:
        cells = (escaped(as_text(value)) for value in row)
        lines.append(f"| {' | '.join(cells)} |")
    return lines
