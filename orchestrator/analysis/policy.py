"""Which metrics a comparison looks at, and by which rules."""

import re
from collections.abc import Container

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from orchestrator.errors import UsageError, unknown
from orchestrator.records.config import Compare
from orchestrator.records.field import Rule
from orchestrator.records.result import (
    MAX_RATE,
    MAX_USERS,
    MEAN_E2EL,
    OUTPUT_THROUGHPUT,
    RULES,
    STARTUP,
    CellResult,
    fields_of,
)
from orchestrator.records.sweep import SweepResults

QUALITY = "quality"  # stands for recall and every lm-eval score
QUALITY_THRESHOLD_PCT = 5
SCORE_NOISE_PCT = 1  # for a score that comes without a standard error, such as perplexity
_LOWER_IS_BETTER = re.compile(r"perplexity|bits_per_byte|/(ter|wer|cer|brier_score|ppl|bpb)(/|$)")
_REQUEST_THROUGHPUT, _KV_CAPACITY = fields_of(CellResult.request_throughput, CellResult.kv_capacity_tokens)
_DEFAULT_FIELDS = fields_of(
    CellResult.output_throughput,
    CellResult.mean_ttft_ms,
    CellResult.p99_ttft_ms,
    CellResult.mean_tpot_ms,
    CellResult.p99_tpot_ms,
    CellResult.kv_capacity_tokens,
)
SPEED_METRICS = {
    field.name for field in (OUTPUT_THROUGHPUT, _REQUEST_THROUGHPUT, MAX_RATE, MAX_USERS, MEAN_E2EL)
}
DEFAULT_METRICS = (*(field.name for field in _DEFAULT_FIELDS), QUALITY)


class Policy(Struct, frozen=True, kw_only=True):
    rules: dict[str, Rule]
    metrics: tuple[str, ...]
    are_metrics_chosen: bool  # by the user
    only_regressions: bool
    compares_models: bool
    quality_threshold_pct: float

    def rule_for_score(self, name: str) -> Rule:
        lower_is_better = _LOWER_IS_BETTER.search(name)
        return Rule(
            higher_is_better=not lower_is_better,
            threshold_pct=self.quality_threshold_pct,
            noise_pct=SCORE_NOISE_PCT,
        )

    def metrics_for(self, result: CellResult, known: Container[str]) -> list[str]:
        """`known` are the metrics that both sides have."""
        metrics = self.metrics
        if not self.are_metrics_chosen:
            if result.searched_for:  # latencies at two different loads say nothing
                metrics = (result.searched_for.name, _KV_CAPACITY.name)
            elif OUTPUT_THROUGHPUT.name not in known:  # some tools save only the other throughput
                metrics = (_REQUEST_THROUGHPUT.name, *metrics)
        return [metric for metric in metrics if metric in known]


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
            is_noise_given=metric in settings.noise_pct,
        )
        for metric, rule in RULES.items()
    }
    defaults = (*DEFAULT_METRICS, STARTUP.name) if settings.startup else DEFAULT_METRICS
    return Policy(
        rules=rules,
        metrics=settings.metrics or defaults,
        are_metrics_chosen=bool(settings.metrics),
        only_regressions=settings.question == "regressions",
        compares_models=settings.models,
        quality_threshold_pct=settings.thresholds_pct.get(QUALITY, QUALITY_THRESHOLD_PCT),
    )


def own_policy(stored: SweepResults, given: Compare, typed: Container[str] = ()) -> Policy:
    """By the settings that the sweep ran with, except for the keys of `given` that the user has `typed`."""
    own = {key: value for key, value in stored.compare.items() if key not in typed}
    return policy_for(msgspec.convert(msgspec.to_builtins(given) | own, Compare))
