"""Finds the cells that differ along one axis only."""

from collections import defaultdict
from collections.abc import Iterable

from orchestrator.config.schema import Workload
from orchestrator.results.fields import Row

# What a cell is put through, and on what. A file is identified by its digest, wherever it lies.
WORKLOAD_KEYS = (
    *(key for key in Workload.__struct_fields__ if key not in ("trace", "prompts")),
    "file_digest",
    "gpu_type",
)
# The last two are only in the results of other tools.
IDENTITY = ("model", "backend", "compression_method", *WORKLOAD_KEYS, "request_len", "client")


def lines_along(rows: Iterable[Row], *axes: str) -> list[list[Row]]:
    keys = [key for key in IDENTITY if key not in axes]
    lines = defaultdict(list)
    for row in rows:
        lines[repr([row.get(key) for key in keys])].append(row)
    return list(lines.values())


def per_launch(row: Row, metric: str) -> list[float]:
    return list(row["per_launch"].get(metric, ()))
