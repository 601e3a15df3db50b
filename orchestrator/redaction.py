"""Hides secrets. Only the gates use it, through which data leaves: pyproject.toml lists them."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, TypeVar, cast

from msgspec import Struct
from msgspec.structs import asdict, replace

from orchestrator.known_secrets import (
    KEYED_BY_NAME,
    is_secret_name,
    known_secrets,
    with_flags,
    without_chosen_names,
)
from orchestrator.text import REDACTED

T = TypeVar("T")

_KNOWN_SHAPES = re.compile(
    r"(?<=://)[^/\s@'\"]+(?=@)|(?<=Bearer )[\w.~+/=-]{6,}"
    r"|\b(?:hf_[A-Za-z0-9]{30,}|(?:sk-|gh[pos]_)[\w-]{20,})"
)
_PRINTED_SETTING = re.compile(r"'([\w-]+)': '[^'\n]*'")  # as in a cell's name, with an axis of mappings
# These fields of our records hold only figures, words of ours, and the folders that `resume` needs.
_KEPT_AS_IS = frozenset(
    {
        "sweep_id",
        "cwd",
        "config_dir",
        "purpose",
        "status",
        "cause",
        "verdict",
        "metric",
        "compression_kind",
        "findings",
        "thin_percentiles",
        "per_launch",
        "by_round",
        "round_error_pct",
        "figures",
        "eval_scores",
        "kernel_shares",
        "samples",
        "timelines",
        "pairs",
    }
)
_MOST_CACHED_CHARS = 1000


def redacted(data: T) -> T:
    """A copy of text, of a record, or of JSON-like data."""
    return cast(T, _redacted(data))


def redacted_row(row: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of a record's fields, by their names."""
    return {**row, **_redacted_fields(row)}


def redacted_override(argument: str) -> str:
    """A command-line override, with all of its value hidden if any of it may be a secret."""
    key, _, value = argument.partition("=")
    only_keys, _, only_settings = without_chosen_names(argument).partition("=")
    names = re.findall(r"[\w-]+", only_keys)
    names += re.findall(r"--[\w-]+|[\w-]+(?=['\"]?[:=])", only_settings)  # its flags, and its own keys
    only_names_a_variable = re.fullmatch(r"\$\{oc\.env:\w+}", value)
    is_named_secret = any(map(is_secret_name, names)) and not only_names_a_variable
    if is_named_secret or redacted(value) != value:
        return f"{key}={REDACTED}"
    return argument


def _redacted(data: object) -> object:
    if isinstance(data, str):
        replaced = _replaced_before if len(data) <= _MOST_CACHED_CHARS else _replaced
        return replaced(data, known_secrets())
    if isinstance(data, Struct):
        return replace(data, **_redacted_fields(asdict(data)))
    if isinstance(data, dict):
        return {name: _redacted_setting(str(name), value) for name, value in data.items()}
    if isinstance(data, list | tuple):
        return type(data)(REDACTED if is_secret else _redacted(item) for item, is_secret in with_flags(data))
    return data


def _redacted_setting(name: str, value: object) -> object:
    if value is not None and is_secret_name(name):
        return REDACTED
    return _redacted(value)


def _redacted_fields(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Only those that can hold text."""
    found = {}
    for name, value in fields.items():
        if not value or type(value) in (float, int) or name in _KEPT_AS_IS:
            continue
        if name in KEYED_BY_NAME and isinstance(value, dict):
            found[name] = _redacted_by_name(value)
        else:
            found[name] = _redacted(value)
    return found


def _redacted_by_name(entries: dict[str, object]) -> object:
    return {_redacted(name): _redacted(entry) for name, entry in entries.items()}


def _replaced(text: str, secrets: tuple[str, ...]) -> str:
    for secret in secrets:
        text = text.replace(secret, REDACTED)
    text = _PRINTED_SETTING.sub(_setting_without_secret, text)
    return _KNOWN_SHAPES.sub(REDACTED, text)


def _setting_without_secret(setting: re.Match[str]) -> str:
    return f"'{setting[1]}': '{REDACTED}'" if is_secret_name(setting[1]) else setting[0]


_replaced_before = lru_cache(maxsize=2**12)(_replaced)  # the cells of a sweep repeat their text
