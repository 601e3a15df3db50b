"""Puts each benchmark of guidellm's benchmarks.json in the words of `vllm bench serve`.

Its "ITL" is our TPOT. Its "TPOT" includes the first token, and it keeps no gaps between events, so no ITL.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from msgspec import Struct

from orchestrator.inputs.record_files import FileRecord

_LATENCIES = {
    "time_to_first_token_ms": "ttft_ms",
    "inter_token_latency_ms": "tpot_ms",
    "request_latency": "e2el_s",
}
_PERCENTILES = {"median": 50, "p90": 90, "p99": 99}
_PACED = ("constant", "poisson")


class _Distribution(Struct):
    mean: float
    percentiles: dict[str, float]


class _Metric(Struct):
    successful: _Distribution
    total: _Distribution


class _Totals(Struct):
    successful: int
    errored: int
    incomplete: int  # still open when the time was up


class _Metrics(Struct):
    request_totals: _Totals
    requests_per_second: _Metric
    output_tokens_per_second: _Metric
    tokens_per_second: _Metric
    prompt_token_count: _Metric
    output_token_count: _Metric
    time_to_first_token_ms: _Metric
    inter_token_latency_ms: _Metric
    request_latency: _Metric


class _Request(Struct):
    time_to_first_token_ms: float | None = None
    inter_token_latency_ms: float | None = None
    request_latency: float | None = None


class _Requests(Struct):
    successful: list[_Request] = []


class _Strategy(Struct):
    type_: str
    max_concurrency: int | None = None
    rate: float | None = None


class _Profile(Struct):
    max_concurrency: int | None = None


class _Config(Struct):
    strategy: _Strategy
    profile: _Profile
    backend: dict[str, Any]
    constraints: dict[str, Any]


class _Benchmark(Struct):
    config: _Config
    metrics: _Metrics
    requests: _Requests


class _Scenario(Struct):
    metadata: dict[str, Any] = {}
    spec: dict[str, Any] = {}


def is_report(record: FileRecord) -> bool:
    benchmarks = record.fields.get("benchmarks")
    if not (isinstance(benchmarks, list) and benchmarks and isinstance(benchmarks[0], dict)):
        return False
    return benchmarks[0].get("type_") == "generative_benchmark"


def translated(report: FileRecord) -> Iterator[FileRecord]:
    scenario = report.typed("config", _Scenario)
    for position, benchmark in enumerate(report.typed("benchmarks", list[_Benchmark])):
        written = report.fields["benchmarks"][position]["metrics"]
        unread = [name for name in written if written[name] and name not in _Metrics.__struct_fields__]
        # Empty, as they are only to be named among the fields that are not kept.
        fields: dict[str, Any] = {f"metrics.{name}": None for name in unread}
        fields |= _load(benchmark) | _totals(benchmark.metrics) | _latencies(benchmark)
        fields |= {
            "tool": "guidellm",
            "labels": scenario.metadata.get("labels"),
            "endpoint": benchmark.config.backend,
            "strategy": benchmark.config.strategy.type_,
            "data": scenario.spec.get("data"),
            "constraints": scenario.spec.get("constraints"),
        }
        yield FileRecord(report.path, report.line, fields)


def _load(benchmark: _Benchmark) -> dict[str, Any]:
    config = benchmark.config
    strategy = config.strategy
    is_paced = strategy.type_ in _PACED
    return {
        "model_id": config.backend.get("model"),
        # With a rate, the strategy has a limit of guidellm's own unless the user gave one.
        "max_concurrency": config.profile.max_concurrency if is_paced else strategy.max_concurrency,
        "request_rate": strategy.rate if is_paced else None,
        "burstiness": math.inf if strategy.type_ == "constant" else None,
        "time_limited": "max_duration" in config.constraints,
    }


def _totals(metrics: _Metrics) -> dict[str, Any]:
    totals = {
        "completed": metrics.request_totals.successful,
        "failed": metrics.request_totals.errored,
        "request_throughput": metrics.requests_per_second.successful.mean,
        # The server also worked for the requests that the end of the run cut off.
        "output_throughput": metrics.output_tokens_per_second.total.mean,
        "total_token_throughput": metrics.tokens_per_second.total.mean,
        "mean_input_tokens": round(metrics.prompt_token_count.successful.mean, 6),
        "mean_output_tokens": round(metrics.output_token_count.successful.mean, 6),
    }
    if not metrics.request_totals.incomplete:
        return totals
    return totals | {"caveat": "requests that the end of the run cut off count only for tokens/s"}


def _latencies(benchmark: _Benchmark) -> dict[str, float]:
    """From the requests if all were saved, as guidellm weights its "ITL" by tokens and never interpolates."""
    requests = benchmark.requests.successful
    has_all_requests = len(requests) == benchmark.metrics.request_totals.successful
    latencies = {}
    for theirs, ours in _LATENCIES.items():
        values = [getattr(request, theirs) for request in requests]
        values = [value for value in values if value is not None]
        summary = getattr(benchmark.metrics, theirs).successful
        use_requests = has_all_requests and values
        latencies[f"mean_{ours}"] = float(np.mean(values)) if use_requests else summary.mean
        for name, percent in _PERCENTILES.items():
            saved = summary.percentiles.get(f"p{percent}")
            latencies[f"{name}_{ours}"] = float(np.percentile(values, percent)) if use_requests else saved
    return latencies
