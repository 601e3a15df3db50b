"""Whether two sets of launches differ. The launch is the replicate: rounds within one agree too well.

An interval speaks for this hardware and workload on this day. It cannot show that the cause is the version.
"""

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from statistics import fmean, stdev
from typing import Literal

from msgspec import Struct

FALSE_ALARMS = 0.01  # the chance of any false `regressed` or `improved` in a whole comparison
PLAIN_COVERAGE = 0.90  # two one-sided tests at 5%, as is usual for showing equivalence
FLOOR_DEGREES_OF_FREEDOM = 8  # the assumed noise is trusted as if so many launches had shown it

Verdict = Literal["regressed", "improved", "unchanged", "inconclusive", "incomparable"]


class Rule(Struct, frozen=True):
    higher_is_better: bool
    threshold_pct: float
    noise_pct: float  # the least standard deviation between launches that we assume


class Change(Struct, frozen=True, kw_only=True):
    """Relative to base. The interval is the corrected one, except where the plain one gave the verdict."""

    base: float
    new: float
    change_pct: float
    low_pct: float
    high_pct: float
    verdict: Verdict
    no_worse: bool  # the plain interval rules out a regression past the threshold


_THROUGHPUT, _TTFT, _TPOT = Rule(True, 3, 1.3), Rule(False, 12, 4), Rule(False, 5, 1.3)
RULES = {
    "output_throughput": _THROUGHPUT,
    "mean_ttft_ms": _TTFT,
    "p99_ttft_ms": Rule(False, 15, 5),
    "mean_tpot_ms": _TPOT,
    "p99_tpot_ms": Rule(False, 8, 2.5),
    "kv_capacity_tokens": Rule(True, 2, 0.3),
    "max_rate": Rule(True, 10, 3),
    "mean_e2el_ms": _TPOT,
    "request_throughput": _THROUGHPUT,
    "startup_s": Rule(False, 20, 7),
}


def change(base: Sequence[float], new: Sequence[float], rule: Rule, tests: int) -> Change:
    """Each value is one launch's, and positive. `tests` is how many such intervals are looked at."""
    logs = [[math.log(value) for value in side] for side in (base, new)]
    means = [fmean(side) for side in logs]
    freedom = len(base) + len(new) - 2
    squares = sum((value - mean) ** 2 for side, mean in zip(logs, means, strict=True) for value in side)
    noise = max(math.sqrt(squares / freedom) if freedom else 0, rule.noise_pct / 100)
    error = noise * math.sqrt(1 / len(base) + 1 / len(new))
    shift = means[1] - means[0]

    def interval_pct(outside: float) -> tuple[float, float]:
        half = t_quantile(outside / 2, freedom + FLOOR_DEGREES_OF_FREEDOM) * error
        return 100 * math.expm1(shift - half), 100 * math.expm1(min(shift + half, 100))

    change_pct, threshold = 100 * math.expm1(shift), rule.threshold_pct
    (low, high), (plain_low, plain_high) = (
        interval_pct(FALSE_ALARMS / tests),
        interval_pct(1 - PLAIN_COVERAGE),
    )
    verdict: Verdict = "inconclusive"
    if (low > 0 or high < 0) and abs(change_pct) > threshold:
        verdict = "improved" if (shift > 0) == rule.higher_is_better else "regressed"
    elif -threshold < plain_low and plain_high < threshold:
        verdict, low, high = "unchanged", plain_low, plain_high
    return Change(
        base=math.exp(means[0]),
        new=math.exp(means[1]),
        change_pct=change_pct,
        low_pct=low,
        high_pct=high,
        verdict=verdict,
        no_worse=-threshold < plain_low if rule.higher_is_better else plain_high < threshold,
    )


def spread(launches: Sequence[float], rule: Rule) -> float:
    """The factor by which a 95% interval of their mean reaches either way."""
    logs = [math.log(value) for value in launches]
    noise = max(stdev(logs) if len(logs) > 1 else 0, rule.noise_pct / 100)
    return math.exp(
        t_quantile(0.025, len(logs) - 1 + FLOOR_DEGREES_OF_FREEDOM) * noise / math.sqrt(len(logs))
    )


def round_errors_pct(rounds: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """The standard error of one launch's figures. Another launch would differ by this much at least."""
    return {
        metric: round(100 * stdev(math.log(one[metric]) for one in rounds) / math.sqrt(len(rounds)), 2)
        for metric in RULES
        if len(rounds) > 1 and all(one.get(metric, 0) > 0 for one in rounds)
    }


@lru_cache(maxsize=4096)
def t_quantile(tail: float, freedom: int) -> float:
    from scipy.special import stdtrit  # slow to import, and `plan` does not need it

    return -float(stdtrit(freedom, tail))


def lower_is_better(score_name: str) -> bool:
    return "perplexity" in score_name or "bits_per_byte" in score_name
