"""Finds what tonight's results give reason to measure again."""

from collections import defaultdict
from collections.abc import Sequence

from orchestrator.records.result import CellResult
from orchestrator.records.verdict import Compared


def suspects(compared: Sequence[Compared]) -> dict[tuple[str, str], list[Compared]]:
    """By the two backends to relaunch. One launch seldom settles a loss, so looking like one is enough."""
    found = defaultdict(list)
    for pair in compared:
        looks_worse = pair.regressed or any(judgement.looks_worse for judgement in pair.judgements)
        if pair.base and pair.new and looks_worse:
            found[pair.base.backend, pair.new.backend].append(pair)
    return found


def unwatched(compared: Sequence[Compared]) -> list[str]:
    """Why, for each cell that one side measured but that has no figure compared. A new cell is no gap."""
    reasons = []
    for pair in compared:
        was_measured = any(side and side.status == "ok" for side in (pair.base, pair.new))
        has_figures = any(judgement.change_pct is not None for judgement in pair.judgements)
        if pair.base and was_measured and not has_figures and not pair.regressed:
            reasons.append(str(pair.judgements[0].reason))
    return reasons


def label_with_version(result: CellResult) -> str:
    if "@" in result.backend or not result.backend_version:
        return result.backend
    return f"{result.backend}@{result.backend_version}"
