"""Reads the compression methods, and the values of the compression axis."""

import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from orchestrator.compression import method_class
from orchestrator.config.catalog import Catalog
from orchestrator.config.check import checked
from orchestrator.errors import UsageError, unknown
from orchestrator.records.inputs import Compression
from orchestrator.records.method import UNCOMPRESSED, Method
from orchestrator.records.model import Model

MOST_DOUBLINGS = 20
_RANGE = re.compile(r"([\w-]+:)?\s*(\d{1,9})\s*\.\.\s*(\d{1,9})")


def read_methods(catalog: Catalog) -> dict[str, Method]:
    methods = {}
    for name, file in catalog.files("compression").items():
        entry = catalog.load("compression", name) or {}
        if isinstance(entry.get("packages"), list):
            entry["packages"] = [_from_folder(file.parent, str(package)) for package in entry["packages"]]
        methods[name.lower()] = checked(entry, method_class(str(entry.get("kind"))), f"compression.{name}.")
    return methods


def _from_folder(folder: Path, package: str) -> str:
    is_path = package.startswith((".", "~"))
    return str((folder / Path(package).expanduser()).resolve()) if is_path else package


def with_ranges_expanded(values: list[Any]) -> list[Any]:
    """`snapkv:2..16` stands for the rates 2, 4, 8 and 16. So does a bare `2..16`."""
    expanded = []
    for value in values:
        found = _RANGE.fullmatch(str(value).strip())
        if not found:
            expanded.append(value)
            continue
        name, first, last = found[1], int(found[2]), int(found[3])
        rates = [first * 2**doublings for doublings in range(MOST_DOUBLINGS + 1)]
        if not first or last not in rates:
            raise UsageError(
                f"grid.compression: in {value}, doubling {first} must lead to {last}, as in 2..64"
            )
        expanded += [f"{name}{rate}" if name else rate for rate in rates if rate <= last]
    return expanded


def parse_compression(
    value: Any, methods: dict[str, Method], find_model: Callable[[str], Model]
) -> Compression:
    value = UNCOMPRESSED if value is None else value
    text = str(value).strip()
    rate = _as_rate(text)
    if rate is not None:
        return Compression(value=value, rate=rate)

    name, colon, parameter = (part.strip() for part in text.partition(":"))
    name = name.lower()
    if name not in methods:
        raise unknown("compression", name, methods, ", or give a rate")
    method = methods[name]
    form = f"{name}:{method.parameter}, of 1 or more" if method.parameter else name
    mistake = UsageError(f"grid.compression: expected {form}, not '{text}'")
    if bool(colon) != bool(method.parameter):
        raise mistake
    try:
        return Compression(
            value=value, name=name + colon + parameter, method=method.given(parameter, find_model)
        )
    except ValueError:
        raise mistake from None


def _as_rate(text: str) -> float | None:
    try:
        rate = float(text.lower().removesuffix("x"))
    except ValueError:
        return None
    if not 1 <= rate < math.inf:
        raise UsageError(f"grid.compression: a rate is 1 or more, not {text}")
    return rate
