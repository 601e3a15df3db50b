"""When a pair of cells has had enough launches."""

from collections.abc import Mapping, Sequence

from orchestrator.analysis.policy import Policy
from orchestrator.analysis.statistics import decide, estimate_from_launches

LEAST_LAUNCHES = 2
LEAST_LAUNCHES_FOR_ALARM = 3  # with fewer, an engine far noisier than we assume would go unnoticed
Figures = Mapping[str, float]  # of one launch, by metric


def is_decided(
    base: Sequence[Figures], new: Sequence[Figures], policy: Policy, rate: object, tests: int
) -> bool:
    """`tests` counts every interim check that the sweep may make, so stopping early adds no false alarms."""
    if len(new) < LEAST_LAUNCHES:
        return False
    for metric in policy.metrics_for(rate, base[-1].keys() & new[-1].keys()):
        rule = policy.rules[metric]
        before = [launch[metric] for launch in base if metric in launch]
        after = [launch[metric] for launch in new if metric in launch]
        judgement = decide(estimate_from_launches(metric, before, after, rule), rule, tests)
        if policy.only_regressions and judgement.no_worse:
            continue
        if judgement.verdict == "inconclusive":
            return False
        if judgement.is_change and len(new) < LEAST_LAUNCHES_FOR_ALARM:
            return False
    return True
