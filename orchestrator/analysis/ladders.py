"""One press at one length, rate by rate: the recall that it keeps, and what that rate could buy."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

from msgspec import Struct

from orchestrator.analysis.curves import Curve, Point
from orchestrator.analysis.identity import AXES, position_on
from orchestrator.analysis.judge import Judge
from orchestrator.analysis.pairing import compression_pairs
from orchestrator.analysis.policy import Policy
from orchestrator.records.method import family_of
from orchestrator.records.result import BACKEND, COMPRESSION_METHOD, SETTINGS, CellResult, RecallMode
from orchestrator.records.verdict import Judgement

RATE_ROUNDING = 0.02  # of kept tokens
_load_of = position_on([axis for axis in AXES if axis not in (BACKEND, COMPRESSION_METHOD, SETTINGS)])


class Rung(Struct, frozen=True):
    result: CellResult
    recall: dict[RecallMode, Judgement]

    @property
    def rate(self) -> float:
        return self.result.compression_rate or 1


class Ladder(Struct, frozen=True):
    base: CellResult
    rungs: list[Rung]  # by rate

    @property
    def press(self) -> str:
        return family_of(self.rungs[0].result.compression_method)


class Bounds(Struct, frozen=True):
    """The serving bound of one engine under one load."""

    points: list[Point]  # by rate
    measure: str

    @property
    def base(self) -> CellResult:
        return self.points[0].base

    def at(self, rate: float) -> Point | None:
        """A higher rate's bound holds for a lower one too."""
        least_rate = rate * (1 - RATE_ROUNDING)
        return next((point for point in self.points if (point.new.compression_rate or 1) >= least_rate), None)

    def are_for(self, ladder: Ladder) -> bool:
        return _load_of(self.base) == _load_of(ladder.base)


def ladders(results: Sequence[CellResult], policy: Policy) -> list[Ladder]:
    pairs = compression_pairs([result for result in results if result.is_reference and result.status == "ok"])
    judge = Judge(pairs, policy)
    by_press: dict[Hashable, Ladder] = {}
    for base, new in pairs:
        ladder = by_press.setdefault((id(base), family_of(new.compression_method)), Ladder(base, []))
        ladder.rungs.append(Rung(new, judge.recall(base, new)))
    for ladder in by_press.values():
        ladder.rungs.sort(key=lambda rung: rung.rate)
    return list(by_press.values())


def serving_bounds(curves: Sequence[Curve]) -> list[Bounds]:
    by_base = defaultdict(list)
    for curve in curves:
        if curve.new.is_bound:
            for point in curve.points:
                by_base[id(point.base), curve.measure].append(point)
    return [
        Bounds(sorted(points, key=lambda point: point.new.compression_rate or 1), measure)
        for (_, measure), points in by_base.items()
    ]
