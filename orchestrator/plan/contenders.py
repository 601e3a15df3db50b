"""Gives further launches to the alternatives that could still be the best, and to no others."""

from collections.abc import Container, Iterator

from orchestrator.analysis.choice import Ranking, rank
from orchestrator.analysis.policy import policy_for
from orchestrator.analysis.stopping import LEAST_LAUNCHES_FOR_ALARM, is_time_to_check
from orchestrator.plan.measured import Measured
from orchestrator.records.plan import Plan
from orchestrator.records.result import NEAR_MISS, OUTPUT_THROUGHPUT, CellResult


def launches_for_contenders(plan: Plan, measured: Measured, unfinished: Container[int]) -> dict[int, int]:
    policy = policy_for(plan.config.compare)
    wanted: dict[int, int] = {}
    family_of = {cell.index: group.family for group in plan.groups for cell in group.cells}
    for choice in plan.choices:
        measured_cells = [
            index for index in choice if measured.launches(index) and index not in measured.broken
        ]
        if any(index in unfinished for index in choice):  # any of them may yet be a contender
            wanted |= {index: measured.launches(index) for index in measured_cells}
            continue
        if _is_budget_spent(plan, measured, {family_of[index] for index in choice}):
            continue
        results = {index: measured.result(plan.cells[index]) for index in measured_cells}
        index_of = {id(result): index for index, result in results.items()}
        ranking = rank(list(results.values()), policy, plan.config.gpu_hour_price)
        for result, launches in _contenders(ranking):
            index = index_of[id(result)]
            if measured.launches(index) < launches <= plan.config.compare.max_launches:
                wanted[index] = launches
    return wanted


def _contenders(ranking: Ranking) -> Iterator[tuple[CellResult, int]]:
    """Each with the launches that it should have next."""
    leader = ranking.leader
    for result in filter(lambda result: _may_be_within_limits(result, ranking), ranking.candidates):
        if _launches(result) < LEAST_LAUNCHES_FOR_ALARM:
            yield result, _launches(result) + 1
    if not leader:
        return
    for place, rival in enumerate(ranking.rivals):
        launches, judgement = min(_launches(leader), _launches(rival.result)), rival.judgement
        is_settled = judgement.no_better
        if place == 0:  # the answer says how far behind it is
            has_enough = launches >= LEAST_LAUNCHES_FOR_ALARM or not judgement.is_change
            is_settled = judgement.verdict != "inconclusive" and is_time_to_check(launches) and has_enough
        if judgement.verdict == "improved":  # the leader leads only by launches that this one has not had
            is_settled = False
        if not is_settled:
            yield leader, launches + 1
            yield rival.result, launches + 1


def _may_be_within_limits(result: CellResult, ranking: Ranking) -> bool:
    """The leader may have met them by chance, and a faster one missed them so."""
    leader = ranking.leader
    if not result.limits_ms or result is leader:
        return bool(result.limits_ms)
    is_near = (result.attainment or 0) >= (result.min_attainment or 1) - NEAR_MISS
    is_faster = not leader or ranking.efficiency(result) > ranking.efficiency(leader)
    return is_near and is_faster


def _launches(result: CellResult) -> int:
    return len(result.per_launch[OUTPUT_THROUGHPUT.name])


def _is_budget_spent(plan: Plan, measured: Measured, families: set[int]) -> bool:
    if plan.config.search.budget_s:
        return measured.whole_s >= plan.config.search.budget_s
    by_repeat = (measured.spent_s.get(family, {}) for family in families)
    further_s = sum(spent_s for spent in by_repeat for repeat, spent_s in spent.items() if repeat)
    return bool(plan.config.compare.budget_s and further_s >= plan.config.compare.budget_s)
