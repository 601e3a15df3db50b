"""Reads the records of a user's CSV, JSON or JSON Lines file, as people really save them."""

import csv
import io
import json
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, TextIO, TypeVar

import msgspec

from orchestrator.errors import UsageError

MAX_FILE_BYTES = 2**30
MAX_TITLE_LINES = 20
JSON_SUFFIXES, CSV_SUFFIXES = (".json", ".jsonl", ".ndjson"), (".csv", ".tsv")
_START_OF_A_RECORD = re.compile(r"[^\s,\ufeff]")
# Not 1,000 or 1.000: either is one or a thousand, depending on who saved it.
_WHOLE_NUMBER = re.compile(r"(\d{1,12})(?:[.,]00?)?|(\d(?:\.\d+)?[eE]\+?\d\d?)")
_NO_SEPARATOR = "\x1f"
_LFS_POINTER = b"version https://git-lfs."
T = TypeVar("T")


class MissingColumns(UsageError):
    """No line is the header. `missing` has the columns that the likeliest line lacks."""

    def __init__(self, message: str, missing: list[Sequence[str]]) -> None:
        super().__init__(message)
        self.missing = missing


@dataclass(slots=True)
class FileRecord:
    path: Path
    line: int
    fields: dict[str, Any]  # by their names in lower case, with underscores
    decimal_comma: bool = False

    def error(self, problem: str) -> UsageError:
        return UsageError(f"{self.path}, line {self.line}: {problem}")

    def get(self, names: Sequence[str]) -> Any:
        for name in names:
            value = self.fields.get(name)
            if value not in (None, ""):
                return value
        return None

    def count(self, names: Sequence[str], most: int) -> int:
        match = _WHOLE_NUMBER.fullmatch(str(self.get(names)).strip())
        value = float(match[1] or match[2]) if match else math.inf
        if value > most or not value.is_integer():
            raise self.wrong(names, f"a whole number up to {most}, without separators")
        return int(value)

    def number(self, names: Sequence[str]) -> float:
        text = str(self.get(names))
        try:
            value = float(text.replace(",", ".") if self.decimal_comma else text)
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise self.wrong(names, "a number")
        return value

    def typed(self, name: str, kind: type[T]) -> T:
        try:
            return msgspec.convert(self.fields.get(name), kind, strict=False)
        except msgspec.ValidationError as error:
            raise self.error(f"{name} is not in a form that this version reads ({error})") from None

    def wrong(self, names: Sequence[str], expected: str) -> UsageError:
        value = self.get(names)
        return self.error(
            f"{names[0]} must be {expected}, but is {'missing' if value is None else repr(value)[:40]}"
        )


@lru_cache(maxsize=256)
def field_name(text: str) -> str:
    return re.sub(r"[\s_-]+", "_", text.strip().lower())


def named_fields(record: dict[str, Any]) -> dict[str, Any]:
    return {field_name(name): value for name, value in record.items()}


@contextmanager
def open_text(path: Path, of_any_size: bool = False) -> Iterator[TextIO]:
    try:
        if path.stat().st_size > MAX_FILE_BYTES and not of_any_size:
            raise UsageError(f"{path} is past the limit of 1 GiB; keep the part that you need")
        with path.open("rb") as raw, io.TextIOWrapper(raw, encoding="utf-8-sig") as file:
            if raw.peek().startswith(_LFS_POINTER):
                raise UsageError(f"{path} is only a Git LFS pointer; get the file itself with git lfs pull")
            yield file
    except UnicodeError:
        raise UsageError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None


def json_records(path: Path) -> Iterator[FileRecord]:
    """One list, or one record after another. A bare string is a record with that `prompt`."""
    with open_text(path) as file:
        text = file.read()
    position, end = len(text) - len(text.lstrip()), len(text.rstrip())
    if text.startswith("[", position):
        if text[end - 1] != "]":
            raise UsageError(f"{path}, line {text.count(chr(10), 0, end) + 1}: the list does not end with ]")
        position, end = position + 1, end - 1
    decoder, line, counted = json.JSONDecoder(), 1, 0
    while True:
        found = _START_OF_A_RECORD.search(text, position, end)
        if not found:
            return
        start = found.start()
        line += text.count("\n", counted, start)
        counted = start
        record = FileRecord(path, line, {})
        if text.startswith(("```", "#", "//", "/*"), start):
            raise record.error("JSON has no comments or Markdown fences; remove this line")
        try:
            value, position = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            raise record.error(f"this record is not valid JSON ({error})") from None
        if not isinstance(value, dict | str):
            raise record.error("expected a JSON object")
        record.fields = named_fields(value) if isinstance(value, dict) else {"prompt": value}
        yield record


def csv_records(
    path: Path, columns: Sequence[Sequence[str]], of_any_size: bool = False
) -> Iterator[FileRecord]:
    """`columns` gives each needed column's names. They show which line is the header, and its separator."""
    csv.field_size_limit(MAX_FILE_BYTES)
    with open_text(path, of_any_size) as file:
        header_line, separator, names = _find_header(path, file, columns)
        reader = csv.reader(file, delimiter=separator, skipinitialspace=True, strict=True)
        record = FileRecord(path, header_line + 1, {})
        try:
            for cells in reader:
                if any(cell.strip() for cell in cells[len(names) :]):
                    raise record.error(
                        f"{len(cells)} fields under {len(names)} headings; quote text that has '{separator}'"
                    )
                # Joined files repeat their header, and pasted ones end in a Markdown fence.
                is_header = cells and cells[0].lower() == names[0] and list(map(field_name, cells)) == names
                if any(map(str.strip, cells)) and not is_header and cells != ["```"]:
                    yield FileRecord(
                        path,
                        record.line,
                        dict(zip(names, cells, strict=False)),
                        decimal_comma=separator != ",",
                    )
                record.line = header_line + reader.line_num + 1
        except csv.Error as error:
            raise record.error(
                f"{error}; a quote must enclose a whole field, and be doubled inside it"
            ) from None


def _find_header(path: Path, file: TextIO, columns: Sequence[Sequence[str]]) -> tuple[int, str, list[str]]:
    fewest_missing = list(columns)
    for line, text in zip(range(1, MAX_TITLE_LINES + 2), file, strict=False):
        # A file of one column has no separator, so its commas are text.
        for separator in (_NO_SEPARATOR, *",;\t|"):
            names = [
                field_name(name)
                for name in next(csv.reader([text], delimiter=separator, skipinitialspace=True))
            ]
            missing = [spellings for spellings in columns if set(spellings).isdisjoint(names)]
            fewest_missing = min(fewest_missing, missing, key=len)
            if not missing:
                twice = [name for spellings in columns for name in spellings if names.count(name) > 1]
                if twice:
                    raise UsageError(f"{path}, line {line}: two columns are named {twice[0]}; rename one")
                return line, separator, names
    wanted = ", ".join(spellings[0] for spellings in columns)
    message = f"{path}, line 1: expected a header with the columns {wanted}"
    if len(fewest_missing) < len(columns):
        message += f"; there is none named {' or '.join(fewest_missing[0])}"
    raise MissingColumns(message, fewest_missing)
