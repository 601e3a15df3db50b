"""Finds the engine or the method that a `kind` names, if it is not one of ours."""

import pkgutil
from importlib import metadata

from orchestrator.errors import UsageError
from orchestrator.text import one_line


def outside_kinds(group: str) -> dict[str, str]:
    """Their import paths, by the names of their entry points."""
    return {point.name.lower(): point.value for point in metadata.entry_points(group=group)}


def is_import_path(kind: str) -> bool:
    return ":" in kind


def subclass_at(import_path: str, contract: type) -> type:
    try:
        found = pkgutil.resolve_name(import_path)
    except Exception as error:  # importing runs the user's code
        raise UsageError(
            f"cannot import {import_path} ({one_line(error, 200)}); install it beside the orchestrator"
        ) from None
    if not (isinstance(found, type) and issubclass(found, contract)):
        raise UsageError(f"{import_path} must be a subclass of {contract.__name__}, from orchestrator.extend")
    return found
