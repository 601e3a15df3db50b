"""Findings about the cache and its compression. Each function's name is the finding's id."""

from orchestrator.analysis.judge import Judge, eval_metric
from orchestrator.analysis.subject import Finding, Subject, grows_capacity
from orchestrator.analysis.turn_findings import loses_history
from orchestrator.records.method import UNCOMPRESSED, family_of
from orchestrator.records.result import RECALLS, CellResult
from orchestrator.text import counted

FULL = 0.95
APPLIED = 0.5  # of the gain that arithmetic expects
LEAST_TELLING_RATE = 1.1  # a smaller gain can drown in an engine's rounding
LEAST_AGREEMENT = 0.2  # greedy answers part ways at the first flipped token, even under a harmless method


def weights_too_large(cell: Subject) -> Finding:
    result = cell.result
    if result.kv_capacity_planned_tokens != 0 or result.status not in ("planned", "failed"):
        return None
    return (
        f"the weights leave no room for a cache on {counted(result.tensor_parallel or 1, 'such GPU')}",
        "a larger tensor_parallel, a larger GPU, or a quantized checkpoint",
    )


def already_fp8(cell: Subject) -> Finding:
    result = cell.result
    if not (result.kv_plain_is_fp8 and result.compression_kind == "dtype" and result.compression_rate):
        return None
    return (
        f"the engine keeps this checkpoint's cache in fp8 without being asked, "
        f"so {result.compression_method} has rate {result.compression_rate:.3g}",
        "a checkpoint with a 16-bit cache, to compare with 16 bits",
    )


def cache_grows(cell: Subject) -> Finding:
    result = cell.result
    if not result.compression_rate or result.compression_rate >= 1 or already_fp8(cell):
        return None
    return (
        f"the cache grows from {result.kv_plain_elements_per_layer} to {result.kv_elements_per_layer} "
        f"elements per token and layer (rate {result.compression_rate:.2f})",
        "a lower rank, or fp8; MLA saves most on models with many KV heads",
    )


def rates_collapse(cell: Subject) -> Finding:
    def effect(result: CellResult) -> object:
        return family_of(result.compression_method), result.kv_kept_tokens or result.compression_method

    result = cell.result
    same = [str(other.compression) for other in cell.methods if effect(other) == effect(result)]
    if len(same) < 2 or result.compression_method == UNCOMPRESSED:
        return None
    if result.kv_kept_tokens:
        return (
            f"at {result.input_len} input tokens, rates {', '.join(same)} are all the same "
            f"{result.kv_kept_tokens}-token budget",
            "keep one of them, or use longer inputs",
        )
    return f"{', '.join(same)} are all {result.compression_method} here", "keep one of them"


def not_kv_bound(cell: Subject) -> Finding:
    result, baseline = cell.result, cell.baseline
    if result.compression_method == UNCOMPRESSED or result.status == "skipped" or result.is_reference:
        return None
    if baseline and (_is_full(baseline) or loses_history(baseline)):
        return None

    demand, capacity, batch = result.kv_plain_demand_tokens, _uncompressed_capacity(cell), result.batch
    if demand and capacity and batch and demand <= capacity:
        longer = f"inputs over {capacity // batch - (result.output_len or 0):,} tokens"
        if (baseline or result).kv_capacity_is_nominal:  # demand does not grow in step with the length
            longest = baseline and baseline.max_fitting_input_len
            longer = f"inputs over {longest:,} tokens" if longest else "longer inputs"
        if result.turns > 1:
            longer = f"conversations that grow past {capacity // batch:,} tokens"
        budget_bytes = demand * (result.kv_plain_gpu_bytes_per_token or 0)
        return (
            f"uncompressed, the {batch} running sequences take {demand:,} of {capacity:,} tokens, so "
            "compression cannot enlarge the batch",
            f"{longer}, or a kv_budget under {_size(budget_bytes)}, or a larger batch",
        )

    usage = baseline.kv_usage_peak if baseline and baseline.status == "ok" else None
    # In open loop the batch is only an upper bound, and some layouts have no arithmetic.
    if usage and usage < FULL / 2 and (not demand or result.rate or result.trace):
        return (
            f"uncompressed, the cache was at most {usage:.0%} full, so compression cannot enlarge the batch",
            "longer inputs, more load, or a smaller kv_budget",
        )
    return None


def _uncompressed_capacity(cell: Subject) -> int | None:
    """As the engine reported it, or else by arithmetic."""
    result, baseline = cell.result, cell.baseline
    if baseline and baseline.real_capacity_tokens:
        return baseline.real_capacity_tokens
    if result.real_capacity_tokens and result.compression_rate:
        gain = result.compression_rate if grows_capacity(result) else 1
        return round(result.real_capacity_tokens / gain)
    return result.kv_plain_capacity_planned_tokens


