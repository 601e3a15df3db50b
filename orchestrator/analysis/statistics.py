"""Whether two figures differ. The launch is the replicate: rounds within one agree too well.

An interval speaks for this hardware and workload on this day. It cannot show that the cause is the version.
"""

import math
from functools import lru_cache
from statistics import NormalDist

from msgspec import Struct

from orchestrator.records.field import Rule
from orchestrator.records.verdict import Judgement, Verdict

FALSE_ALARMS = 0.01  # the chance of any false `regressed` or `improved` in a whole comparison
PLAIN_COVERAGE = 0.90  # two one-sided tests at 5%, as is usual for showing equivalence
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

    def margin(self, tests: float) -> float:
        """What a change must exceed, in the unit of `error`."""
        return critical_value(tests, self.freedom) * self.error


def decide(estimate: Estimate, rule: Rule, tests: float) -> Judgement:
    """Every verdict on a figure comes from here. It may raise one in `tests` of all false alarms."""
    corrected = critical_value(tests, estimate.freedom)
    plain = t_quantile((1 - PLAIN_COVERAGE) / 2, estimate.freedom)
    change_pct = estimate.change_pct()
    low_pct, high_pct = estimate.change_pct(-corrected), estimate.change_pct(corrected)
    plain_low_pct, plain_high_pct = estimate.change_pct(-plain), estimate.change_pct(plain)
    least_loss_pct, most_loss_pct = sorted([rule.loss_pct(plain_low_pct), rule.loss_pct(plain_high_pct)])
    is_large = abs(change_pct) > rule.threshold_pct
    looks_worse = rule.loss_pct(change_pct) > rule.threshold_pct
    no_worse, no_better = most_loss_pct < rule.threshold_pct, least_loss_pct > -rule.threshold_pct

    verdict: Verdict = "inconclusive"
    if is_large and (low_pct > 0 or high_pct < 0):
        verdict = "regressed" if looks_worse else "improved"
    elif no_worse and no_better:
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
        error_pct=100 * estimate.error,
        plain_low_pct=plain_low_pct,
        plain_high_pct=plain_high_pct,
        is_large=is_large,
        looks_worse=looks_worse,
        is_likely_worse=looks_worse and least_loss_pct > 0,
        is_clearly_worse=least_loss_pct > rule.threshold_pct,
        no_worse=no_worse,
        no_better=no_better,
    )


def log_change(change_pct: float | None) -> float:
    """Shares of a change add up on this scale."""
    return math.log1p(max(change_pct or 0, -99.999) / 100)


def critical_value(tests: float, freedom: float) -> float:
    """The standard errors that a change must exceed, by Bonferroni's correction."""
    return t_quantile(FALSE_ALARMS / tests / 2, freedom)


@lru_cache(maxsize=4096)
def t_quantile(tail: float, freedom: float) -> float:
    if math.isinf(freedom):
        return -NormalDist().inv_cdf(tail)
    from scipy.special import stdtrit  # slow to import, and `plan` does not need it

    return -float(stdtrit(freedom, tail))
