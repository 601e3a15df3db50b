"""Proposes the steps and the slow drifts in one metric of one cell, across sweeps, and has them judged."""

import math
from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import NDArray

from orchestrator.analysis.statistics import FLOOR_DEGREES_OF_FREEDOM, Estimate, critical_value, decide
from orchestrator.records.field import Rule
from orchestrator.records.verdict import Judgement

LEAST_DRIFT_POINTS = 6
LEAST_POINTS_FOR_NOISE = 4
_MEDIAN_GAP_TO_DEVIATION = 1.048  # for normal noise


class ChangePoint(Struct, frozen=True):
    kind: Literal["step", "drift"]
    first: int  # a step's first point at the new level; a drift's first point
    last: int
    judgement: Judgement


class _Segment(Struct, frozen=True, kw_only=True):
    """Points at one level, or on one slope. Levels are logarithms, and errors are in units of the noise."""

    start: int
    end: int
    first_level: float
    last_level: float
    step_error: float  # of the step that leads to it
    drift_error: float = 0


def change_points(
    metric: str, values: Sequence[float], rule: Rule, tests: int, errors_pct: Sequence[float] = ()
) -> list[ChangePoint]:
    """`tests` is how many series are searched, and `errors_pct` are what each point shows of its own."""
    logs = np.log(values)
    noise = max(_noise_between_points(logs), rule.noise_pct / 100)
    variances = (np.asarray(errors_pct or np.zeros(len(logs))) / 100) ** 2
    freedom = FLOOR_DEGREES_OF_FREEDOM + len(logs) // 3  # a median wastes about two points in three
    tests *= len(logs)  # each point is one more chance of a false alarm

    def judged(from_level: float, to_level: float, error: float) -> Judgement:
        base, new = math.exp(from_level), math.exp(to_level)
        return decide(Estimate(metric=metric, base=base, new=new, error=error, freedom=freedom), rule, tests)

    def own_noise(segment: _Segment) -> float:
        return math.sqrt(variances[segment.start : segment.end].mean())

    def own_error(segment: _Segment) -> float:
        return own_noise(segment) / math.sqrt(segment.end - segment.start)

    found = []
    previous = None
    for segment in _segments(logs, 0, len(logs), critical_value(tests, freedom) * noise, step_error=0):
        if previous:
            error = max(noise * segment.step_error, math.hypot(own_error(previous), own_error(segment)))
            step = judged(previous.last_level, segment.first_level, error)
            found.append(ChangePoint("step", segment.start, segment.start, step))
        if segment.drift_error:
            error = max(noise, own_noise(segment)) * segment.drift_error
            drift = judged(segment.first_level, segment.last_level, error)
            found.append(ChangePoint("drift", segment.start, segment.end - 1, drift))
        previous = segment
    return [point for point in found if point.judgement.is_change]


def _noise_between_points(logs: NDArray[np.float64]) -> float:
    """Gaps between neighbours show the noise, and a few steps do not move their median."""
    if len(logs) < LEAST_POINTS_FOR_NOISE:
        return 0.0
    return _MEDIAN_GAP_TO_DEVIATION * float(np.median(np.abs(np.diff(logs))))


def _segments(
    logs: NDArray[np.float64], start: int, end: int, least_score: float, step_error: float
) -> Iterator[_Segment]:
    """Binary segmentation. A score is a change over its standard error, times the noise."""
    count, mean = end - start, float(logs[start:end].mean())
    level = _Segment(start=start, end=end, first_level=mean, last_level=mean, step_error=step_error)
    if count == 1:
        yield level
        return

    centred = logs[start:end] - mean
    step_scores = _step_scores(centred)
    if count >= LEAST_DRIFT_POINTS:
        ramp = np.arange(count) - (count - 1) / 2
        ramp_norm = math.sqrt(ramp @ ramp)
        slope = float(ramp @ centred) / ramp_norm**2
        slope_fits_best = abs(slope) * ramp_norm > max(least_score, step_scores.max())
        leaves_no_step = _step_scores(centred - slope * ramp).max() <= least_score
        if slope_fits_best and leaves_no_step:
            rise = slope * (count - 1)
            yield replace(
                level,
                first_level=mean - rise / 2,
                last_level=mean + rise / 2,
                drift_error=(count - 1) / ramp_norm,
            )
            return
    if step_scores.max() <= least_score:
        yield level
        return

    before = int(step_scores.argmax()) + 1
    yield from _segments(logs, start, start + before, least_score, step_error)
    yield from _segments(logs, start + before, end, least_score, math.sqrt(1 / before + 1 / (count - before)))


def _step_scores(centred: NDArray[np.float64]) -> NDArray[np.float64]:
    """For a step after each point but the last: the cumulative sum, scaled."""
    count = len(centred)
    before = np.arange(1, count)
    return np.asarray(np.abs(np.cumsum(centred)[:-1]) / np.sqrt(before * (count - before) / count))
