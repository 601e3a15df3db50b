"""What a sweep has so far."""

from collections.abc import Mapping

from msgspec import Struct

from orchestrator.records.result import CellResult

Figures = Mapping[str, float]  # of one launch, by metric


class Measured(Struct):
    figures: dict[int, dict[int, Figures]] = {}  # cell -> repeat -> figures
    broken: dict[int, int] = {}  # cell -> the repeat that failed or was invalid. More would waste GPU time
    retried: set[tuple[int, int]] = set()  # (cell, repeat), whose first attempt was lost
    profiled: set[int] = set()
    known: dict[int, CellResult] = {}  # what else a verdict needs of a cell: its hardware and earlier noise
    spent_s: dict[int, dict[int, float]] = {}  # family -> repeat -> device time

    def launches(self, cell: int) -> int:
        return len(self.figures.get(cell, ()))
