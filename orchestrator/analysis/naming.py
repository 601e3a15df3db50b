"""Names cells by what tells them apart."""

from collections.abc import Iterable, Sequence

from orchestrator.analysis.grouping import IDENTITY
from orchestrator.results.fields import Row

_PREFIXES = {"model": "", "backend": "", "input_len": "in=", "compression_method": "kv="}
AXES = tuple(dict.fromkeys([*_PREFIXES, *IDENTITY]))


def varying(rows: Sequence[Row], keys: Iterable[str] = AXES) -> list[str]:
    return [key for key in keys if len({repr(row.get(key)) for row in rows}) > 1]


def further_axes(rows: Sequence[Row]) -> list[str]:
    """Beyond the four that every grid has."""
    return varying(rows, AXES[len(_PREFIXES) :])


def label(row: Row, keys: Iterable[str]) -> str:
    return " ".join(f"{_PREFIXES.get(key, f'{key}=')}{row[key]}" for key in keys if row.get(key) is not None)


def full_names(rows: Sequence[Row]) -> list[str]:
    keys = [*_PREFIXES, *further_axes(rows)]
    return [label(row, keys) for row in rows]


def short_names(rows: Sequence[Row], among: Sequence[Row] = ()) -> list[str]:
    """By what varies `among` these, or else among the rows themselves."""
    keys = varying(among or rows) or list(_PREFIXES)
    return [label(row, keys) for row in rows]
