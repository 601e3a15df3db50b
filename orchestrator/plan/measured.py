"""What a sweep has so far."""

from collections import defaultdict
from collections.abc import Mapping
from statistics import fmean

from msgspec import Struct
from msgspec.structs import replace

from orchestrator.analysis.planned import planned_result
from orchestrator.records.field import Field
from orchestrator.records.measurement import Answer
from orchestrator.records.plan import Cell
from orchestrator.records.result import MAX_RATE, MAX_USERS, CellResult

Figures = Mapping[str, float]  # of one launch, by metric
ATTAINMENT = "attainment"  # stands among them


class Measured(Struct):
    figures: dict[int, dict[int, Figures]] = {}  # cell -> repeat -> figures
    broken: dict[int, int] = {}  # cell -> the repeat that failed or was invalid. More would waste GPU time
    retried: set[tuple[int, int]] = set()  # (cell, repeat), whose first attempt was lost
    profiled: set[int] = set()
    known: dict[int, CellResult] = {}  # what else a verdict needs of a cell: its hardware and earlier noise
    spent_s: dict[int, dict[int, float]] = {}  # family -> repeat -> device time
    asking_s: dict[int, dict[int, float]] = {}  # the same for quality checks, which that leaves out
    answers: dict[int, list[Answer]] = {}

    def launches(self, cell: int) -> int:
        return len(self.figures.get(cell, ()))

    @property
    def whole_s(self) -> float:
        return sum(sum(by_repeat.values()) for by_repeat in self.spent_s.values())

    def result(self, cell: Cell) -> CellResult:
        """As far as a verdict needs it."""
        by_repeat = self.figures.get(cell.index, {})
        per_launch = defaultdict(list)
        for repeat in sorted(by_repeat):
            for metric, value in by_repeat[repeat].items():
                per_launch[metric].append(value)
        attainments = per_launch.pop(ATTAINMENT, None)

        def found_by_all(field: Field) -> float | None:
            values = per_launch.get(field.name, [])
            return fmean(values) if values and len(values) == len(by_repeat) else None

        return replace(
            self.known.get(cell.index) or planned_result(cell),
            status="ok" if by_repeat and cell.index not in self.broken else "planned",
            sweep_id="this one",
            per_launch=dict(per_launch),
            attainment=fmean(attainments) if attainments else None,
            max_rate=found_by_all(MAX_RATE),
            max_users=found_by_all(MAX_USERS),
        )
