"""Finds the pairs of cells whose question is still open, and worth another launch."""

import math
from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Sequence

from orchestrator.analysis.judge import Judge
from orchestrator.analysis.policy import policy_for
from orchestrator.analysis.stopping import (
    LEAST_LAUNCHES_FOR_ALARM,
    backend_recall_is_settled,
    backends_are_settled,
    compression_is_settled,
    is_time_to_check,
    method_recall_is_settled,
)
from orchestrator.engines import engine_for
from orchestrator.plan.contenders import launches_for_contenders
from orchestrator.plan.measured import Measured
from orchestrator.records.plan import Plan
from orchestrator.records.result import CellResult

IndexPair = tuple[int, int]
IsSettled = Callable[[Judge, CellResult, CellResult, int], bool]


def launches_wanted(plan: Plan, measured: Measured, unfinished: Container[int]) -> dict[int, int]:
    """By cell: one more than both sides of its pair have. `unfinished` cells await their first launch."""
    family_of = _families(plan)
    method_pairs = () if plan.choices else plan.compression_pairs
    questions = [
        (_on_serving_engines(plan, plan.pairs), backends_are_settled, LEAST_LAUNCHES_FOR_ALARM),  # for a gate
        (_on_serving_engines(plan, method_pairs), compression_is_settled, 1),
    ]
    wanted: dict[int, int] = defaultdict(int)

    def can_afford_launch(pair: IndexPair, repeat: int) -> bool:
        return _can_afford(plan.config.compare.budget_s, measured.spent_s.get(family_of[pair[0]], {}), repeat)

    def want_another(pair: IndexPair, launches: int) -> None:
        for index in pair:
            wanted[index] = max(wanted[index], launches + 1)

    for pairs, is_settled, launches_whatever_they_cost in questions:
        for pair in _open_pairs(plan, measured, pairs, is_settled):
            launches = min(map(measured.launches, pair))
            if launches < launches_whatever_they_cost or can_afford_launch(pair, launches):
                want_another(pair, launches)
    for pair in open_recall_pairs(plan, measured):
        launches = min(map(measured.launches, pair))
        if can_afford_launch(pair, launches):
            want_another(pair, launches)
    for index, launches in launches_for_contenders(plan, measured, unfinished).items():
        wanted[index] = max(wanted[index], launches)
    return wanted


def open_recall_pairs(plan: Plan, measured: Measured) -> Iterator[IndexPair]:
    """Those that need more items, while there is a budget for them."""
    if not any(measured.answers.values()):
        return
    family_of, policy = _families(plan), policy_for(plan.config.compare)
    questions = [(plan.pairs, backend_recall_is_settled), (plan.compression_pairs, method_recall_is_settled)]
    for pairs, is_settled in questions:
        results = {index: measured.result(plan.cells[index]) for pair in pairs for index in pair}
        judge = Judge([(results[base], results[new]) for base, new in pairs], policy)
        for base, new in pairs:
            launches = min(map(measured.launches, (base, new)))
            if launches >= plan.config.compare.max_launches or measured.broken.keys() & {base, new}:
                continue
            asking_s = measured.asking_s.get(family_of[base], {})
            is_open = not all(map(is_settled, judge.recall(results[base], results[new]).values()))
            # Not by the last launch's time: most pairs are settled by then, and the next one asks far fewer.
            spent_s = sum(taken_s for repeat, taken_s in asking_s.items() if repeat < launches)
            if is_open and spent_s < (plan.config.quality.budget_s or math.inf):
                yield base, new


def _families(plan: Plan) -> dict[int, int]:
    return {cell.index: group.family for group in plan.groups for cell in group.cells}


def _on_serving_engines(plan: Plan, pairs: Sequence[IndexPair]) -> list[IndexPair]:
    return [pair for pair in pairs if not engine_for(plan.cells[pair[0]].setup.backend.kind).is_reference]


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


def _can_afford(budget_s: float | None, spent_s: dict[int, float], repeat: int) -> bool:
    """By the time of the repeats before it, so that one which has begun is finished."""
    before_s = [spent_s[earlier] for earlier in sorted(spent_s) if earlier < repeat]
    return not (budget_s and before_s) or sum(before_s) + before_s[-1] <= budget_s
