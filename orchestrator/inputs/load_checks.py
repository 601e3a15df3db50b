"""Refuses a workload whose keys contradict each other, or whose round would be too large or too long."""

import math

from orchestrator.errors import UsageError
from orchestrator.records.config import MAX_REQUESTS, Workload
from orchestrator.records.plan import Load

MAX_ROUND_INPUT = 2**28  # tokens: a round is encoded before its clock starts, at about 6 bytes each
MAX_ROUND_PIXELS = 2**33
_SYNTHETIC = (
    "input_len",
    "later_input_len",
    "input_range_ratio",
    "output_range_ratio",
    "prefix_ratio",
    "images",
)
_EXCLUDES = {
    "trace": ("concurrency", "rate", "prompts", *_SYNTHETIC),
    "prompts": _SYNTHETIC,
    "rate": ("concurrency",),  # a cap would hide the time that requests wait for a slot
}
_OUR_BODY_FIELDS = {
    "model",
    "prompt",
    "messages",
    "max_tokens",
    "max_completion_tokens",
    "stream",
    "n",
    "echo",
}


def refuse_contradictions(workload: Workload) -> None:
    for field, excluded in _EXCLUDES.items():
        for other in excluded:
            if getattr(workload, field) and getattr(workload, other):
                off = 0 if other.endswith(("ratio", "images")) else "null"
                raise UsageError(
                    f"a workload takes {field} or {other}, not both; set workload.{other}={off}, "
                    f"or grid.{other}=null if it is an axis"
                )
    if workload.is_search and not workload.limits_ms:
        raise UsageError("a search needs a limit: workload.max_ttft_ms, max_tpot_ms or max_e2el_ms")
    if workload.max_input_len and not (workload.trace or workload.prompts):
        raise UsageError("workload.max_input_len selects from a trace or a prompt file; use input_len")
    if workload.steady_state is True and not workload.concurrency:
        raise UsageError("workload.steady_state is for a closed loop; give workload.concurrency too")
    if workload.steady_state is True and workload.keep_prefixes:
        raise UsageError(
            "workload.steady_state adds requests, which changes what keep_prefixes shares; set it to false"
        )
    if workload.keep_prefixes and not workload.prompts:
        raise UsageError("workload.keep_prefixes is for a prompt file; use prefix_ratio")
    if workload.turns > 1 and workload.trace:
        raise UsageError("a trace has its own arrivals, and so no turns; set workload.turns=1")
    if workload.rate == "search" and workload.turns > 1 and workload.think_time_s:
        raise UsageError(
            "rate=search begins from a round at full load, which pauses prevent; set "
            "workload.think_time_s=0, or search with concurrency=search"
        )
    ours = _OUR_BODY_FIELDS & workload.extra_body.keys()
    if ours:
        raise UsageError(f"workload.extra_body.{ours.pop()} is set by the orchestrator; remove it")


def refuse_too_large(load: Load) -> None:
    workload = load.workload
    requests = workload.requests or 0
    input_size = sum(item.input_size for item in load.items) or requests * (workload.last_input_len or 0)
    pixels = workload.images and workload.images * math.prod(workload.image_sides)
    sizes = [
        (input_size * load.prepared_requests // max(1, requests), "input tokens", MAX_ROUND_INPUT),
        (pixels * load.prepared_requests, "pixels", MAX_ROUND_PIXELS),
        (requests * workload.turns, "turns", MAX_REQUESTS),
    ]
    for size, unit, limit in sizes:
        if size > limit:
            raise UsageError(
                f"a round has {size:,} {unit}, past the limit of {limit:,}; lower workload.requests"
            )


def refuse_too_long(load: Load, cell_s: float) -> None:
    workload = load.workload
    requests = workload.requests or 0
    waves = math.ceil(workload.sent_requests / workload.slots) if workload.slots else 1
    thinking_s = waves * (workload.turns - 1) * workload.think_time_s
    if 3 * thinking_s > cell_s:
        raise UsageError(
            f"a round would think for {thinking_s:,.0f} s, over a third of timeouts.cell_s; "
            "lower workload.think_time_s"
        )
    lasts_s = requests / workload.rate if isinstance(workload.rate, float) else 0.0
    if workload.trace:
        lasts_s = (load.items[-1].due_s or 0) / workload.trace_speed
    if 2 * lasts_s > cell_s:
        faster = "trace_speed" if workload.trace else "rate"
        raise UsageError(
            f"a round would last {lasts_s:,.0f} s, over half of timeouts.cell_s; "
            f"lower workload.requests, or raise workload.{faster} or the timeout"
        )
