"""How long cells and starts will take: as in earlier sweeps, or else in proportion to this one's so far."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

from orchestrator.analysis.grouping import WORKLOAD_KEYS
from orchestrator.analysis.pairing import backend_family
from orchestrator.plan.records import Cell, Launch, Plan
from orchestrator.results.fields import Row, cell_params

# A 7B model on a large GPU. Only their proportions matter once a cell has been timed.
INPUT_TOKEN_S, OUTPUT_STEP_S, ROUNDS, STARTUP_S = 25e-6, 5e-3, 4, 60.0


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
    def __init__(self, plan: Plan, earlier: Iterable[Row] = ()) -> None:
        """`earlier` are the rows of earlier sweeps, oldest first."""
        self._guess_s = [_guess_s(cell) for cell in plan.cells]
        self._group_of = {cell.index: group.group for group in plan.groups for cell in group.cells}
        self._cell_s: dict[int, float] = {}
        # By group, and under None for all of them.
        self._cells: dict[int | None, _Ratio] = defaultdict(_Ratio)
        self._starts: dict[int | None, _Ratio] = defaultdict(_Ratio)
        timed = {_key(row): (row["cell_s"], row["startup_s"]) for row in earlier if row["cell_s"]}
        for group in plan.groups if timed else ():
            keys = {
                c.index: _key(cell_params(c) | {"compression_method": c.method_name}) for c in group.cells
            }
            found = {index: timed[key] for index, key in keys.items() if key in timed}
            for index, (cell_s, _) in found.items():
                self.learn_cell(index, cell_s)
            if startup_s := next((startup_s for _, startup_s in found.values() if startup_s), None):
                self.learn_startup(group, startup_s)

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
        if known_s := self._cell_s.get(cell.index):
            return known_s
        ratio = self._cells[self._group_of[cell.index]].value or self._cells[None].value or 1
        return ratio * self._guess_s[cell.index]

    def cells_s(self, cells: Sequence[Cell]) -> float:
        return sum(map(self.cell_s, cells))

    def startup_s(self, launch: Launch) -> float:
        return self._starts[launch.group].value or self._starts[None].value or STARTUP_S

    def launch_s(self, launch: Launch) -> float:
        return self.startup_s(launch) + self.cells_s(launch.cells)


def _key(row: Row) -> str:
    return repr([backend_family(row), *map(row.get, ("model", "compression_method", *WORKLOAD_KEYS))])


def _guess_s(cell: Cell) -> float:
    workload = cell.workload
    requests = workload.requests or 1
    batches = math.ceil(requests / (workload.concurrency or requests))
    round_s = (
        requests * cell.load.least_tokens * INPUT_TOKEN_S
        + batches * (workload.output_len or 1) * OUTPUT_STEP_S
    )
    offered_s = requests / workload.rate if isinstance(workload.rate, float) else 0
    replayed_s = (cell.load.items[-1].due_s or 0) / workload.trace_speed if workload.trace else 0
    return ROUNDS * max(round_s, offered_s, replayed_s)
