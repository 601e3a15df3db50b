"""Finds what tonight's results give reason to measure again."""

from collections import defaultdict
from collections.abc import Sequence

from orchestrator.analysis.comparison import Compared, Judgement
from orchestrator.analysis.policy import Policy
from orchestrator.analysis.statistics import lower_is_better
from orchestrator.results.fields import Row


def suspects(compared: Sequence[Compared], policy: Policy) -> dict[tuple[str, str], list[Compared]]:
    """By the two backends to relaunch. One launch seldom settles a loss, so looking like one is enough."""
    found = defaultdict(list)
    for pair in compared:
        if pair.base and pair.new and any(_looks_worse(judgement, policy) for judgement in pair.judgements):
            found[pair.base["backend"], pair.new["backend"]].append(pair)
    return found


def _looks_worse(judgement: Judgement, policy: Policy) -> bool:
    if judgement.verdict != "inconclusive" or judgement.change_pct is None:
        return judgement.verdict == "regressed"
    rule = policy.rules.get(judgement.metric)
    higher_is_better = rule.higher_is_better if rule else not lower_is_better(judgement.metric)
    loss_pct = -judgement.change_pct if higher_is_better else judgement.change_pct
    return loss_pct > (rule.threshold_pct if rule else policy.quality_threshold_pct)


def unwatched(compared: Sequence[Compared]) -> list[str]:
    """Why, for each cell that one side measured but that has no figure compared. A new cell is no gap."""
    return [
        str(pair.judgements[0].reason)
        for pair in compared
        if pair.base
        and "ok" in (pair.base["status"], pair.new and pair.new["status"])
        and all(judgement.change_pct is None for judgement in pair.judgements)
        and not pair.regressed
    ]


def label_with_version(row: Row) -> str:
    label, version = row["backend"], row["backend_version"]
    return str(label if "@" in label or not version else f"{label}@{version}")
