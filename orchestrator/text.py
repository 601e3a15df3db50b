"""Shows figures, and keeps a user's text from becoming anything but text."""

import re
from typing import Any

_SPECIAL = re.compile(r"[\\`*\[\]<|~$&#]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])|^>|^[+-](?= )")


def escaped(text: str) -> str:
    # A backslash does not stop @name from notifying someone; a zero-width space does.
    return re.sub(r"(?<!\w)@", "@\u200b", _SPECIAL.sub(r"\\\g<0>", " ".join(text.split())))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith("ch") else "s")


def gibibytes(size_bytes: float) -> str:
    return f"{size_bytes / 2**30:,.1f} GiB"


def as_text(value: Any) -> str:
    if value is None:
        return "-"
    if isinstance(value, float):
        return f"{value:,.0f}" if value >= 1000 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"
    if type(value) is int:
        return f"{value:,}"
    return text if (text := str(value)).isprintable() else ascii(text)[1:-1]  # no terminal escapes
