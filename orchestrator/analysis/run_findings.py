"""Findings about the load and the measurement. Each function's name is the finding's id."""

from orchestrator.analysis.subject import Finding, Subject
from orchestrator.results.fields import CLIENT_LAGGED, PREFIX_CACHE_SERVED, Row

FAR = 3  # times
NOTICEABLE_MS = 1000
IDLE_S = 3
KEEPS_UP = 0.8  # of the throughput that the arrivals allow


def _has_open_loop_figures(row: Row) -> bool:
    """Other tools may cap the requests in flight as well, and then a queue does not show."""
    known = all(row[name] for name in ("requests", "request_throughput", "mean_ttft_ms"))
    return known and isinstance(row["rate"], int | float) and not row["concurrency"]


def overloaded(cell: Subject) -> Finding:
    row, baseline = cell.row, cell.baseline
    if not _has_open_loop_figures(row):
        return None
    early_ms, late_ms = row["early_ttft_ms"], row["late_ttft_ms"]
    if early_ms is None:  # another tool's results, which have only means
        waiting = row["request_throughput"] * row["mean_ttft_ms"] / 1e3
        queued = waiting > FAR and row["mean_ttft_ms"] > FAR * NOTICEABLE_MS
        queue = f"on average {waiting:.1f} requests were waiting for a first token"
    else:
        queued = late_ms > FAR * early_ms and late_ms - early_ms > NOTICEABLE_MS
        queue = f"TTFT grew from {early_ms / 1e3:.3g} s to {late_ms / 1e3:.3g} s over the round"
    # The last request still needs its own time after it arrives.
    decode_ms = (
        row["mean_e2el_ms"] - row["mean_ttft_ms"]
        if row["mean_e2el_ms"]
        else (row["mean_tpot_ms"] or 0) * (row["output_len"] or 0)
    )
    own_s = (decode_ms + (early_ms or row["mean_ttft_ms"])) / 1e3
    allowed = row["requests"] / ((row["requests"] - 1) / row["rate"] + own_s)
    if not queued and row["request_throughput"] >= KEEPS_UP * allowed:
        return None
    against = (
        f", against {baseline['mean_ttft_ms'] / 1e3:.3g} s uncompressed"
        if baseline and baseline["mean_ttft_ms"]
        else ""
    )
    return (
        f"it served {row['request_throughput']:.3g} of {row['rate']:g} requests/s; {queue} "
        f"(mean {row['mean_ttft_ms'] / 1e3:.3g} s{against})",
        "a lower rate, or rate=search; these latencies depend on the length of the round",
    )


def load_bound(cell: Subject) -> Finding:
    row = cell.row
    if not _has_open_loop_figures(row) or overloaded(cell):
        return None
    return (
        f"{row['request_throughput']:.3g} requests/s is just the offered {row['rate']:g}",
        "compare latencies, or measure capacity with rate=null or rate=search",
    )


def cold_start_stall(cell: Subject) -> Finding:
    cold_ms, warm_ms = cell.row["cold_mean_ttft_ms"], cell.row["mean_ttft_ms"]
    if not (cold_ms and warm_ms and cold_ms > FAR * warm_ms and cold_ms - warm_ms > NOTICEABLE_MS):
        return None
    return (
        f"the first requests at this length waited {cold_ms / 1e3:.3g} s for a token, later ones "
        f"{warm_ms / 1e3:.3g} s",
        "warm this length up before serving, and keep the engine's compile caches",
    )


def gpu_idle_stall(cell: Subject) -> Finding:
    row = cell.row
    if (row["gpu_idle_s"] or 0) < IDLE_S:
        return None
    evidence = f"the GPU stood idle for {row['gpu_idle_s']:.0f} s with requests open"
    if row["mean_ttft_ms"] and row["mean_tpot_ms"]:
        ttft_s = max(row["mean_ttft_ms"], row["cold_mean_ttft_ms"] or 0) / 1e3
        evidence += (
            f"; the first token took up to {ttft_s:.3g} s, and decoding ran at "
            f"{1e3 / row['mean_tpot_ms']:.3g} tokens/s"
        )
    return evidence, "look in engine.log for compilation or tuning, and for other work on the CPU"


def length_cliff(cell: Subject) -> Finding:
    """Prefill time is convex in the length: under its neighbours' chord, and at most quadratic."""
    row, shorter, longer = cell.row, cell.shorter, cell.longer
    if (
        not (shorter and row["mean_ttft_ms"])
        or "kv_bound" in row["findings"]
        or "overloaded" in row["findings"]
    ):
        return None
    most_ms = shorter["mean_ttft_ms"] * (row["input_len"] / shorter["input_len"]) ** 2
    if longer:
        along = (row["input_len"] - shorter["input_len"]) / (longer["input_len"] - shorter["input_len"])
        most_ms = min(
            most_ms, shorter["mean_ttft_ms"] + along * (longer["mean_ttft_ms"] - shorter["mean_ttft_ms"])
        )
    if row["mean_ttft_ms"] < max(FAR * most_ms, most_ms + NOTICEABLE_MS):
        return None
    return (
        f"warm TTFT is {row['mean_ttft_ms'] / 1e3:.3g} s, where the lengths beside it suggest at "
        f"most {most_ms / 1e3:.3g} s",
        "nearby lengths to find the edges, then another attention kernel or prefill chunk size",
    )


def profiler_on(cell: Subject) -> Finding:
    if not (sign := cell.row["profiler"]):
        return None
    return (
        f"the engine ran with {sign}, which can slow it many times over",
        "remove it before you publish these figures",
    )


def prefix_cache_hit(cell: Subject) -> Finding:
    if not (reason := cell.row["reason"] or "").startswith(PREFIX_CACHE_SERVED):
        return None
    return (
        reason,
        "keep other clients off the server, turn its prefix cache off, or declare workload.prefix_ratio",
    )


def client_bound(cell: Subject) -> Finding:
    if not (reason := cell.row["reason"] or "").startswith(CLIENT_LAGGED):
        return None
    return reason.partition(";")[0], "more ray.cores_per_gpu, less other work on the node, or fewer streams"
