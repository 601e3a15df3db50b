"""Rows as a table, JSON or CSV. Only their text is redacted, so that a secret cannot garble a figure."""

import csv
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec

from orchestrator.redaction import redacted, redacted_row
from orchestrator.text import as_text

Rows = Sequence[Mapping[str, Any]]


def show_json(rows: Rows) -> None:
    encoded = msgspec.json.encode([redacted_row(row) for row in rows])
    print(msgspec.json.format(encoded).decode())


def show_csv(rows: Rows) -> None:
    writer = csv.writer(sys.stdout)
    writer.writerow(rows[0] if rows else [])
    for row in rows:
        writer.writerow(map(_spreadsheet_cell, redacted_row(row).values()))


def show_table(columns: Mapping[str, Sequence[object]]) -> None:
    show_columns(columns.items())


def show_columns(columns: Iterable[tuple[str, Sequence[object]]]) -> None:
    """Each with its heading, which may have a second line.

    Plain padding: rich takes seconds over a few thousand rows, and cuts figures to fit the screen.
    """
    padded = [_padded(heading, values) for heading, values in columns]
    lines = ("  ".join(cells).rstrip() for cells in zip(*padded, strict=True))
    print("\n".join(filter(None, lines)))


def _padded(heading: str, values: Sequence[object]) -> list[str]:
    title, _, unit = heading.partition("\n")
    texts = [title, unit]
    texts += [as_text(redacted(value) if isinstance(value, str | dict | list) else value) for value in values]
    # A figure with a footnote's star is a figure still.
    has_words = any(isinstance(value, str) and not value.endswith("*") for value in values)
    pad = str.ljust if has_words else str.rjust
    width = max(map(len, texts))
    return [pad(text, width) for text in texts]


def _spreadsheet_cell(value: Any) -> Any:
    if isinstance(value, list):
        value = "; ".join(map(str, value))
    elif isinstance(value, dict):
        value = msgspec.json.encode(value).decode()
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value
