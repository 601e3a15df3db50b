"""Picks the launches of a grid that is too large to run. The only module that imports Optuna.

It keeps no state: each time, a new study is told all that the journal holds.
"""

import math
import random
from collections.abc import Collection, Sequence
from operator import itemgetter
from typing import Any

from orchestrator.analysis.choice import rank
from orchestrator.analysis.policy import policy_for
from orchestrator.plan.measured import Measured
from orchestrator.records.plan import Launch, Plan

EXPLORING_SHARE = 0.8  # of the budget. The rest is for the contenders
RANDOM_LAUNCHES, MOST_AT_ONCE = 8, 8
MISSED, FAILED = 1.0, 10.0  # what comes off the logarithm of the efficiency
Point = dict[str, int]  # by axis, the place of a value among that axis's


def chosen_groups(plan: Plan, measured: Measured, under_way: Collection[tuple[int, int]]) -> list[Launch]:
    """Those that have begun, and those to begin next."""
    running = {index for index, _ in under_way}
    touched = {*measured.figures, *measured.broken, *(index for index, _ in measured.retried), *running}
    begun = [group for group in plan.groups if any(cell.index in touched for cell in group.cells)]
    if measured.whole_s >= EXPLORING_SHARE * (plan.config.search.budget_s or 0):
        return begun
    busy = sum(any(cell.index in running for cell in group.cells) for group in begun)
    # One more than are running, so that it fills as many GPUs as there are.
    count = min(MOST_AT_ONCE, max(busy + 1, RANDOM_LAUNCHES - len(begun)))
    for _ in range(count):
        begun += _next_group(plan, measured, begun)
    return begun


def _next_group(plan: Plan, measured: Measured, begun: list[Launch]) -> list[Launch]:
    """For each choice in turn. Empty once all have begun."""
    begun_numbers = {group.group for group in begun}
    for turn in range(len(begun), len(begun) + len(plan.choices)):
        choice = set(plan.choices[turn % len(plan.choices)])
        groups = [group for group in plan.groups if any(cell.index in choice for cell in group.cells)]
        untried = [group for group in groups if group.group not in begun_numbers]
        if not untried:
            continue
        seed = random.Random(f"{plan.config.seed}/{len(begun)}").getrandbits(32)
        random.Random(seed).shuffle(untried)  # among equally near ones
        space = _Space(groups)
        scores = _scores(plan, measured, groups, choice)
        scored = [(space.point_of(groups[place]), score) for place, score in scores.items()]
        # TPE finds the region, but may never try the best point's own neighbours.
        is_local = len(scored) >= 2 * RANDOM_LAUNCHES and len(begun) // len(plan.choices) % 2
        wish = max(scored, key=itemgetter(1))[0] if is_local else space.suggest(scored, seed)
        return [min(untried, key=lambda group: space.distance(wish, space.point_of(group)))]
    return []


def _scores(plan: Plan, measured: Measured, groups: list[Launch], choice: set[int]) -> dict[int, float]:
    """By place in `groups`: that of its best cell."""
    place_of = {cell.index: place for place, group in enumerate(groups) for cell in group.cells}
    results = {index: measured.result(plan.cells[index]) for index in choice if measured.launches(index)}
    ranking = rank(list(results.values()), policy_for(plan.config.compare), plan.config.gpu_hour_price)
    by_cell = {}
    for index, result in results.items():
        shortfall = 0 if result.meets_limits else MISSED * (2 - (result.attainment or 0))
        by_cell[index] = math.log(ranking.efficiency(result)) - shortfall
    worst = min(by_cell.values(), default=0) - FAILED
    by_cell |= {index: worst for index in choice if index in measured.broken}
    scores: dict[int, float] = {}
    for index in sorted(by_cell):
        scores[place_of[index]] = max(scores.get(place_of[index], -math.inf), by_cell[index])
    return scores


class _Space:
    def __init__(self, groups: Sequence[Launch]) -> None:
        coordinates = list(map(_coordinates, groups))
        self._values: dict[str, list[Any]] = {}
        for axis in dict.fromkeys(axis for found in coordinates for axis in found):
            values = list({repr(found.get(axis)): found.get(axis) for found in coordinates}.values())
            if len(values) > 1:
                self._values[axis] = sorted(values) if all(map(_is_number, values)) else values

    def point_of(self, group: Launch) -> Point:
        coordinates = _coordinates(group)
        return {axis: values.index(coordinates.get(axis)) for axis, values in self._values.items()}

    def distance(self, one: Point, other: Point) -> float:
        steps = {axis: abs(one[axis] - other[axis]) for axis in self._values}
        return sum(step if self._is_ordered(axis) else 1.5 * bool(step) for axis, step in steps.items())

    def suggest(self, scored: Sequence[tuple[Point, float]], seed: int) -> Point:
        import optuna  # slow, and only a search needs it

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        distributions: dict[str, optuna.distributions.BaseDistribution] = {}
        for axis, values in self._values.items():
            if self._is_ordered(axis):
                distributions[axis] = optuna.distributions.IntDistribution(0, len(values) - 1)
            else:
                distributions[axis] = optuna.distributions.CategoricalDistribution(range(len(values)))
        sampler = optuna.samplers.TPESampler(n_startup_trials=RANDOM_LAUNCHES, seed=seed)
        study = optuna.create_study(direction="maximize", sampler=sampler)
        for point, score in scored:
            study.add_trial(optuna.trial.create_trial(params=point, distributions=distributions, value=score))
        return study.ask(distributions).params

    def _is_ordered(self, axis: str) -> bool:
        return all(map(_is_number, self._values[axis]))


def _coordinates(group: Launch) -> dict[str, Any]:
    setup = group.setup
    engine = {"model": setup.model.name, "backend": setup.backend_name, "kv": setup.kv_name}
    return engine | setup.settings | {"gpu_type": setup.gpu_type, "kv_budget": setup.kv_budget_bytes}


def _is_number(value: object) -> bool:
    return type(value) in (int, float)
