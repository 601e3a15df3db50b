"""Findings about conversations and the prefix cache. Each function's name is the finding's id."""

from orchestrator.analysis.subject import Finding, Subject
from orchestrator.records.result import MEAN_INPUT, CellResult

KEPT = 0.75  # of the hits that are certain while the cache keeps the history
BLOCK_TOKENS = 128  # a cache hits in whole blocks, and this is the largest usual one
_MORE_ROOM = "more compression, a larger kv_budget or an offloaded cache, which all keep more of them warm"


def history_evicted(cell: Subject) -> Finding:
    result = cell.result
    if result.status == "planned" and _overflows(result):
        return f"{_room(result)}, so later turns will prefill their history again", _MORE_ROOM
    if not loses_history(result):
        return None
    if _overflows(result):
        return f"{_hits(result)}; {_room(result)}", _MORE_ROOM
    return _hits(result), (
        "a larger kv_budget; or else check that prefix caching is on, and that a router keeps a "
        "conversation on one replica"
    )


def more_history_kept(cell: Subject) -> Finding:
    result, baseline = cell.result, cell.baseline
    if not (baseline and loses_history(baseline) and _knows_hits(result)) or loses_history(result):
        return None
    return (
        f"the prefix cache served {result.prefix_cache_hit_ratio:.0%} of the input, against "
        f"{baseline.prefix_cache_hit_ratio:.0%} uncompressed; fresh prompts would not show this gain",
        "more conversations at once, to find where this ends",
    )


def loses_history(result: CellResult) -> bool:
    """Only the earlier prompts are certain to hit, since a reply's text may come back as other tokens."""
    if not _knows_hits(result):
        return False
    inputs = result.by_turn[MEAN_INPUT.name]
    histories = [(result.prefix_ratio or 0) * inputs[0], *inputs[:-1]]
    certain = sum(max(0, tokens - BLOCK_TOKENS) for tokens in histories) / sum(inputs)
    return (result.prefix_cache_hit_ratio or 0) < KEPT * certain


def _knows_hits(result: CellResult) -> bool:
    return bool(result.by_turn) and result.prefix_cache_hit_ratio is not None


def _capacity_tokens(result: CellResult) -> int | None:
    return result.kv_capacity_tokens or result.kv_capacity_planned_tokens


def _demand_tokens(result: CellResult) -> int | None:
    """In an open loop, nothing says how many conversations are open at once."""
    return result.kv_demand_tokens if result.turns > 1 and not result.rate else None


def _overflows(result: CellResult) -> bool:
    demand, capacity = _demand_tokens(result), _capacity_tokens(result)
    return bool(demand and capacity and demand > capacity)


def _room(result: CellResult) -> str:
    demand, capacity = _demand_tokens(result), _capacity_tokens(result)
    return (
        f"the {result.batch} open conversations grow to {demand:,} tokens, and the cache holds {capacity:,}"
    )


def _hits(result: CellResult) -> str:
    return (
        f"the prefix cache served {result.prefix_cache_hit_ratio:.0%} of the input, where the history allows "
        f"{result.prefix_cache_hit_ratio_expected:.0%}"
    )
