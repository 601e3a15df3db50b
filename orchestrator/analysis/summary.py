"""Reduces a cell's measurements, one from each launch, to its result."""

from collections.abc import Callable, Iterable, Sequence
from statistics import fmean
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import asdict, replace

from orchestrator.analysis.acceptance import acceptance
from orchestrator.analysis.buffering import buffered_share, without_unproven_times
from orchestrator.analysis.efficiency import with_efficiency
from orchestrator.analysis.metrics import (
    can_check,
    duration_s,
    measured,
    measured_rounds,
    meeting_limits,
    split_by_launch,
    split_by_round,
    thin_percentiles,
    throughputs,
    timings,
)
from orchestrator.analysis.noise import round_errors_pct
from orchestrator.analysis.recall import with_recall
from orchestrator.analysis.turns import with_turns
from orchestrator.records.failure import Cause
from orchestrator.records.measurement import Measurement, Readings, Sample
from orchestrator.records.result import (
    ACCEPTANCE_LENGTH,
    ACCEPTANCE_RATE,
    MAX_RATE,
    MAX_USERS,
    MEAN_LATENCIES,
    RULES,
    STARTUP,
    CellResult,
    fields_of,
)

MAX_REASON_CHARS = 600
ENOUGH_SAMPLES = 8
MOST_ROUNDS_KEPT = 100
_NEED_A_TRUE_STREAM = fields_of(
    CellResult.mean_ttft_ms, CellResult.p99_ttft_ms, CellResult.mean_tpot_ms, CellResult.p99_tpot_ms
)
_WORSE_AND_WORSE = ("ok", "invalid", "failed")


def summarize(
    planned: CellResult, measurements: Sequence[Measurement], all_requests: pa.Table | None
) -> CellResult:
    """Timings are given only for a cell that is `ok` in every launch."""
    worst = max(measurements, key=lambda measurement: _WORSE_AND_WORSE.index(measurement.status))
    facts = {name: value for name, value in asdict(worst.facts).items() if value is not None}
    reason = worst.reason and worst.reason[:MAX_REASON_CHARS]
    result = replace(planned, **facts, status=worst.status, cause=worst.cause, reason=reason)
    if all_requests is None:
        is_untimed = result.status == "ok"
        return _with_quality(_with_launches(result, measurements), measurements) if is_untimed else result

    all_launches = measurements
    measurements = [launch for launch in all_launches if launch.is_timed]
    requests = measured(all_requests)
    result = replace(result, prompt_format=worst.prompt_format, image_tokens=worst.image_tokens)
    result = _with_launches(result, measurements)
    result = _with_counts(result, requests, measured_rounds(all_requests))
    result = _with_samples(result, [sample for measurement in measurements for sample in measurement.samples])
    machines = {measurement.facts.hardware for measurement in measurements if measurement.status == "ok"}
    if len(machines) > 1:
        reason = f"its launches ran on different hardware: {sorted(map(str, machines))}"
        return replace(result, status="invalid", cause=Cause.MIXED_HARDWARE, reason=reason)
    if result.status != "ok":
        return result

    result = replace(result, buffered_share=buffered_share(requests))
    all_requests = without_unproven_times(all_requests)
    requests = measured(all_requests)
    result = _with_timings(result, measurements, requests)
    result = _with_cache_hits(result, measurements, measured_rounds(all_requests))
    result = with_turns(result, measured_rounds(all_requests))
    result = _with_open_loop(result, measurements, requests)
    result = _with_max_users(result, measurements)
    result = with_efficiency(result)
    result = _with_cold_round(result, all_requests)
    return _with_quality(result, all_launches)


def launch_figures(measurement: Measurement, all_requests: pa.Table) -> dict[str, float]:
    """The launch is the replicate, so comparisons need each one's own figures."""
    requests = measured(without_unproven_times(all_requests))
    searched = {MAX_RATE.name: measurement.max_rate, MAX_USERS.name: measurement.max_users}
    figures = timings(requests) | asdict(measurement.facts) | searched | acceptance([measurement])
    return {metric: float(f"{value:.7g}") for metric, value in figures.items() if metric in RULES and value}


def with_note(result: CellResult, note: str | None) -> CellResult:
    return replace(result, note="; ".join(filter(None, [result.note, note])) or None)


