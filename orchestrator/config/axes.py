"""The grid's axes by their dotted names, however they were nested."""

from collections.abc import Iterator, Mapping
from typing import Any

from orchestrator.errors import UsageError

_NESTED = ("args", "env")


def flat_axes(grid: Mapping[str, Any]) -> dict[str, Any]:
    axes = {}
    for axis, values in grid.items():
        if axis not in _NESTED or values is None:
            axes[axis] = values
        elif isinstance(values, Mapping):
            axes |= dict(_leaves(axis, values))
        else:
            raise UsageError(f"grid.{axis} takes names with their values, as in grid.{axis}.NAME=[1,2]")
    return axes


def _leaves(prefix: str, mapping: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, values in mapping.items():
        if isinstance(values, Mapping):
            yield from _leaves(f"{prefix}.{name}", values)
        else:
            yield f"{prefix}.{name}", values


def setting_name(axis: str) -> str:
    """One spelling: `args.max-num-seqs` is `args.max_num_seqs`."""
    section, _, name = axis.partition(".")
    return f"args.{argument_name(name)}" if section == "args" else axis


def argument_name(key: str) -> str:
    name, dot, rest = key.lstrip("-").partition(".")
    return name.replace("-", "_") + dot + rest
