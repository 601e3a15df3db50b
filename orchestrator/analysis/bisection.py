"""Which version to try next, given the ones tried."""

from collections.abc import Mapping
from typing import Literal

from orchestrator.analysis.statistics import log_change
from orchestrator.records.verdict import Compared, Judgement

Mark = Literal["good", "bad", "skipped"]


def bounds(marks: Mapping[int, Mark]) -> tuple[int, int]:
    """The last good position before the first bad one, and that bad one."""
    bad = min(position for position, mark in marks.items() if mark == "bad")
    return max(position for position, mark in marks.items() if mark == "good" and position < bad), bad


def next_position(marks: Mapping[int, Mark]) -> int | None:
    good, bad = bounds(marks)
    untried = [position for position in range(good + 1, bad) if position not in marks]
    return min(untried, key=lambda position: abs(2 * position - good - bad), default=None)


def mark_of(pair: Compared, symptom: Judgement) -> Mark:
    """`pair` sets a version against the good one, and `symptom` is what the bad one showed."""
    if not (pair.base and pair.new) or pair.base.status != "ok":
        return "skipped"
    if symptom.change_pct is None:  # the regression is that the cell fails
        if pair.regressed:
            return "bad"
        return "good" if pair.new.status == "ok" else "skipped"
    for judgement in pair.judgements:
        if judgement.metric == symptom.metric and judgement.change_pct is not None:
            # Whichever of the two known levels is nearer, which also settles what stayed inconclusive.
            return (
                "bad" if log_change(judgement.change_pct) / log_change(symptom.change_pct) > 0.5 else "good"
            )
    return "skipped"