def _with_launches(result: CellResult, launches: Sequence[Measurement]) -> CellResult:
    warm_startups_s = _per_launch(launches).get(STARTUP.name)
    startups_s = warm_startups_s or _known(launch.facts.startup_s for launch in launches)
    readies_s = _known(launch.facts.ready_s for launch in launches)
    starts = {launch.facts.start for launch in launches if launch.facts.start}
    queues_ms = _known(launch.mean_queue_ms for launch in launches)
    capacities = [launch.facts.kv_capacity_tokens for launch in launches if launch.facts.kv_capacity_tokens]
    result = replace(
        result,
        launches=len(launches),
        discarded_rounds=_total([launch.discarded_rounds for launch in launches]),
        kv_capacity_tokens=min(capacities, default=None),
        startup_s=fmean(startups_s) if startups_s else None,
        ready_s=fmean(readies_s) if readies_s else None,
        start="+".join(sorted(starts)) or None,
        cell_s=fmean(launch.cell_s for launch in launches) or None,
        preemptions=_total([launch.preemptions for launch in launches]),
        prefix_cache_hit_tokens=_total([launch.cached_tokens for launch in launches]),
        gpu_idle_s=max(_known(launch.gpu_idle_s for launch in launches), default=None),
        mean_queue_ms=fmean(queues_ms) if queues_ms else None,
    )
    return with_note(result, next((launch.note for launch in launches if launch.note), None))


def _with_counts(result: CellResult, requests: pa.Table, whole_rounds: pa.Table) -> CellResult:
    completed = requests["error"].null_count
    rounds = set(zip(requests["launch"].to_pylist(), requests["round"].to_pylist(), strict=True))
    return replace(
        result,
        completed=completed,
        failed=len(whole_rounds) - whole_rounds["error"].null_count,
        resent_requests=pc.sum(pc.greater(whole_rounds["resends"], 0)).as_py(),
        rounds=len(rounds),
        mean_input_tokens=pc.mean(requests["input_tokens"]).as_py(),
        mean_output_tokens=pc.mean(requests["output_tokens"]).as_py(),
        mean_dispatch_lag_ms=pc.mean(requests["dispatch_lag_ms"]).as_py(),
        max_dispatch_lag_ms=pc.max(requests["dispatch_lag_ms"]).as_py(),
        mean_read_lag_ms=pc.mean(requests["read_lag_ms"]).as_py(),
    )


def _with_samples(result: CellResult, samples: Sequence[Sample]) -> CellResult:
    def peak(reading: Callable[[Readings], float | None]) -> float | None:
        return max(_known(reading(sample.values) for sample in samples), default=None)

    def mean(reading: Callable[[Readings], float | None]) -> float | None:
        values = _known(reading(sample.values) for sample in samples if sample.round)
        if len(values) < ENOUGH_SAMPLES:  # the warm-up has the cell's shape and is sampled densely
            values = _known(reading(sample.values) for sample in samples)
        return fmean(values) if values else None

    result = replace(
        result,
        gpu_utilization_mean=mean(lambda values: values.gpu_utilization),
        gpu_memory_bytes_peak=peak(lambda values: values.gpu_memory_bytes),
        gpu_power_w_mean=mean(lambda values: values.gpu_power_w),
        gpu_sm_clock_mhz_mean=mean(lambda values: values.gpu_sm_clock_mhz),
        gpu_memory_clock_mhz_mean=mean(lambda values: values.gpu_memory_clock_mhz),
        gpu_throttled_mean=mean(lambda values: values.gpu_throttled),
    )
    kv_usage_peak = peak(lambda values: values.kv_usage)
    if kv_usage_peak == 0:  # requests ran, so the engine's gauges had not caught up with them
        return result
    return replace(
        result,
        kv_usage_peak=kv_usage_peak,
        kv_usage_mean=mean(lambda values: values.kv_usage),
        running_peak=peak(lambda values: values.running),
        running_mean=mean(lambda values: values.running),
        waiting_peak=peak(lambda values: values.waiting),
        waiting_mean=mean(lambda values: values.waiting),
    )


