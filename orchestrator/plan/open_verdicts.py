"""Finds the pairs of cells whose question is still open, and worth another launch."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Sequence

from orchestrator.analysis.judge import Judge
from orchestrator.analysis.policy import policy_for
from orchestrator.analysis.stopping import (
    LEAST_LAUNCHES_FOR_ALARM,
    backends_are_settled,
    compression_is_settled,
    is_time_to_check,
)
from orchestrator.plan.contenders import launches_for_contenders
from orchestrator.plan.measured import Measured
from orchestrator.records.plan import Plan
from orchestrator.records.result import CellResult

IndexPair = tuple[int, int]
IsSettled = Callable[[Judge, CellResult, CellResult, int], bool]


def launches_wanted(plan: Plan, measured: Measured, unfinished: Container[int]) -> dict[int, int]:
    """By cell: one more than both sides of its pair have. `unfinished` cells await their first launch."""
    family_of = {cell.index: group.family for group in plan.groups for cell in group.cells}
    questions = [
        (plan.pairs, backends_are_settled, LEAST_LAUNCHES_FOR_ALARM),  # a gate must be able to close
        (plan.compression_pairs, compression_is_settled, 1),
    ]
    wanted: dict[int, int] = defaultdict(int)
    for pairs, is_settled, launches_whatever_they_cost in questions:
        for pair in _open_pairs(plan, measured, pairs, is_settled):
            launches = min(map(measured.launches, pair))
            if launches < launches_whatever_they_cost or _can_afford(
                plan, measured, family_of[pair[0]], launches
            ):
                for index in pair:
                    wanted[index] = max(wanted[index], launches + 1)
    for index, launches in launches_for_contenders(plan, measured, unfinished).items():
        wanted[index] = max(wanted[index], launches)
    return wanted


def _open_pairs(
    plan: Plan, measured: Measured, pairs: Sequence[IndexPair], is_settled: IsSettled
) -> Iterator[IndexPair]:
    to_check = []
    for pair in pairs:
        launches = min(map(measured.launches, pair))
        if launches >= plan.config.compare.max_launches or not measured.broken.keys().isdisjoint(pair):
            continue
        if is_time_to_check(launches):
            to_check.append(pair)
        else:
            yield pair
    if not to_check:
        return
    results = {index: measured.result(plan.cells[index]) for pair in pairs for index in pair}
    judge = Judge([(results[base], results[new]) for base, new in pairs], policy_for(plan.config.compare))
    for base, new in to_check:
        if not is_settled(judge, results[base], results[new], min(map(measured.launches, (base, new)))):
            yield base, new


def _can_afford(plan: Plan, measured: Measured, family: int, repeat: int) -> bool:
    """By the time of the repeats before it, so that one which has begun is finished."""
    budget_s = plan.config.compare.budget_s
    spent_s = measured.spent_s.get(family, {})
    before_s = [spent_s[earlier] for earlier in sorted(spent_s) if earlier < repeat]
    return not (budget_s and before_s) or sum(before_s) + before_s[-1] <= budget_s
