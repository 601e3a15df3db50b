"""Names cells by what tells them apart."""

from collections.abc import Iterable, Sequence

from orchestrator.analysis.identity import BASIC_AXES, FURTHER_AXES, setting_axes, varying
from orchestrator.records.field import Field
from orchestrator.records.result import BACKEND, COMPRESSION_METHOD, INPUT_LEN, MODEL, SETTINGS, CellResult

_PREFIXES = {MODEL: "", BACKEND: "", INPUT_LEN: "in=", COMPRESSION_METHOD: "kv="}


def further_axes(results: Sequence[CellResult]) -> list[Field]:
    """Those that vary, beyond the four that every grid has."""
    of_workload = varying(results, [axis for axis in FURTHER_AXES if axis is not SETTINGS])
    return [*varying(results, setting_axes(results)), *of_workload]


def label(result: CellResult, axes: Iterable[Field]) -> str:
    parts = []
    for axis in axes:
        value = axis.of(result)
        if axis is SETTINGS and value:
            parts.append(label(result, setting_axes([result])))
        elif value is not None:
            prefix = _PREFIXES.get(axis, f"{axis.name}=")
            parts.append(f"{prefix}{value}")
    return " ".join(parts)


def full_names(results: Sequence[CellResult]) -> list[str]:
    axes = [*BASIC_AXES, *further_axes(results)]
    return [label(result, axes) for result in results]


def short_names(results: Sequence[CellResult], among: Sequence[CellResult] = ()) -> list[str]:
    """By what varies `among` these, or else among the results themselves."""
    cells = among or results
    axes = [*varying(cells, BASIC_AXES), *further_axes(cells)] or BASIC_AXES
    return [label(result, axes) for result in results]
