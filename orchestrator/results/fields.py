"""A cell as users see it: one flat row, with the same names in exports and in MLflow."""

from collections.abc import Iterable
from typing import Any

import msgspec

from orchestrator.plan.records import Cell, KvFit, Plan, Setup
from orchestrator.redaction import Redactor

FORMAT_VERSION = 1  # of the journal and of the MLflow runs
Row = dict[str, Any]

# How the reasons of invalid cells begin.
PREFIX_CACHE_SERVED, CLIENT_LAGGED = "the prefix cache served", "the client lagged"

_ARITHMETIC = msgspec.structs.fields(KvFit)
LATENCIES = ("ttft", "tpot", "itl", "e2el")
TEXTS = (
    "backend_version",
    "compression_method",
    "compression_kind",
    "status",
    "reason",
    "note",
    "hardware",
    "device",
    "prompt_format",
    "attention_backend",
    "kv_cache_dtype",
    "profiler",
    "weights",
    "setup_id",
    "quality",
)
LISTS = ("findings", "thin_percentiles")
_MAPPINGS = ("finding_details", "per_launch", "round_error_pct", "eval_scores", "kernel_shares")
OBJECTS = (*_MAPPINGS, "probe_answers")
COUNTS = (
    *(field.name for field in _ARITHMETIC if field.type == int | None),
    "kv_window_tokens",
    "completed",
    "failed",
    "rounds",
    "launches",
    "looks",
    "retries",
    "kv_capacity_tokens",
    "preemptions",
    "prefix_cache_hit_tokens",
)
MEASURES = (
    *(field.name for field in _ARITHMETIC if field.type == float | None),
    "compression_rate_observed",
    "request_throughput",
    "output_throughput",
    "total_token_throughput",
    *(f"{statistic}_{latency}_ms" for latency in LATENCIES for statistic in ("mean", "median", "p90", "p99")),
    "request_goodput",
    "attainment",
    "max_rate",
    "mean_input_tokens",
    "mean_output_tokens",
    "prefix_cache_hit_ratio",
    "mean_dispatch_lag_ms",
    "max_dispatch_lag_ms",
    "mean_read_lag_ms",
    "kv_usage_peak",
    "kv_usage_mean",
    "running_peak",
    "running_mean",
    "waiting_peak",
    "waiting_mean",
    "gpu_utilization_mean",
    "gpu_memory_bytes_peak",
    "gpu_power_w_mean",
    "gpu_sm_clock_mhz_mean",
    "gpu_memory_clock_mhz_mean",
    "gpu_throttled_mean",
    "mean_queue_ms",
    "gpu_idle_s",
    "early_ttft_ms",
    "late_ttft_ms",
    "retrieval_accuracy",
    "greedy_agreement",
    "startup_s",
    "cell_s",
    "cold_output_throughput",
    "cold_mean_ttft_ms",
)

# For people: a field's name, and its unit.
TITLES = {
    "output_throughput": ("Output throughput", "tokens/s"),
    "request_throughput": ("Request throughput", "requests/s"),
    "max_rate": ("Highest rate", "requests/s"),
    "mean_ttft_ms": ("Mean TTFT", "ms"),
    "p99_ttft_ms": ("p99 TTFT", "ms"),
    "mean_tpot_ms": ("Mean TPOT", "ms"),
    "kv_capacity_tokens": ("KV capacity", "tokens"),
    "compression_rate_observed": ("Rate observed", "x"),
    "retrieval_accuracy": ("Recall", "share"),
    "launches": ("Launches", "count"),
}
_NOTHING = dict.fromkeys(TEXTS + LISTS + COUNTS + MEASURES + OBJECTS)


def blank_row(params: Row) -> Row:
    return {
        **params,
        **_NOTHING,
        **{name: [] for name in (*LISTS, "probe_answers")},
        **{name: {} for name in _MAPPINGS},
    }


def cell_params(cell: Cell) -> Row:
    """What was asked for: the axes first, then the rest of the workload and the engine's setup."""
    setup = cell.setup
    return {
        **cell.axes,
        **msgspec.to_builtins(cell.workload),
        "file_digest": cell.load.file_digest,
        "dummy_weights": setup.dummy_weights,
        "kv_budget_bytes": setup.kv_budget_bytes,
        "tensor_parallel": setup.tensor_parallel,
        "gpus": setup.gpus,
    }


def planned_row(cell: Cell) -> Row:
    return blank_row(cell_params(cell)) | {
        "backend_version": cell.setup.backend.version,
        "compression_method": cell.method_name,
        "looks": cell.looks,
        "compression_kind": cell.method.kind,
        "status": "skipped" if cell.skip_reason else "planned",
        "reason": cell.skip_reason,
        "note": stand_in_note(cell.setup),
        **msgspec.structs.asdict(cell.kv),
    }


def stand_in_note(setup: Setup) -> str | None:
    if not setup.stands_in_for:
        return None
    engine = " ".join(filter(None, [setup.backend.kind, setup.backend.version]))
    return f"{engine} stands in for {setup.stands_in_for}"


def title_of(field: str) -> str:
    return ", ".join(TITLES.get(field, [field]))


def speed_fields(row: Row) -> tuple[str, ...]:
    """A search measures each cell at a rate of its own, so only that rate can be set beside another's."""
    return (
        ("max_rate",)
        if row.get("rate") == "search"
        else ("output_throughput", "mean_ttft_ms", "mean_tpot_ms")
    )


def is_fine(rows: Iterable[Row]) -> bool:
    return all(row["status"] in ("ok", "skipped") for row in rows)


def redactor_for(plan: Plan) -> Redactor:
    return Redactor(msgspec.to_builtins([plan.config, [group.setup.backend for group in plan.groups]]))


def shown_settings(cell: Cell, redactor: Redactor) -> Row:
    """The fields of a row that can hold a secret, such as a wheel's URL, without it."""
    backend = {"backend": cell.setup.backend_name, "backend_version": cell.setup.backend.version}
    return dict(redactor.data(backend | {"extra_body": cell.workload.extra_body}))
