"""How long cells and starts will take: as in earlier sweeps, or else in proportion to this one's so far."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

from orchestrator.analysis.identity import position_across_versions
from orchestrator.analysis.planned import planned_result
from orchestrator.records.plan import DEFAULT_REQUESTS, Cell, Launch, Plan
from orchestrator.records.result import CellResult

# A 7B model on a large GPU. Only their proportions matter once a cell has been timed.
INPUT_TOKEN_S, OUTPUT_STEP_S, ROUNDS, STARTUP_S = 25e-6, 5e-3, 4, 60.0
SEARCH_ROUNDS = 8
PROBE_S = 1.0  # all the start that an endpoint has


class _Ratio:
    def __init__(self) -> None:
        self.taken_s = self.guessed = 0.0

    def add(self, taken_s: float, guessed: float) -> None:
        self.taken_s += taken_s
        self.guessed += guessed

    @property
    def value(self) -> float | None:
        return self.taken_s / self.guessed if self.guessed else None


class Estimates:
    def __init__(self, plan: Plan, earlier: Iterable[CellResult] = ()) -> None:
        """`earlier` are the cells of earlier sweeps, oldest first."""
        self._guess_s = [_guess_s(cell) for cell in plan.cells]
        self._group_of = {cell.index: group.group for group in plan.groups for cell in group.cells}
        self._cell_s: dict[int, float] = {}
        # By group, and under None for all of them.
        self._cells: dict[int | None, _Ratio] = defaultdict(_Ratio)
        self._starts: dict[int | None, _Ratio] = defaultdict(_Ratio)
        timed = {position_across_versions(result): result for result in earlier if result.cell_s}
        if timed:
            for group in plan.groups:
                self._learn_from(timed, group)

    def _learn_from(self, timed: dict[Hashable, CellResult], group: Launch) -> None:
        startups_s = []
        for cell in group.cells:
            before = timed.get(position_across_versions(planned_result(cell)))
            if before and before.cell_s:
                self.learn_cell(cell.index, before.cell_s)
            startup_s = before and (before.ready_s if group.forks else before.startup_s)
            if before and group.setup.backend.url:
                startup_s = PROBE_S
            if startup_s:
                startups_s.append(startup_s)
        if startups_s:
            self.learn_startup(group, startups_s[0])

    def learn_cell(self, index: int, taken_s: float) -> None:
        self._cell_s[index] = taken_s
        for group in (self._group_of[index], None):
            self._cells[group].add(taken_s, self._guess_s[index])

    def learn_startup(self, launch: Launch, taken_s: float) -> None:
        for group in (launch.group, None):
            self._starts[group].add(taken_s, 1)

    @property
    def are_informed(self) -> bool:
        return bool(self._cells[None].value and self._starts[None].value)

    def cell_s(self, cell: Cell) -> float:
        known_s = self._cell_s.get(cell.index)
        if known_s:
            return known_s
        ratio = self._cells[self._group_of[cell.index]].value or self._cells[None].value or 1
        return ratio * self._guess_s[cell.index]

    def cells_s(self, cells: Sequence[Cell]) -> float:
        return sum(map(self.cell_s, cells))

    def startup_s(self, launch: Launch) -> float:
        return self._starts[launch.group].value or self._starts[None].value or STARTUP_S

    def launch_s(self, launch: Launch) -> float:
        return self.startup_s(launch) + self.cells_s(launch.cells)


def _guess_s(cell: Cell) -> float:
    workload = cell.workload
    requests = workload.sent_requests or DEFAULT_REQUESTS
    batches = math.ceil(requests / (workload.slots or requests))
    round_s = (
        requests * cell.load.least_tokens * INPUT_TOKEN_S
        + batches * (workload.output_len or 1) * OUTPUT_STEP_S
    )
    round_s = workload.turns * round_s + batches * (workload.turns - 1) * workload.think_time_s
    offered_s = requests / workload.rate if isinstance(workload.rate, float) else 0
    replayed_s = (cell.load.items[-1].due_s or 0) / workload.trace_speed if workload.trace else 0
    rounds = ROUNDS + SEARCH_ROUNDS if workload.is_search else ROUNDS
    return rounds * max(round_s, offered_s, replayed_s)