def _with_timings(result: CellResult, launches: Sequence[Measurement], requests: pa.Table) -> CellResult:
    figures: dict[str, Any] = timings(requests) | acceptance(launches)
    # A figure that one launch could not prove is not compared on the strength of the others.
    unproven = {field.name for field in _NEED_A_TRUE_STREAM if field.name not in figures}
    if result.kv_capacity_is_nominal:
        unproven.add("kv_capacity_tokens")
    for field in (ACCEPTANCE_RATE, ACCEPTANCE_LENGTH):
        if not all(field.name in launch.figures for launch in launches):
            unproven.add(field.name)
    per_launch = {
        metric: values for metric, values in _per_launch(launches).items() if metric not in unproven
    }
    rounds_of_launches = [list(map(timings, split_by_round(launch))) for launch in split_by_launch(requests)]
    result = replace(
        result,
        **figures,
        per_launch=per_launch,
        thin_percentiles=thin_percentiles(requests),
        by_round=max(map(_by_round, rounds_of_launches), key=_unevenness),
        round_error_pct=round_errors_pct(rounds_of_launches[0]) if len(launches) == 1 else {},
    )
    limits_ms = result.limits_ms
    if limits_ms and can_check(requests, limits_ms):
        good = meeting_limits(requests, limits_ms)
        result = replace(result, request_goodput=good / duration_s(requests), attainment=good / len(requests))
    return result


def _by_round(rounds: list[dict[str, float]]) -> dict[str, list[float]]:
    """Very many rounds are averaged in runs, to fit an MLflow tag."""
    if len(rounds) < 2:
        return {}
    by_round = {}
    for field in MEAN_LATENCIES:
        if all(field.name in figures for figures in rounds):
            values = [figures[field.name] for figures in rounds]
            runs = np.array_split(values, min(len(values), MOST_ROUNDS_KEPT))
            by_round[field.name] = [round(float(run.mean()), 3) for run in runs]
    return by_round


def _unevenness(by_round: dict[str, list[float]]) -> float:
    return max((max(values) / min(values) for values in by_round.values() if min(values) > 0), default=1)


def _with_cache_hits(
    result: CellResult, launches: Sequence[Measurement], whole_rounds: pa.Table
) -> CellResult:
    if result.prefix_cache_hit_tokens is None:
        return result
    prompt_tokens = pc.sum(whole_rounds["input_tokens"]).as_py()
    offloaded_tokens = _total([launch.offloaded_tokens for launch in launches])
    return replace(
        result,
        prefix_cache_hit_ratio=result.prefix_cache_hit_tokens / prompt_tokens,
        offloaded_cache_hit_ratio=None if offloaded_tokens is None else offloaded_tokens / prompt_tokens,
    )


def _with_open_loop(result: CellResult, launches: Sequence[Measurement], requests: pa.Table) -> CellResult:
    if not (result.rate or result.trace):
        return result
    per_round = result.requests or 1
    quarter = max(1, per_round // 4)
    ttft_ms = requests["ttft_ms"]
    max_rates = _known(launch.max_rate for launch in launches)
    return replace(
        result,
        early_ttft_ms=pc.mean(ttft_ms.filter(pc.less(requests["request"], quarter))).as_py(),
        late_ttft_ms=pc.mean(
            ttft_ms.filter(pc.greater_equal(requests["request"], per_round - quarter))
        ).as_py(),
        max_rate=fmean(max_rates) if len(max_rates) == len(launches) else None,
    )


def _with_max_users(result: CellResult, launches: Sequence[Measurement]) -> CellResult:
    found = _known(launch.max_users for launch in launches)
    return replace(result, max_users=fmean(found)) if len(found) == len(launches) else result


def _with_cold_round(result: CellResult, all_requests: pa.Table) -> CellResult:
    cold = all_requests.filter(pc.equal(all_requests["round"], 0))
    return replace(
        result,
        cold_output_throughput=throughputs(cold).output_throughput,
        cold_mean_ttft_ms=pc.mean(cold["ttft_ms"]).as_py(),
    )


def _with_quality(result: CellResult, launches: Sequence[Measurement]) -> CellResult:
    first = launches[0]
    result = replace(
        result,
        kv_prompt_bytes=first.kv_prompt_bytes,
        retrieval_accuracy=first.retrieval_accuracy,
        probe_answers=first.probe_answers,
        eval_scores=first.eval_scores,
    )
    result = with_recall(result, [answer for launch in launches for answer in launch.answers])
    if result.probe_answers or result.eval_scores:
        return replace(result, quality="measured")
    why = " (dummy weights)" if result.dummy_weights else ""
    return replace(result, quality=f"quality not measured{why}")


def _per_launch(launches: Sequence[Measurement]) -> dict[str, list[float]]:
    values = {metric: _known(launch.figures.get(metric) for launch in launches) for metric in RULES}
    return {metric: found for metric, found in values.items() if found}


def _known(values: Iterable[float | None]) -> list[float]:
    return [value for value in values if value is not None]


def _total(counts: Sequence[int | None]) -> int | None:
    return None if None in counts else sum(filter(None, counts))
