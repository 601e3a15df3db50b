"""Which metrics a comparison looks at, by which rules, and when it has seen enough launches."""

import math
from collections.abc import Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from orchestrator.analysis.statistics import RULES, Rule, change
from orchestrator.config.schema import Compare
from orchestrator.errors import UsageError, unknown
from orchestrator.results.fields import Row

QUALITY = "quality"
DEFAULT_METRICS = (
    "output_throughput",
    "mean_ttft_ms",
    "p99_ttft_ms",
    "mean_tpot_ms",
    "p99_tpot_ms",
    "kv_capacity_tokens",
    QUALITY,
)
LEAST_LAUNCHES = 2
LEAST_LAUNCHES_FOR_ALARM = 3  # with fewer, an engine far noisier than we assume would go unnoticed
Figures = Mapping[str, float]  # of one launch


class Policy(Struct, frozen=True):
    rules: dict[str, Rule]
    metrics: tuple[str, ...]
    chosen: bool  # the user named the metrics
    only_regressions: bool
    quality_threshold_pct: float

    def rule_for(self, metric: str, *rows: Row) -> Rule:
        """A single launch shows no spread, but its rounds may show more noise than the rule assumes."""
        seen_pct = math.hypot(*(row["round_error_pct"].get(metric, 0) for row in rows)) / math.sqrt(len(rows))
        rule = self.rules[metric]
        return replace(rule, noise_pct=seen_pct) if seen_pct > rule.noise_pct else rule

    def metrics_for(self, rate: object, known: Sequence[str]) -> list[str]:
        """`known` are the metrics that both sides have."""
        metrics = self.metrics
        if not self.chosen and rate == "search":  # latencies at two different rates say nothing
            metrics = ("max_rate", "kv_capacity_tokens")
        elif not self.chosen and "output_throughput" not in known:  # some tools save only this throughput
            metrics = ("request_throughput", *metrics)
        return [metric for metric in metrics if metric in known]

    def is_decided(self, base: Sequence[Figures], new: Sequence[Figures], rate: object, tests: int) -> bool:
        """`tests` counts every look that the sweep may take, so stopping early adds no false alarms."""
        if len(new) < LEAST_LAUNCHES:
            return False
        for metric in self.metrics_for(rate, [name for name in base[-1] if name in new[-1]]):
            before, after = ([launch[metric] for launch in side if metric in launch] for side in (base, new))
            found = change(before, after, self.rules[metric], tests)
            if self.only_regressions and found.no_worse:
                continue
            if found.verdict != "unchanged" and (
                found.verdict == "inconclusive" or len(new) < LEAST_LAUNCHES_FOR_ALARM
            ):
                return False
        return True


def policy_for(settings: Compare) -> Policy:
    for metric in (*(settings.metrics or ()), *settings.thresholds_pct, *settings.noise_pct):
        if metric not in (*RULES, QUALITY):
            raise unknown("metric under `compare`:", metric, (*RULES, QUALITY))
    if QUALITY in settings.noise_pct:
        raise UsageError(
            "compare.noise_pct.quality does not apply: a score has its own standard error; remove it"
        )
    rules = {
        metric: replace(
            rule,
            threshold_pct=settings.thresholds_pct.get(metric, rule.threshold_pct),
            noise_pct=settings.noise_pct.get(metric, rule.noise_pct),
        )
        for metric, rule in RULES.items()
    }
    metrics = settings.metrics or (*DEFAULT_METRICS, *["startup_s"] * settings.startup)
    return Policy(
        rules,
        metrics,
        bool(settings.metrics),
        settings.question == "regressions",
        settings.thresholds_pct.get(QUALITY, 5),
    )
