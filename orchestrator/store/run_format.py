"""How sweeps and cells are laid out in an MLflow run's params, metrics and tags, and read back."""

import json
import re
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, cast

import msgspec
from msgspec import Struct

from orchestrator.analysis.judge import eval_metric
from orchestrator.records.field import About, Field, Ids, Json, Number, Param, Text
from orchestrator.records.result import FIELDS, CellResult, fields_of
from orchestrator.records.sweep import FORMAT_VERSION, Purpose, Sweep
from orchestrator.store.earlier import purpose_by_name
from orchestrator.store.markdown import as_markdown

DESCRIPTION = "mlflow.note.content"
MAX_TAG_CHARS = 8000
_PARAM_TYPES, _PURPOSE = "orchestrator.params", "orchestrator.purpose"
RESULTS_FILE, CONFIG_FILE = "results.json", "config.json"
RESULTS_TAG, JOURNAL_TAG = "orchestrator.results", "orchestrator.journal"


class Run(Struct, frozen=True, kw_only=True):
    id: str
    status: str
    started_ms: int
    artifact_uri: str
    tags: dict[str, str]
    params: dict[str, str]
    metrics: dict[str, float]  # the last value of each


class Point(NamedTuple):
    metric: str
    value: float
    at_ms: int
    step: int


def _fields_stored_as(kind: type[About]) -> list[Field]:
    return [field for field in FIELDS.values() if isinstance(field.about, kind)]


_PARAMS, _NUMBERS = _fields_stored_as(Param), _fields_stored_as(Number)
_TEXTS, _IDS, _JSON = _fields_stored_as(Text), _fields_stored_as(Ids), _fields_stored_as(Json)
# MLflow sorts and filters params as text, so these are metrics as well.
_NUMERIC_PARAMS = fields_of(
    CellResult.input_len,
    CellResult.output_len,
    CellResult.requests,
    CellResult.concurrency,
    CellResult.rate,
    CellResult.gpus,
    CellResult.kv_budget_bytes,
)
# These are known only when the sweep has ended.
_LATE_FIELDS = fields_of(
    CellResult.findings,
    CellResult.finding_details,
    CellResult.compression_rate_observed,
    CellResult.greedy_agreement,
    CellResult.probability_drift,
    CellResult.kernel_shares,
    CellResult.best,
    CellResult.pareto,
    CellResult.cost_per_million_output_tokens,
    CellResult.note,
)
_LATE_KEYS = {
    DESCRIPTION,
    *(f"{prefix}{field.name}" for field in _LATE_FIELDS for prefix in ("", "orchestrator.")),
}
LateValues = dict[str, str | float]  # by their tags' and metrics' keys


def role_tags(sweep_id: str, role: str) -> dict[str, str]:
    return {
        "orchestrator.format": str(FORMAT_VERSION),
        "orchestrator.sweep": sweep_id,
        "orchestrator.role": role,
    }


def sweep_tags(
    sweep_id: str, name: str, purpose: Purpose, backends: Sequence[str], cells: int
) -> dict[str, str]:
    listed = "\n".join(backends)[:MAX_TAG_CHARS]
    return role_tags(sweep_id, "sweep") | {
        "sweep_name": name,
        "cells": str(cells),
        "backends": listed,
        _PURPOSE: purpose,
    }


def cell_run_name(name: str, backend: str, sweep_id: str) -> str:
    """`name` tells it from the other cells of its sweep. MLflow's charts also set it beside other sweeps'."""
    has_backend = f" {backend} " in f" {name} "
    return f"{name} ({sweep_id})" if has_backend else f"{name} ({backend} {sweep_id})"


def sweep_from(run: Run, all_names: Iterable[str]) -> Sweep:
    tags = run.tags
    return Sweep(
        id=tags["orchestrator.sweep"],
        name=tags["sweep_name"],
        started=time.strftime("%Y-%m-%dT%H:%M:%S%z", time.localtime(run.started_ms / 1000)),
        status=run.status.lower(),
        cells=int(tags["cells"]),
        backends=tags["backends"].split("\n"),
        accepted=float(tags.get("accepted", 0)) or None,
        run_id=run.id,
        format_version=int(tags["orchestrator.format"]),
        purpose=cast(Purpose, tags.get(_PURPOSE)) or purpose_by_name(tags["sweep_name"], all_names),
    )


def param_texts(result: CellResult) -> dict[str, str]:
    return {
        name: value if isinstance(value, str) else json.dumps(value)
        for name, value in _params(result).items()
    }


def param_types(result: CellResult) -> dict[str, str]:
    """The tag that says which params are JSON."""
    return {
        _PARAM_TYPES: json.dumps(
            {name: not isinstance(value, str) for name, value in _params(result).items()}
        )
    }


def _params(result: CellResult) -> dict[str, Any]:
    params = {}
    for field in _PARAMS:
        value = field.of(result)
        if value is not None or not (field.about.is_optional or result.is_imported):
            params[field.name] = value
    return {**(result.settings or {}), **params}


def metrics_of(result: CellResult) -> dict[str, float]:
    values = {field.name: field.of(result) for field in (*_NUMBERS, *_NUMERIC_PARAMS)}
    figures: dict[str, float] = {
        name: value for name, value in values.items() if isinstance(value, int | float)
    }
    for name, score in result.eval_scores.items():
        figures[metric_name(eval_metric(name))] = score.value
    return figures


def metric_name(text: str) -> str:
    return re.sub(r"[^\w/-]", "_", text)[:250]


def tags_of(result: CellResult) -> dict[str, str]:
    tags = {field.name: str(field.of(result)) for field in _TEXTS if field.of(result) is not None}
    tags |= {field.name: ",".join(field.of(result)) for field in _IDS}
    for field in _JSON:
        if field.of(result):
            value = msgspec.to_builtins(field.of(result))
            tags[f"orchestrator.{field.name}"] = json.dumps(value, ensure_ascii=False)
    said = [text for text in (result.reason, result.note) if text]
    said += [f"{finding}: {text}" for finding, text in result.finding_details.items()]
    if said:
        tags[DESCRIPTION] = "\n\n".join(map(as_markdown, said))[:MAX_TAG_CHARS]
    return tags


def late_values(tags: Mapping[str, str], metrics: Mapping[str, float]) -> LateValues:
    """What the end of a sweep may add to a cell's run, as MLflow holds it."""
    held: LateValues = {**metrics, **{key: text[:MAX_TAG_CHARS] for key, text in tags.items() if text}}
    return {key: value for key, value in held.items() if key in _LATE_KEYS}


def late_values_of(result: CellResult) -> LateValues:
    return late_values(tags_of(result), metrics_of(result))


def result_from(run: Run) -> CellResult:
    tags, params, metrics = run.tags, run.params, run.metrics
    values: dict[str, Any] = {}
    for name, is_json in json.loads(tags[_PARAM_TYPES]).items():
        values[name] = _unless_cut(params[name]) if is_json else params[name]
    values |= {field.name: metrics.get(field.name) for field in _NUMBERS}
    values |= {field.name: tags.get(field.name) for field in _TEXTS}
    values |= {field.name: tags[field.name].split(",") for field in _IDS if tags.get(field.name)}
    for field in _JSON:
        text = tags.get(f"orchestrator.{field.name}")
        if text:
            values[field.name] = json.loads(text)
    return msgspec.convert(values, CellResult, strict=False)  # MLflow's counts are floats


def _unless_cut(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:  # MLflow cuts a long param short
        return text
