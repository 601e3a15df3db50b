"""Puts aiperf's profile_export_aiperf.json in the words of `vllm bench serve`."""

import math
from typing import Any

from msgspec import Struct

from orchestrator.inputs.record_files import FileRecord

_LATENCIES = {
    "time_to_first_token": "ttft",
    "inter_token_latency": "tpot",  # one value for each request, without its first token
    "inter_chunk_latency": "itl",
    "request_latency": "e2el",
}
_STATISTICS = {"avg": "mean", "p50": "median", "p90": "p90", "p99": "p99"}
_TOTALS = {
    "request_throughput": "request_throughput",
    "output_token_throughput": "output_throughput",
    "total_token_throughput": "total_token_throughput",
    "request_count": "completed",
    "error_request_count": "failed",
    "input_sequence_length": "mean_input_tokens",
    "output_sequence_length": "mean_output_tokens",
}
_SETUP = ("endpoint", "datasets", "tokenizer")  # the rest of its config says where reports go


class _Metric(Struct):
    unit: str
    avg: float | None = None
    p50: float | None = None
    p90: float | None = None
    p99: float | None = None


class _Phase(Struct):
    type: str
    kind: str = "profiling"
    concurrency: int | None = None
    rate: float | None = None
    smoothness: float | None = None  # the gamma shape of the gaps
    duration: float | None = None


class _Model(Struct):
    name: str


class _Models(Struct):
    items: list[_Model]


class _Config(Struct):
    models: _Models
    phases: list[_Phase]


def is_report(record: FileRecord) -> bool:
    throughput = record.fields.get("request_throughput")
    return isinstance(throughput, dict) and "unit" in throughput


def translated(report: FileRecord) -> FileRecord:
    fields: dict[str, Any] = {}
    for name, value in report.fields.items():
        if name in _TOTALS:
            fields[_TOTALS[name]] = report.typed(name, _Metric).avg
        elif name in _LATENCIES:
            fields |= _latency(report, name)
        elif isinstance(value, dict) and "unit" in value:
            fields.setdefault(name, None)  # only to be named among the fields that are not kept

    config = report.typed("input_config", _Config)
    measured = [phase for phase in config.phases if phase.kind != "warmup"]
    if len(measured) != 1:
        raise report.error(f"its figures are of {len(measured)} phases; run aiperf with one load at a time")
    phase = measured[0]
    written = report.fields["input_config"]
    fields |= {
        "tool": "aiperf",
        "model_id": ",".join(model.name for model in config.models.items),
        "max_concurrency": phase.concurrency,
        "request_rate": phase.rate,
        "burstiness": math.inf if phase.type == "constant" else phase.smoothness,
        "time_limited": phase.duration is not None,
        "input_config": {part: written.get(part) for part in (*_SETUP, "phases")},
    }
    if report.fields.get("was_cancelled") is True:
        fields["caveat"] = "aiperf was stopped before the end of its run"
    return FileRecord(report.path, report.line, fields)


def _latency(report: FileRecord, name: str) -> dict[str, float | None]:
    metric = report.typed(name, _Metric)
    if metric.unit not in ("ms", "sec"):
        raise report.error(f"{name} must be in ms or sec, but is in {metric.unit[:20]!r}")
    return {
        f"{ours}_{_LATENCIES[name]}_{metric.unit}": getattr(metric, theirs)
        for theirs, ours in _STATISTICS.items()
    }
