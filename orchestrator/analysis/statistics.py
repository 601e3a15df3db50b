"""Whether two figures differ. The launch is the replicate: rounds within one agree too well.

An interval speaks for this hardware and workload on this day. It cannot show that the cause is the version.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from statistics import NormalDist

from msgspec import Struct

from orchestrator.records.field import Rule
from orchestrator.records.result import RULES
from orchestrator.records.verdict import Judgement, Verdict

FALSE_ALARMS = 0.01  # the chance of any false `regressed` or `improved` in a whole comparison
PLAIN_COVERAGE = 0.90  # two one-sided tests at 5%, as is usual for showing equivalence
FLOOR_DEGREES_OF_FREEDOM = 8  # the assumed noise is trusted as if so many launches had shown it
_LARGEST_LOGARITHM = 100  # keeps a hopeless interval finite


class Estimate(Struct, frozen=True, kw_only=True):
    """A figure on two sides, and how well their difference is known."""

    metric: str
    base: float
    new: float
    error: float  # the standard error of the relative change, or of the logarithm of the ratio
    freedom: float  # the degrees of freedom behind that error
    is_logarithmic: bool = True  # not for a score, which can be 0

    def change_pct(self, standard_errors: float = 0) -> float:
        """Or, with `standard_errors`, one end of its interval."""
        margin = standard_errors * self.error
        if self.is_logarithmic:
            return 100 * math.expm1(min(math.log(self.new / self.base) + margin, _LARGEST_LOGARITHM))
        return 100 * ((self.new - self.base) / abs(self.base) + margin)


def decide(estimate: Estimate, rule: Rule, tests: int) -> Judgement:
    """Every verdict on a figure comes from here. `tests` is how many estimates are looked at together."""
    corrected = critical_value(tests, estimate.freedom)
    plain = t_quantile((1 - PLAIN_COVERAGE) / 2, estimate.freedom)
    change_pct = estimate.change_pct()
    low_pct, high_pct = estimate.change_pct(-corrected), estimate.change_pct(corrected)
    plain_low_pct, plain_high_pct = estimate.change_pct(-plain), estimate.change_pct(plain)
    least_loss_pct, most_loss_pct = sorted([rule.loss_pct(plain_low_pct), rule.loss_pct(plain_high_pct)])
    is_large = abs(change_pct) > rule.threshold_pct
    looks_worse = rule.loss_pct(change_pct) > rule.threshold_pct

    verdict: Verdict = "inconclusive"
    if is_large and (low_pct > 0 or high_pct < 0):
        verdict = "regressed" if looks_worse else "improved"
    elif -rule.threshold_pct < plain_low_pct and plain_high_pct < rule.threshold_pct:
        verdict = "unchanged"
        low_pct, high_pct = plain_low_pct, plain_high_pct
    return Judgement(
        metric=estimate.metric,
        verdict=verdict,
        base=estimate.base,
        new=estimate.new,
        change_pct=change_pct,
        low_pct=low_pct,
        high_pct=high_pct,
        is_large=is_large,
        looks_worse=looks_worse,
        is_likely_worse=looks_worse and least_loss_pct > 0,
        no_worse=most_loss_pct < rule.threshold_pct,
    )


def critical_value(tests: int, freedom: float) -> float:
    """The standard errors that a change must exceed, by Bonferroni's correction."""
    return t_quantile(FALSE_ALARMS / tests / 2, freedom)


def estimate_from_launches(metric: str, base: Sequence[float], new: Sequence[float], rule: Rule) -> Estimate:
    """Each value is one launch's, and positive. The figures are geometric means."""
    noise_pct = max(pooled_noise_pct([base, new]), rule.noise_pct)
    return Estimate(
        metric=metric,
        base=math.exp(_mean_log(base)),
        new=math.exp(_mean_log(new)),
        error=noise_pct / 100 * math.sqrt(1 / len(base) + 1 / len(new)),
        freedom=len(base) + len(new) - 2 + FLOOR_DEGREES_OF_FREEDOM,
    )


def pooled_noise_pct(samples: Iterable[Sequence[float]]) -> float:
    """The standard deviation of the logarithms, each about its own sample's mean. One value shows none."""
    squares, freedom = 0.0, 0
    for values in samples:
        if len(values) > 1:
            mean = _mean_log(values)
            squares += sum([(math.log(value) - mean) ** 2 for value in values])
            freedom += len(values) - 1
    return 100 * math.sqrt(squares / freedom) if freedom else 0.0


def spread(launches: Sequence[float], rule: Rule) -> float:
    """The factor by which a 95% interval of their mean reaches either way."""
    noise_pct = max(pooled_noise_pct([launches]), rule.noise_pct)
    error = noise_pct / 100 / math.sqrt(len(launches))
    return math.exp(t_quantile(0.025, len(launches) - 1 + FLOOR_DEGREES_OF_FREEDOM) * error)


def round_errors_pct(rounds: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """The standard error of one launch's figures. Another launch would differ by this much at least."""
    errors_pct = {}
    for metric in RULES:
        values = [figures.get(metric, 0) for figures in rounds]
        if len(values) > 1 and min(values) > 0:
            errors_pct[metric] = round(pooled_noise_pct([values]) / math.sqrt(len(values)), 2)
    return errors_pct


def _mean_log(values: Sequence[float]) -> float:
    return math.fsum(map(math.log, values)) / len(values)


@lru_cache(maxsize=4096)
def t_quantile(tail: float, freedom: float) -> float:
    if math.isinf(freedom):
        return -NormalDist().inv_cdf(tail)
    from scipy.special import stdtrit  # slow to import, and `plan` does not need it

    return -float(stdtrit(freedom, tail))
