"""When a pair of cells has had enough launches."""

from orchestrator.analysis.judge import Judge
from orchestrator.records.result import MEAN_E2EL, OUTPUT_THROUGHPUT, CellResult
from orchestrator.records.verdict import Judgement

LEAST_LAUNCHES = 2
LEAST_LAUNCHES_FOR_ALARM = 3  # with fewer, an engine far noisier than we assume would go unnoticed
# Each check costs some certainty, so there are few, and ever further apart.
_CHECKS_AT_LAUNCHES = (LEAST_LAUNCHES, LEAST_LAUNCHES_FOR_ALARM, 5, 8, 12, 20, 30)


def interim_checks(max_launches: int) -> int:
    """Those that can raise an alarm, with the last. More than one marks a plan as sequential."""
    before_the_end = sum(
        LEAST_LAUNCHES_FOR_ALARM <= launches < max_launches for launches in _CHECKS_AT_LAUNCHES
    )
    return max(2, before_the_end + 1)


def is_time_to_check(launches: int) -> bool:
    return launches in _CHECKS_AT_LAUNCHES


def backends_are_settled(judge: Judge, base: CellResult, new: CellResult, launches: int) -> bool:
    judgements = [judge.figure(base, new, metric) for metric in judge.metrics(base, new)]
    if judge.policy.only_regressions:
        judgements = [judgement for judgement in judgements if not judgement.no_worse]
    if launches < LEAST_LAUNCHES_FOR_ALARM and any(judgement.is_change for judgement in judgements):
        return False
    if any(judgement.verdict == "regressed" for judgement in judgements):
        return True  # that answers the question, whatever the other metrics come to
    return all(judgement.verdict != "inconclusive" for judgement in judgements)


def compression_is_settled(judge: Judge, plain: CellResult, compressed: CellResult, launches: int) -> bool:
    """It pays, or a gain is ruled out."""
    metric = OUTPUT_THROUGHPUT.name
    if plain.searched_for:
        metric = plain.searched_for.name
    elif plain.rate or plain.trace or plain.think_time_s:
        metric = MEAN_E2EL.name
    if metric not in plain.per_launch or metric not in compressed.per_launch:
        return True
    judgement = judge.figure(plain, compressed, metric)
    return judgement.no_better or (judgement.is_change and launches >= LEAST_LAUNCHES_FOR_ALARM)


def method_recall_is_settled(judgement: Judgement) -> bool:
    return judgement.no_worse or judgement.is_clearly_worse


def backend_recall_is_settled(judgement: Judgement) -> bool:
    """Two versions mostly answer alike, so only a suspicion is worth more items."""
    return not judgement.is_unsettled_loss
