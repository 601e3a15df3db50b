"""One method or backend against another, by input length, with the judge's verdict at each length."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from orchestrator.analysis.identity import lines_along, why_different
from orchestrator.analysis.judge import Judge
from orchestrator.analysis.launch_design import BothSides
from orchestrator.analysis.pairing import compression_pairs, pair_up
from orchestrator.analysis.policy import Policy
from orchestrator.analysis.realism import why_acceptance_differs
from orchestrator.analysis.run_findings import load_bound
from orchestrator.analysis.statistics import log_change
from orchestrator.analysis.stopping import LEAST_LAUNCHES_FOR_ALARM
from orchestrator.analysis.subject import has_finding
from orchestrator.records.field import Field
from orchestrator.records.result import (
    BACKEND,
    COMPRESSION_METHOD,
    INPUT_LEN,
    MAX_RATE,
    MAX_USERS,
    MEAN_E2EL,
    OUTPUT_THROUGHPUT,
    RULES,
    CellResult,
)
from orchestrator.records.sweep import SweepResults
from orchestrator.records.verdict import Judgement, Pair

_MEASURES = {
    MAX_RATE: "highest rate",
    MAX_USERS: "most users",
    MEAN_E2EL: "speed by mean E2EL",
    OUTPUT_THROUGHPUT: "output tokens/s",
}


class Point(Struct, frozen=True):
    base: CellResult
    new: CellResult
    speedup: float
    judgement: Judgement

    @property
    def length(self) -> int | None:
        return self.new.input_len

    @property
    def plain_interval(self) -> list[float]:
        """Of the speed-up."""
        judgement = self.judgement
        changes_pct = judgement.plain_low_pct, judgement.plain_high_pct
        return sorted(_speedup(change_pct, judgement.metric) for change_pct in changes_pct)


class Curve(Struct, frozen=True):
    points: list[Point]
    measure: str
    judge: Judge

    @property
    def base(self) -> CellResult:
        return self.points[0].base

    @property
    def new(self) -> CellResult:
        return self.points[0].new


def compression_curves(results: Sequence[CellResult], policy: Policy) -> list[Curve]:
    """On serving engines."""
    pairs = compression_pairs(results)
    judge = Judge(pairs, policy)
    curves = filter(None, (_curve(line, judge) for line in _lines_by_length(pairs, COMPRESSION_METHOD)))
    return [
        replace(curve, points=[_unless_cut_short(point, policy) for point in curve.points])
        for curve in curves
    ]


def _unless_cut_short(point: Point, policy: Policy) -> Point:
    """A budget, or a single round, may leave the noise unseen, and it can be far above the assumed."""
    launches = min(side.launches or 1 for side in (point.base, point.new))
    is_cut_short = (point.new.interim_checks or 1) > 1 and launches < LEAST_LAUNCHES_FOR_ALARM
    is_cut_short |= 1 in (point.base.rounds, point.new.rounds)
    is_noise_given = policy.rules[point.judgement.metric].is_noise_given
    if is_noise_given or not (is_cut_short and point.judgement.is_change):
        return point
    return replace(point, judgement=replace(point.judgement, verdict="inconclusive"))


def backend_comparisons(sweep: SweepResults) -> list[Sequence[Pair]]:
    """The sweep's own. Then each further backend, such as another engine, against the first base."""
    by_backend = defaultdict(list)
    for result in sweep.cells:
        if not result.is_reference:
            by_backend[result.backend].append(result)
    already_compared = {new.backend for _, new in sweep.paired_cells}
    bases = [results for backend, results in by_backend.items() if backend not in already_compared]
    return [sweep.paired_cells, *(pair_up(bases[0], other) for other in bases[1:])]


def backend_curves(comparison: Sequence[Pair], policy: Policy) -> list[Curve]:
    judge = Judge(comparison, policy)
    lines = _lines_by_length([(base, new) for base, new in comparison if base and new], BACKEND)
    return list(filter(None, (_curve(line, judge) for line in lines)))


def _lines_by_length(pairs: Sequence[BothSides], along: Field) -> Iterator[list[BothSides]]:
    base_of = {id(new): base for base, new in pairs}
    usable = [
        new
        for base, new in pairs
        if _has_speed(base)
        and _has_speed(new)
        and not (why_different(base, new, along) or why_acceptance_differs([base, new]))
    ]
    for line in lines_along(usable, INPUT_LEN):
        line.sort(key=lambda result: result.input_len or 0)
        yield [(base_of[id(new)], new) for new in line]


def _has_speed(result: CellResult) -> bool:
    """A search that met its limits at no rate has none: its throughput is that of some rate that failed."""
    metric = result.searched_for or OUTPUT_THROUGHPUT
    return result.status == "ok" and not result.is_reference and metric.name in result.per_launch


def _curve(line: list[BothSides], judge: Judge) -> Curve | None:
    results = [result for pair in line for result in pair]
    metric = _measure_of_speed(results)
    if not all(metric.name in result.per_launch for result in results):  # other tools may leave E2EL out
        return None
    points = []
    for base, new in line:
        judgement = judge.figure(base, new, metric.name)
        points.append(Point(base, new, _speedup(judgement.change_pct, metric.name), judgement))
    return Curve(points, _MEASURES[metric], judge)


def _speedup(change_pct: float | None, metric: str) -> float:
    ratio = math.exp(log_change(change_pct))
    return ratio if RULES[metric].higher_is_better else 1 / ratio


def _measure_of_speed(results: Sequence[CellResult]) -> Field:
    for found in (MAX_RATE, MAX_USERS):
        if all(map(found.of, results)):
            return found
    # A server that keeps up with an open loop has the throughput that it was offered, and pauses dilute it.
    if any(result.trace or result.think_time_s or has_finding(result, load_bound) for result in results):
        return MEAN_E2EL
    return OUTPUT_THROUGHPUT
