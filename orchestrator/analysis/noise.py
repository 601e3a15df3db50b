"""How much identical launches differ: what the data show, and what is assumed where they show too little."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence

from msgspec import Struct

from orchestrator.analysis.statistics import t_quantile
from orchestrator.records.field import Rule
from orchestrator.records.result import RULES

ENOUGH_FREEDOM = 4  # three launches a side. From there on the data alone count
ASSUMED_FREEDOM = 8  # an assumption is trusted as if so many launches had shown it
UNLIKE_THE_OTHERS = 1.4  # a cell that is so much noisier than they are cannot lean on them
LEAST_SHARE_OF_ASSUMED = 0.1  # figures that agree better than this were rounded, or lucky


class Noise(Struct, frozen=True):
    deviation: float = 0.0  # of logarithms
    freedom: float = 0  # the degrees of freedom behind it


def logarithms(values: Iterable[float]) -> list[float]:
    return list(map(math.log, values))


def mean(values: Sequence[float]) -> float:
    return sum(values) / len(values)


def noise_of(logs: Sequence[float]) -> Noise:
    if len(logs) < 2:
        return Noise()
    centre = mean(logs)
    squares = sum([(value - centre) ** 2 for value in logs])
    return Noise(math.sqrt(squares / (len(logs) - 1)), len(logs) - 1)


def pooled(noises: Iterable[Noise]) -> Noise:
    """Of independent samples."""
    squares = freedom = 0.0
    for noise in noises:
        squares += noise.freedom * noise.deviation**2
        freedom += noise.freedom
    return Noise(math.sqrt(squares / freedom), freedom) if freedom else Noise()


def pooled_over_launches(noises: Iterable[tuple[Hashable, Noise]]) -> Noise:
    """Each comes with its launch group. Cells that share their launches add no degrees of freedom."""
    by_group = defaultdict(list)
    for group, noise in noises:
        by_group[group].append(noise)
    return pooled(
        Noise(pooled(cells).deviation, max(cell.freedom for cell in cells)) for cells in by_group.values()
    )


def noise_bounds(own: Noise, of_all: Noise, rule: Rule, least: float = 0) -> list[Noise]:
    """Each is a sound basis for an interval. `of_all` pools `own` with like cells' and earlier sweeps'."""
    bounds = shown_bounds(own, of_all, rule, least)
    if not rule.is_noise_given and of_all.freedom < ENOUGH_FREEDOM:
        deviation = max(least, own.deviation, of_all.deviation, rule.noise_pct / 100)
        bounds.append(Noise(deviation, ASSUMED_FREEDOM))
    return bounds


def shown_bounds(own: Noise, of_all: Noise, rule: Rule, least: float = 0) -> list[Noise]:
    """Without any assumption. A cell is never taken to be quieter than it shows, or than `least`."""
    if rule.is_noise_given:
        return [Noise(max(least, own.deviation, rule.noise_pct / 100), own.freedom + ASSUMED_FREEDOM)]
    least = max(least, own.deviation, LEAST_SHARE_OF_ASSUMED * rule.noise_pct / 100)
    bounds = [Noise(least, own.freedom)]
    if is_like(own, of_all):
        bounds.append(Noise(max(least, of_all.deviation), of_all.freedom))
    return [bound for bound in bounds if bound.freedom]


def is_like(own: Noise, of_all: Noise) -> bool:
    return own.deviation <= UNLIKE_THE_OTHERS * of_all.deviation


def spread(launches: Sequence[float], rule: Rule, round_error_pct: float) -> float:
    """The factor by which a 95% interval of their mean reaches either way."""
    own = noise_of(logarithms(launches))
    margins = [
        t_quantile(0.025, bound.freedom) * bound.deviation
        for bound in noise_bounds(own, own, rule, least=round_error_pct / 100)
    ]
    return math.exp(min(margins) / math.sqrt(len(launches)))


def round_errors_pct(rounds: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """The standard error of one launch's figures. Another launch would differ by this much at least."""
    errors_pct = {}
    for metric in RULES:
        values = [figures.get(metric, 0) for figures in rounds]
        if len(values) > 1 and min(values) > 0:
            error = noise_of(logarithms(values)).deviation / math.sqrt(len(values))
            errors_pct[metric] = round(100 * error, 2)
    return errors_pct
