"""Findings about the cache and its compression. Each function's name is the finding's id."""

from orchestrator.analysis.statistics import lower_is_better
from orchestrator.analysis.subject import Finding, Subject, grows_capacity
from orchestrator.results.fields import Row
from orchestrator.text import counted

FULL = 0.95
APPLIED = 0.5  # of the gain that arithmetic expects
LEAST_AGREEMENT = 0.2  # greedy answers part ways at the first flipped token, even under a harmless method
LOST_ANSWERS = 2


def weights_too_large(cell: Subject) -> Finding:
    row = cell.row
    if row["kv_capacity_planned_tokens"] != 0 or row["status"] not in ("planned", "failed"):
        return None
    return (
        f"the weights leave no room for a cache on {counted(row['tensor_parallel'], 'such GPU')}",
        "a larger tensor_parallel, a larger GPU, or a quantized checkpoint",
    )


def cache_grows(cell: Subject) -> Finding:
    row = cell.row
    if not row["compression_rate"] or row["compression_rate"] >= 1:
        return None
    return (
        f"the cache grows from {row['kv_plain_elements_per_layer']} to "
        f"{row['kv_elements_per_layer']} elements "
        f"per token and layer (rate {row['compression_rate']:.2f})",
        "a lower rank, or fp8; MLA saves most on models with many KV heads",
    )


def rates_collapse(cell: Subject) -> Finding:
    def effect(row: Row) -> object:
        return row["kv_kept_tokens"] or row["compression_method"]

    row = cell.row
    same = [str(other["compression"]) for other in cell.methods if effect(other) == effect(row)]
    if len(same) < 2 or row["compression_method"] == "none":
        return None
    if kept := row["kv_kept_tokens"]:
        return (
            f"at {row['input_len']} input tokens, rates {', '.join(same)} are all the same "
            f"{kept}-token budget",
            "keep one of them, or use longer inputs",
        )
    return f"{', '.join(same)} are all {row['compression_method']} here", "keep one of them"


def not_kv_bound(cell: Subject) -> Finding:
    row, baseline = cell.row, cell.baseline
    if row["compression_method"] == "none" or row["status"] == "skipped" or (baseline and _is_full(baseline)):
        return None
    demand, capacity = row["kv_plain_demand_tokens"], row["kv_plain_capacity_planned_tokens"]
    usage = baseline and baseline["status"] == "ok" and baseline["kv_usage_peak"]
    if baseline and baseline["kv_capacity_tokens"]:
        capacity = baseline["kv_capacity_tokens"]
    elif row["kv_capacity_tokens"] and row["compression_rate"]:
        capacity = round(row["kv_capacity_tokens"] / (row["compression_rate"] if grows_capacity(row) else 1))
    if demand and capacity and demand <= capacity:
        budget = demand * row["kv_plain_gpu_bytes_per_token"]
        return (
            f"uncompressed, the {row['batch']} running sequences take {demand:,} of {capacity:,} tokens, so "
            "compression cannot enlarge the batch",
            f"inputs over {capacity // row['batch'] - round(row['output_len'] or 0):,} tokens, or a "
            f"kv_budget under "
            f"{_size(budget)}, or a larger batch",
        )
    # In open loop the batch is only an upper bound, and some layouts have no arithmetic.
    if usage and usage < FULL / 2 and (not demand or row["rate"] or row["trace"]):
        return (
            f"uncompressed, the cache was at most {usage:.0%} full, so compression cannot enlarge the batch",
            "longer inputs, more load, or a smaller kv_budget",
        )
    return None


