"""How sweeps and cells are laid out in an MLflow run's params, metrics and tags, and read back."""

import json
import re
import time
from collections.abc import Mapping, Sequence
from typing import Any

from orchestrator.results.fields import (
    COUNTS,
    FORMAT_VERSION,
    LISTS,
    MEASURES,
    OBJECTS,
    TEXTS,
    Row,
    blank_row,
)
from orchestrator.text import escaped

DESCRIPTION = "mlflow.note.content"
MAX_TAG_CHARS = 8000
# MLflow sorts and filters params as text, so these are metrics as well.
NUMERIC_PARAMS = ("input_len", "output_len", "requests", "concurrency", "rate", "gpus", "kv_budget_bytes")
_AMENDED = (
    "findings",
    "finding_details",
    "compression_rate_observed",
    "greedy_agreement",
    "kernel_shares",
    "note",
)
_PARAM_TYPES = "orchestrator.params"


def identity(sweep_id: str, role: str) -> dict[str, str]:
    return {
        "orchestrator.format": str(FORMAT_VERSION),
        "orchestrator.sweep": sweep_id,
        "orchestrator.role": role,
    }


def sweep_tags(sweep_id: str, name: str, backends: Sequence[str], cells: int) -> dict[str, str]:
    listed = "\n".join(backends)[:MAX_TAG_CHARS]
    return identity(sweep_id, "sweep") | {"sweep_name": name, "cells": str(cells), "backends": listed}


def sweep_from(tags: Mapping[str, str], run_id: str, started_ms: int, status: str) -> Row:
    return {
        "id": tags["orchestrator.sweep"],
        "name": tags["sweep_name"],
        "started": time.strftime("%Y-%m-%dT%H:%M:%S%z", time.localtime(started_ms / 1000)),
        "status": status.lower(),
        "cells": int(tags["cells"]),
        "backends": tags["backends"].split("\n"),
        "accepted": float(tags.get("accepted", 0)) or None,
        "run_id": run_id,
        "format_version": int(tags["orchestrator.format"]),
    }


def param_texts(params: Row) -> dict[str, str]:
    return {key: value if isinstance(value, str) else json.dumps(value) for key, value in params.items()}


def param_types(params: Row) -> dict[str, str]:
    """The tag that gives params back their order and their types."""
    return {_PARAM_TYPES: json.dumps({key: not isinstance(value, str) for key, value in params.items()})}


def metrics_of(row: Row) -> dict[str, float]:
    figures = {
        name: row[name]
        for name in COUNTS + MEASURES + NUMERIC_PARAMS
        if isinstance(row.get(name), int | float)
    }
    return figures | {
        metric_name(f"eval/{name}"): score for name, (score, _) in row.get("eval_scores", {}).items()
    }


def metric_name(text: str) -> str:
    return re.sub(r"[^\w/-]", "_", text)[:250]


def tags_of(row: Row) -> dict[str, str]:
    tags = {name: row[name] for name in TEXTS if row.get(name) is not None}
    tags |= {name: ",".join(row[name]) for name in LISTS if name in row}
    tags |= {
        f"orchestrator.{name}": json.dumps(row[name], ensure_ascii=False) for name in OBJECTS if row.get(name)
    }
    said = [*filter(None, map(row.get, ("reason", "note")))]
    said += [f"{name}: {text}" for name, text in row.get("finding_details", {}).items()]
    return tags | ({DESCRIPTION: "\n\n".join(map(escaped, said))[:MAX_TAG_CHARS]} if said else {})


def amendable(tags: Mapping[str, str], metrics: Mapping[str, float]) -> Row:
    """The fields that are known only when the sweep has ended, as MLflow holds them."""
    held: Row = {name.removeprefix("orchestrator."): text[:MAX_TAG_CHARS] for name, text in tags.items()}
    return {name: value for name in _AMENDED if (value := held.get(name) or metrics.get(name))}


def row_from(tags: Mapping[str, str], params: Mapping[str, str], metrics: Mapping[str, float]) -> Row:
    encoded = json.loads(tags[_PARAM_TYPES])
    row = blank_row(
        {key: _unless_cut(params[key]) if is_json else params[key] for key, is_json in encoded.items()}
    )
    row |= {name: tags.get(name) for name in TEXTS}
    row |= {name: json.loads(text) for name in OBJECTS if (text := tags.get(f"orchestrator.{name}"))}
    row |= {name: list(filter(None, tags.get(name, "").split(","))) for name in LISTS}
    row |= {name: int(metrics[name]) for name in COUNTS if name in metrics}
    return row | {name: metrics[name] for name in MEASURES if name in metrics}


def _unless_cut(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:  # MLflow cuts a long param short
        return text
