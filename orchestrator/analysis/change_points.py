"""Proposes the steps and the slow drifts in one metric of one cell, across sweeps, and has them judged."""

import math
from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import NDArray

from orchestrator.analysis.noise import ASSUMED_FREEDOM, Noise, noise_bounds
from orchestrator.analysis.statistics import Estimate, critical_value, decide
from orchestrator.records.field import Rule
from orchestrator.records.verdict import Judgement

LEAST_DRIFT_POINTS = 6
LEAST_POINTS_FOR_NOISE = 4
_WIDEST_GAP_IN_MEDIANS = 4  # normal noise passes this once in 140 gaps
_OUTLIER_IN_DEVIATIONS = 3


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
    drift_error: float = 0

    @property
    def points(self) -> int:
        return self.end - self.start


def change_points(
    metric: str,
    values: Sequence[float],
    rule: Rule,
    tests: float,
    errors_pct: Sequence[float] = (),
    of_all: Noise | None = None,
) -> list[ChangePoint]:
    """`tests` is how many series are searched, and `errors_pct` are what each point shows of its own.

    `of_all` pools the noise of this series with that of others like it.
    """
    tests *= len(values)  # each point is one more chance of a false alarm
    own = noise_between_points(values)
    bounds = noise_bounds(own, of_all or own, rule)
    noise = min(bounds, key=lambda bound: critical_value(tests, bound.freedom) * bound.deviation)
    # One point may be an outlier, of which the others' noise says nothing.
    lone = Noise(max(noise.deviation, rule.noise_pct / 100), ASSUMED_FREEDOM)
    logs = _without_outliers(np.log(values), noise.deviation)
    variances = (np.asarray(errors_pct or np.zeros(len(logs))) / 100) ** 2

    def judged(from_level: float, to_level: float, error: float, freedom: float) -> Judgement:
        base, new = math.exp(from_level), math.exp(to_level)
        return decide(Estimate(metric=metric, base=base, new=new, error=error, freedom=freedom), rule, tests)

    def own_noise(segment: _Segment) -> float:
        return math.sqrt(variances[segment.start : segment.end].mean())

    def own_error(segment: _Segment) -> float:
        return own_noise(segment) / math.sqrt(segment.points)

    found = []
    previous = None
    least_score = critical_value(tests, noise.freedom) * noise.deviation
    for segment in _segments(logs, 0, len(logs), least_score):
        if previous:
            basis = lone if 1 in (previous.points, segment.points) else noise
            error = basis.deviation * math.sqrt(1 / previous.points + 1 / segment.points)
            error = max(error, math.hypot(own_error(previous), own_error(segment)))
            step = judged(previous.last_level, segment.first_level, error, basis.freedom)
            found.append(ChangePoint("step", segment.start, segment.start, step))
        if segment.drift_error:
            error = max(noise.deviation, own_noise(segment)) * segment.drift_error
            drift = judged(segment.first_level, segment.last_level, error, noise.freedom)
            found.append(ChangePoint("drift", segment.start, segment.end - 1, drift))
        previous = segment
    return [point for point in found if point.judgement.is_change]


def noise_between_points(values: Sequence[float]) -> Noise:
    """Gaps between neighbours show the noise. The widest few are capped, since they may be steps."""
    if len(values) < LEAST_POINTS_FOR_NOISE:
        return Noise()
    gaps = np.abs(np.diff(np.log(values)))
    capped = np.minimum(gaps, _WIDEST_GAP_IN_MEDIANS * np.median(gaps))
    return Noise(math.sqrt(np.mean(capped**2) / 2), len(gaps) // 2)  # neighbouring gaps share a point


def _without_outliers(logs: NDArray[np.float64], deviation: float) -> NDArray[np.float64]:
    """A Hampel filter: a point far beyond both its neighbours takes the nearer one's place."""
    padded = np.pad(logs, 1, mode="edge")
    medians = np.median([padded[:-2], logs, padded[2:]], axis=0)
    return np.where(np.abs(logs - medians) > _OUTLIER_IN_DEVIATIONS * deviation, medians, logs)


def _segments(logs: NDArray[np.float64], start: int, end: int, least_score: float) -> Iterator[_Segment]:
    """Binary segmentation. A score is a change over its standard error, times the noise."""
    count, mean = end - start, float(logs[start:end].mean())
    level = _Segment(start=start, end=end, first_level=mean, last_level=mean)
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
    yield from _segments(logs, start, start + before, least_score)
    yield from _segments(logs, start + before, end, least_score)


def _step_scores(centred: NDArray[np.float64]) -> NDArray[np.float64]:
    """For a step after each point but the last: the cumulative sum, scaled."""
    count = len(centred)
    before = np.arange(1, count)
    return np.asarray(np.abs(np.cumsum(centred)[:-1]) / np.sqrt(before * (count - before) / count))
