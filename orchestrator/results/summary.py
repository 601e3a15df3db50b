"""Reduces a cell's measurements, one from each launch, to its row."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from orchestrator.analysis.statistics import RULES, round_errors_pct
from orchestrator.plan.records import Cell
from orchestrator.results.fields import MEASURES, Row, planned_row
from orchestrator.results.metrics import (
    duration_s,
    latencies,
    measured,
    meeting_limits,
    thin_percentiles,
    throughputs,
)
from orchestrator.results.records import Measurement

MAX_REASON_CHARS = 600
ENOUGH_SAMPLES = 8


def summarize(cell: Cell, measurements: Sequence[Measurement], all_requests: pa.Table | None) -> Row:
    """Timings are given only for a cell that is `ok` in every launch."""
    worst = max(measurements, key=lambda m: ("ok", "invalid", "failed").index(m.status))
    row = planned_row(cell) | {
        name: value for name, value in msgspec.structs.asdict(worst.facts).items() if value is not None
    }
    row |= {"status": worst.status, "reason": worst.reason and worst.reason[:MAX_REASON_CHARS]}
    if all_requests is None:
        return row
    requests = measured(all_requests)
    completed = requests["error"].null_count
    rounds = zip(requests["launch"].to_pylist(), requests["round"].to_pylist(), strict=True)
    capacities = [m.facts.kv_capacity_tokens for m in measurements if m.facts.kv_capacity_tokens]
    queues_ms = [m.mean_queue_ms for m in measurements if m.mean_queue_ms is not None]
    startups_s = _per_launch(measurements).get("startup_s") or [
        m.facts.startup_s for m in measurements if m.facts.startup_s
    ]
    first_note = next((m.note for m in measurements if m.note), None)
    row |= {
        "completed": completed,
        "failed": len(requests) - completed,
        "rounds": len(set(rounds)),
        "launches": len(measurements),
        "kv_capacity_tokens": min(capacities, default=None),
        "startup_s": fmean(startups_s) if startups_s else None,
        "cell_s": fmean(m.cell_s for m in measurements) or None,
        "preemptions": _total(m.preemptions for m in measurements),
        "prefix_cache_hit_tokens": _total(m.cached_tokens for m in measurements),
        "gpu_idle_s": max((m.gpu_idle_s for m in measurements if m.gpu_idle_s is not None), default=None),
        "mean_queue_ms": fmean(queues_ms) if queues_ms else None,
        "prompt_format": worst.prompt_format,
        "note": "; ".join(filter(None, [row["note"], first_note])) or None,
        "mean_input_tokens": pc.mean(requests["input_tokens"]).as_py(),
        "mean_output_tokens": pc.mean(requests["output_tokens"]).as_py(),
        "mean_dispatch_lag_ms": pc.mean(requests["dispatch_lag_ms"]).as_py(),
        "max_dispatch_lag_ms": pc.max(requests["dispatch_lag_ms"]).as_py(),
        "mean_read_lag_ms": pc.mean(requests["read_lag_ms"]).as_py(),
        **_sampled(measurements),
    }
    if len(machines := {m.facts.hardware for m in measurements if m.status == "ok"}) > 1:
        row |= {
            "status": "invalid",
            "reason": f"its launches ran on different hardware: {sorted(map(str, machines))}",
        }
    if row["status"] == "ok":
        cold = all_requests.filter(pc.equal(all_requests["round"], 0))
        row |= throughputs(requests) | latencies(requests)
        row |= _quality(cell, measurements[0]) | {"per_launch": _per_launch(measurements)}
        if len(measurements) == 1:
            row["round_error_pct"] = round_errors_pct(_per_round(requests))
        if cell.workload.rate:
            row |= _queue_growth(requests, cell.workload.requests or 1)
        row["thin_percentiles"] = thin_percentiles(requests)
        if row["prefix_cache_hit_tokens"] is not None:
            row["prefix_cache_hit_ratio"] = (
                row["prefix_cache_hit_tokens"] / pc.sum(requests["input_tokens"]).as_py()
            )
        if limits_ms := cell.workload.limits_ms:
            good = meeting_limits(requests, limits_ms)
            row |= {"request_goodput": good / duration_s(requests), "attainment": good / len(requests)}
        if all(m.max_rate for m in measurements):
            row["max_rate"] = fmean(m.max_rate or 0 for m in measurements)
        row["cold_output_throughput"] = throughputs(cold)["output_throughput"]
        row["cold_mean_ttft_ms"] = pc.mean(cold["ttft_ms"]).as_py()
    return row


def _total(counts: Iterable[int | None]) -> int | None:
    counts = list(counts)
    return None if None in counts else sum(filter(None, counts))


def _sampled(measurements: Sequence[Measurement]) -> Row:
    """The warm-up has the cell's shape and is sampled densely, so it fills in for the measured rounds."""
    series: dict[str, list[float]] = defaultdict(list)
    warm: dict[str, list[float]] = defaultdict(list)
    for sample in (sample for measurement in measurements for sample in measurement.samples):
        for name, value in sample.values.items():
            series[name].append(value)
            warm[name] += [value] if sample.round else []
    # Requests ran, so if it was always 0, the engine's gauges had not caught up with them.
    if not any(series.get("kv_usage", [1])):
        warm = {name: values for name, values in warm.items() if name.startswith("gpu_")}
    figures = {f"{name}_peak": max(series[name]) for name in warm}
    figures |= {
        f"{name}_mean": fmean(v if len(v) >= ENOUGH_SAMPLES else series[name]) for name, v in warm.items()
    }
    return {name: value for name, value in figures.items() if name in MEASURES}


def launch_figures(measurement: Measurement, all_requests: pa.Table) -> dict[str, float]:
    """The launch is the replicate, so comparisons need each one's own figures."""
    requests, facts = measured(all_requests), msgspec.structs.asdict(measurement.facts)
    figures = throughputs(requests) | latencies(requests) | facts | {"max_rate": measurement.max_rate}
    return {metric: float(f"{value:.7g}") for metric, value in figures.items() if metric in RULES and value}


def _per_launch(measurements: Sequence[Measurement]) -> dict[str, list[float]]:
    values = {metric: [m.figures[metric] for m in measurements if metric in m.figures] for metric in RULES}
    return {metric: found for metric, found in values.items() if found}


def _per_round(requests: pa.Table) -> list[dict[str, float]]:
    tables = (requests.filter(pc.equal(requests["round"], number)) for number in pc.unique(requests["round"]))
    return [throughputs(table) | latencies(table) for table in tables]


def _queue_growth(requests: pa.Table, per_round: int) -> Row:
    """Mean TTFT in the first and in the last quarter of a round's arrivals."""
    position, ttft_ms = requests["request"].to_numpy(), requests["ttft_ms"].to_numpy()
    quarter = max(1, per_round // 4)
    return {
        "early_ttft_ms": float(ttft_ms[position < quarter].mean()),
        "late_ttft_ms": float(ttft_ms[position >= per_round - quarter].mean()),
    }


def _quality(cell: Cell, first: Measurement) -> Row:
    found = {name: getattr(first, name) for name in ("retrieval_accuracy", "probe_answers", "eval_scores")}
    if first.probe_answers or first.eval_scores:
        return found | {"quality": "measured"}
    return {"quality": "quality not measured" + (" (dummy weights)" if cell.setup.dummy_weights else "")}