def kv_bound(cell: Subject) -> Finding:
    row = cell.row
    if not _is_full(row):
        return None
    figures = [f"{row['preemptions'] or 0} preemptions"]
    if row["kv_usage_peak"] is not None:
        figures.insert(
            0, f"the cache peaked at {row['kv_usage_peak']:.0%}, with {row['waiting_peak'] or 0:.0f} waiting"
        )
    if row["kv_demand_tokens"] and row["kv_capacity_tokens"]:
        figures.append(f"the batch needs {row['kv_demand_tokens']:,} of {row['kv_capacity_tokens']:,} tokens")
    return "; ".join(figures), "more compression or a larger kv_budget: here the cache limits the batch"


def _is_full(row: Row) -> bool:
    """Engines mostly queue rather than preempt, and the cache is full once another request does not fit."""
    if row["status"] != "ok":
        return False
    if row["preemptions"]:
        return True
    demand, capacity = row["kv_demand_tokens"], row["kv_capacity_tokens"]
    one_request = demand / row["batch"] / capacity if demand and capacity else 0
    overflows = (
        not one_request
        or demand > capacity
        or (row["kv_usage_peak"] is not None and row["kv_usage_peak"] >= FULL)
    )
    return bool(overflows and row["waiting_peak"] and (row["kv_usage_peak"] or 0) + one_request >= FULL)


def compression_not_applied(cell: Subject) -> Finding:
    row = cell.row
    expected, observed, dtype = (
        row["compression_rate"],
        row["compression_rate_observed"],
        row["kv_cache_dtype"],
    )
    advice = (
        "read engine.log for a warning, and another version or attention kernel; these figures are not "
        "the method's"
    )
    if expected and observed and expected > 1.1 and observed - 1 < APPLIED * (expected - 1):
        return f"capacity grew {observed:.2f}x, where arithmetic gives {expected:.2f}x", advice
    if row["compression_kind"] == "dtype" and dtype in ("auto", "bfloat16", "float16", "float32"):
        return f"the engine's KV type is {dtype}", advice
    if row["compression_kind"] == "window" and row["kv_window_tokens"] == 0:
        return "the engine reports no sliding window", advice
    return None


def kernel_changed(cell: Subject) -> Finding:
    ours, theirs = cell.row["attention_backend"], cell.baseline and cell.baseline["attention_backend"]
    if not (ours and theirs) or ours == theirs:
        return None
    return (
        f"attention ran on {ours}, and on {theirs} without compression, so speed reflects the kernel too",
        "other kernels through the backend's args.attention_backend, or one that both can use",
    )


def quality_drop(cell: Subject) -> Finding:
    row, baseline = cell.row, cell.baseline
    if not baseline:
        return None
    evidence = []
    if row["retrieval_accuracy"] is not None and baseline["retrieval_accuracy"] is not None:
        questions = len(row["probe_answers"])
        ours, theirs = (round(side["retrieval_accuracy"] * questions) for side in (row, baseline))
        if theirs - ours >= LOST_ANSWERS:
            evidence.append(
                f"recalled {ours} of {questions} planted numbers, against {theirs} without compression"
            )
    if row["greedy_agreement"] is not None and row["greedy_agreement"] < LEAST_AGREEMENT:
        evidence.append(
            f"greedy answers agree with the uncompressed ones for {row['greedy_agreement']:.0%} of "
            f"their length"
        )
    for name in sorted(row["eval_scores"].keys() & baseline["eval_scores"].keys()):
        (score, error), (plain, plain_error) = row["eval_scores"][name], baseline["eval_scores"][name]
        lost = score - plain if lower_is_better(name) else plain - score
        if error is not None and plain_error is not None and lost > 2 * (error**2 + plain_error**2) ** 0.5:
            evidence.append(f"{name} is {score:.3g} ± {error:.2g}, against {plain:.3g} ± {plain_error:.2g}")
    return (
        ("; ".join(evidence), "a milder method, or confirm it with quality.tasks=[gsm8k]")
        if evidence
        else None
    )


def _size(size_bytes: float) -> str:
    return f"{size_bytes / 2**30:.3g}GiB" if size_bytes >= 2**30 else f"{size_bytes / 2**20:.4g}MiB"
