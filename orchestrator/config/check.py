"""Turns plain data into a schema type, or into one line that says what is wrong."""

from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec

from orchestrator.errors import UsageError, unknown
from orchestrator.records.config import Section

S = TypeVar("S", bound=Section)


def checked(data: Any, schema: type[S], where: str = "") -> S:
    """`where` is the dotted path of `data` in the config, ending in a dot."""
    try:
        return msgspec.convert(data, schema, strict=False)
    except msgspec.ValidationError as error:
        _refuse_unknown_keys(data, schema, where)
        problem, _, path = str(error).partition(" - at `$.")
        if problem.startswith("Invalid enum value"):
            problem = f"{problem.replace('enum ', '')}; see docs/config.md for the choices"
        elif "`str" in problem and problem.endswith(("got `float`", "got `int`")):
            problem += "; put it in quotes"
        raise UsageError(f"{(where + path.rstrip('`')).rstrip('.')}: {problem}") from None


def _refuse_unknown_keys(data: Any, schema: type[Section], where: str) -> None:
    if not isinstance(data, Mapping):
        return
    types = {field.name: field.type for field in msgspec.structs.fields(schema)}
    sections = {name: t for name, t in types.items() if isinstance(t, type) and issubclass(t, Section)}
    for key, value in data.items():
        if key not in types:
            nested = [f"{name}.{key}" for name, t in sections.items() if key in t.__struct_fields__]
            if nested == [f"workload.{key}"] and isinstance(value, list):
                raise UsageError(
                    f"unknown key '{key}'; several values make an axis: grid.{key}={_as_typed(value)}"
                )
            raise unknown("key", f"{where}{key}", [where + name for name in nested or types])
        if where == "workload." and isinstance(value, list):
            raise UsageError(
                f"workload.{key} takes one value; several make an axis: grid.{key}={_as_typed(value)}"
            )
        if key in sections:
            _refuse_unknown_keys(value, sections[key], f"{where}{key}.")


def _as_typed(values: list[Any]) -> str:
    return f"[{','.join(map(str, values))}]"