def kv_bound(cell: Subject) -> Finding:
    result = cell.result
    if not _is_full(result):
        return None
    figures = []
    if result.kv_usage_peak is not None:
        figures.append(
            f"the cache peaked at {result.kv_usage_peak:.0%}, with {result.waiting_peak or 0:.0f} waiting"
        )
    figures.append(f"{result.preemptions or 0} preemptions")
    if result.kv_demand_tokens and result.real_capacity_tokens:
        figures.append(
            f"the batch needs {result.kv_demand_tokens:,} of {result.real_capacity_tokens:,} tokens"
        )
    return "; ".join(figures), "more compression or a larger kv_budget: here the cache limits the batch"


def _is_full(result: CellResult) -> bool:
    """Engines mostly queue rather than preempt, and the cache is full once another request does not fit."""
    if result.status != "ok":
        return False
    if result.preemptions:
        return True
    if not result.waiting_peak:
        return False
    usage = result.kv_usage_peak or 0
    demand, capacity = result.kv_demand_tokens, result.real_capacity_tokens
    if demand and capacity and result.batch and demand > capacity:
        usage += demand / result.batch / capacity  # the request that waits
    return usage >= FULL


def compression_not_applied(cell: Subject) -> Finding:
    result = cell.result
    expected, observed = result.compression_rate, result.compression_rate_observed
    advice = (
        "read engine.log for a warning, and another version or attention kernel; these figures are not "
        "the method's"
    )
    if _falls_short(result) and not (result.kv_prompt_bytes or result.kv_capacity_is_nominal):
        return f"capacity grew {observed:.2f}x, where arithmetic gives {expected:.2f}x", advice
    is_full_width = result.kv_cache_dtype in ("auto", "bfloat16", "float16", "float32")
    if result.compression_kind == "dtype" and is_full_width:
        return f"the engine's KV type is {result.kv_cache_dtype}", advice
    if result.compression_kind == "window" and result.kv_window_tokens == 0:
        return "the engine reports no sliding window", advice
    return None


def memory_not_freed(cell: Subject) -> Finding:
    result = cell.result
    if not (result.kv_prompt_bytes and _falls_short(result)):
        return None
    return (
        f"a prompt's cache shrank {result.compression_rate_observed:.2f}x, where the rate is "
        f"{result.compression_rate:.3g}, as with a press that only masks its keys",
        "a press that removes them; its quality stands, but only a kernel of its own could save memory",
    )


def _falls_short(result: CellResult) -> bool:
    expected, observed = result.compression_rate, result.compression_rate_observed
    if not (expected and observed and expected > LEAST_TELLING_RATE):
        return False
    return observed - 1 < APPLIED * (expected - 1)


def kernel_changed(cell: Subject) -> Finding:
    kernel = cell.result.attention_backend
    plain_kernel = cell.baseline and cell.baseline.attention_backend
    if not (kernel and plain_kernel) or kernel == plain_kernel:
        return None
    return (
        f"attention ran on {kernel}, and on {plain_kernel} without compression, "
        "so speed reflects the kernel too",
        "other kernels through the backend's args.attention_backend, or one that both can use",
    )


def quality_drop(cell: Subject) -> Finding:
    result, baseline = cell.result, cell.baseline
    if not baseline or (result.retrieval_accuracy is None and not result.eval_scores):
        return None
    judgements = Judge([(baseline, result)], cell.policy).quality(baseline, result)
    worse = {judgement.metric: judgement for judgement in judgements if judgement.is_likely_worse}

    evidence = []
    for field in RECALLS.values():
        loss = worse.get(field.name)
        if loss:
            title = field.about.title.lower()
            evidence.append(f"{title}: {loss.new:.0%}, against {loss.base:.0%} without compression")
    if result.greedy_agreement is not None and result.greedy_agreement < LEAST_AGREEMENT:
        evidence.append(
            f"greedy answers agree with the uncompressed ones for {result.greedy_agreement:.0%} "
            "of their length"
        )
    for name, score in sorted(result.eval_scores.items()):
        if eval_metric(name) in worse:
            evidence.append(f"{name} is {score:.3g}, against {baseline.eval_scores[name]:.3g}")
    if not evidence:
        return None
    return "; ".join(evidence), "a milder method, or confirm it with quality.tasks=[gsm8k]"


def _size(size_bytes: float) -> str:
    return f"{size_bytes / 2**30:.3g}GiB" if size_bytes >= 2**30 else f"{size_bytes / 2**20:.4g}MiB"
