"""Records as the flat rows of JSON, CSV and pandas. Users' scripts depend on these keys."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

from msgspec.structs import asdict

from orchestrator.analysis.identity import BASIC_AXES, setting_axes
from orchestrator.analysis.naming import further_axes
from orchestrator.records.field import Field
from orchestrator.records.result import (
    BACKEND,
    FIELDS,
    INPUT_LEN,
    MODEL,
    SETTINGS,
    CellResult,
    field_of,
    fields_of,
    fields_with_a_value,
)
from orchestrator.records.series import Change, Run, Series
from orchestrator.records.sweep import Sweep
from orchestrator.report.verdicts import VerdictLine

Row = dict[str, Any]
_JUDGEMENT_KEYS = (
    "metric",
    "base",
    "new",
    "change_pct",
    "low_pct",
    "high_pct",
    "verdict",
    "reason",
    "no_worse",
)
_COMPRESSION, _HARDWARE = fields_of(CellResult.compression, CellResult.hardware)


def result_rows(results: Sequence[CellResult]) -> list[Row]:
    optional = [field for field in FIELDS.values() if field.about.is_optional]
    absent = set(optional) - set(fields_with_a_value(optional, results))
    absent.add(SETTINGS)  # each has a key of its own
    if any(result.is_imported for result in results):
        absent.discard(field_of(CellResult.request_len))
    fields = [field for field in FIELDS.values() if field not in absent]
    names = [field.name for field in fields]
    values_of = attrgetter(*(field.attribute for field in fields))
    settings = [axis for axis in setting_axes(results) if axis.name not in FIELDS]
    return [
        dict(zip(names, values_of(result), strict=True)) | _values(result, settings) for result in results
    ]


def sweep_rows(sweeps: Sequence[Sweep]) -> list[Row]:
    return [asdict(sweep) for sweep in sweeps]


def verdict_rows(lines: Sequence[VerdictLine]) -> list[Row]:
    axes = [MODEL, BACKEND, INPUT_LEN, _COMPRESSION, *further_axes([line.pair.cell for line in lines])]
    rows = []
    for line in lines:
        base, new = line.pair.base, line.pair.new
        row = _values(line.pair.cell, axes)
        row |= {key: getattr(line.judgement, key) for key in _JUDGEMENT_KEYS}
        row |= {
            "base_backend": base and base.backend,
            "base_launches": base and base.launches,
            "new_launches": new and new.launches,
            "why": line.why,
        }
        rows.append(row)
    return rows


def series_axes(history: Sequence[Series]) -> list[Field]:
    return [*BASIC_AXES, *further_axes([series.newest.result for series in history]), _HARDWARE]


def series_rows(history: Sequence[Series]) -> list[Row]:
    axes = series_axes(history)
    return [
        _subject(series, axes)
        | {
            "points": [_point(run, value) for run, value in zip(series.runs, series.values, strict=True)],
            "now_fails": series.failure_text,
            "changes": [_change(change) for change in series.changes],
            "regressed": series.has_regressed,
        }
        for series in history
    ]


def point_rows(history: Sequence[Series]) -> list[Row]:
    """One for each sweep of each series, with the change that begins there."""
    axes = series_axes(history)
    rows = []
    for series in history:
        # A step comes before the drift that begins with it, and wins.
        begins_at = {change.first.sweep.id: change for change in reversed(series.changes)}
        for run, value in zip(series.runs, series.values, strict=True):
            change = begins_at.get(run.sweep.id)
            found = {
                "change": change and change.kind,
                "change_pct": change and change.change_pct,
                "verdict": change and change.verdict,
            }
            rows.append(_subject(series, axes) | _point(run, value) | found)
    return rows


def _values(result: CellResult, fields: Sequence[Field]) -> Row:
    return {field.name: field.of(result) for field in fields}


def _subject(series: Series, axes: Sequence[Field]) -> Row:
    newest = series.newest
    return {"name": newest.sweep.name, **_values(newest.result, axes), "metric": series.metric}


def _point(run: Run, value: float) -> Row:
    return {
        "sweep": run.sweep.id,
        "started": run.sweep.started,
        "backend": run.result.backend,
        "version": run.result.backend_version,
        "accepted": run.sweep.accepted,
        "value": value,
    }


def _change(change: Change) -> Row:
    return {
        "kind": change.kind,
        "first_sweep": change.first.sweep.id,
        "last_sweep": change.last.sweep.id,
        "version": change.last.result.backend_version,
        "change_pct": change.change_pct,
        "verdict": change.verdict,
        "accepted": change.is_accepted,
    }
