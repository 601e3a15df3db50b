"""A verdict for each metric of each pair of cells."""

import math
import re
from collections.abc import Iterator, Sequence
from statistics import NormalDist
from typing import Any

from msgspec import Struct

from orchestrator.analysis.grouping import per_launch
from orchestrator.analysis.pairing import Pair, why_incomparable
from orchestrator.analysis.policy import QUALITY, Policy
from orchestrator.analysis.statistics import (
    FALSE_ALARMS,
    PLAIN_COVERAGE,
    RULES,
    Verdict,
    change,
    lower_is_better,
)
from orchestrator.results.fields import Row

STATUS = "status"  # stands for the metric when a pair has no figures to compare
_THROUGH_THE_ENGINE = re.compile(
    r"the engine |the server does not generate|\d+ of \d+ requests failed: (?!the system "
    r"clock|cannot connect|HTTP 4(01|03|29))"
)


class Judgement(Struct, frozen=True, kw_only=True):
    metric: str
    base: float | None = None
    new: float | None = None
    change_pct: float | None = None
    low_pct: float | None = None
    high_pct: float | None = None
    verdict: Verdict
    reason: str | None = None
    no_worse: bool = False  # a regression past the threshold is ruled out


class Compared(Struct, frozen=True):
    base: Row | None
    new: Row | None
    judgements: list[Judgement]

    @property
    def regressed(self) -> list[Judgement]:
        return [judgement for judgement in self.judgements if judgement.verdict == "regressed"]


def compare(pairs: Sequence[Pair], policy: Policy) -> list[Compared]:
    # The rows of a sweep that stopped when it liked must be judged as strictly as it judged them.
    metrics = [_metrics(base, new, policy) if base and new else [] for base, new in pairs]
    looks = max((row["looks"] or 1 for pair in pairs for row in pair if row), default=1)
    tests = max(1, sum(map(len, metrics))) * looks
    return [
        Compared(base, new, list(_judge(base, new, names, policy, tests)))
        for (base, new), names in zip(pairs, metrics, strict=True)
    ]


def fails_through_the_engine(row: Row) -> bool:
    return row["status"] in ("failed", "invalid") and bool(_THROUGH_THE_ENGINE.match(row["reason"] or ""))


def _metrics(base: Row, new: Row, policy: Policy) -> list[str]:
    return policy.metrics_for(
        new.get("rate"), [metric for metric in RULES if per_launch(base, metric) and per_launch(new, metric)]
    )


def _judge(
    base: Row | None, new: Row | None, metrics: list[str], policy: Policy, tests: int
) -> Iterator[Judgement]:
    if not (base and new):
        yield Judgement(
            metric=STATUS, verdict="incomparable", reason=f"missing in {'new' if base else 'base'}"
        )
    elif reason := why_incomparable(base, new):
        for metric in metrics or [STATUS]:
            values = {"base": base[metric], "new": new[metric]} if metrics else {}
            yield Judgement(metric=metric, **values, verdict="incomparable", reason=reason)
    elif base["status"] != "ok" or new["status"] != "ok":
        side, row = ("new", new) if new["status"] != "ok" else ("base", base)
        verdict: Verdict = "incomparable" if row["status"] in ("skipped", "planned") else "inconclusive"
        if base["status"] == "ok" and fails_through_the_engine(new):
            verdict = "regressed"
        yield Judgement(
            metric=STATUS,
            verdict=verdict,
            reason=f"{side} is {row['status']}: {row['reason'] or 'it did not run'}",
        )
    else:
        if base["max_rate"] and not new["max_rate"]:
            yield Judgement(metric="max_rate", base=base["max_rate"], verdict="regressed", reason=new["note"])
        for metric in metrics:
            rule = policy.rule_for(metric, base, new)
            found = change(per_launch(base, metric), per_launch(new, metric), rule, tests)
            figures = {
                name: getattr(found, name)
                for name in ("base", "new", "change_pct", "low_pct", "high_pct", "verdict", "no_worse")
            }
            yield Judgement(metric=metric, **figures)
        quality = (
            list(_quality(base, new, policy.quality_threshold_pct, tests))
            if QUALITY in policy.metrics
            else []
        )
        yield from quality
        if not metrics and not quality:
            yield Judgement(metric=STATUS, verdict="incomparable", reason="the two have no metric in common")


def _quality(base: Row, new: Row, threshold_pct: float, tests: int) -> Iterator[Judgement]:
    if base["retrieval_accuracy"] and new["retrieval_accuracy"] is not None:
        scores = []
        for row in (base, new):
            asked, accuracy = len(row["probe_answers"]), row["retrieval_accuracy"]
            smoothed = (accuracy * asked + 1) / (asked + 2)  # all or none right is no certainty
            scores.append([accuracy, math.sqrt(smoothed * (1 - smoothed) / (asked + 2))])
        same = base["probe_answers"] == new["probe_answers"]
        yield _score_change(
            "retrieval_accuracy",
            *([[scores[0][0], 0]] * 2 if same else scores),
            threshold_pct=threshold_pct,
            tests=tests,
        )
    for name in sorted(base["eval_scores"].keys() & new["eval_scores"].keys()):
        if base["eval_scores"][name][0] and None not in (
            *base["eval_scores"][name],
            *new["eval_scores"][name],
        ):
            yield _score_change(
                f"eval/{name}",
                base["eval_scores"][name],
                new["eval_scores"][name],
                threshold_pct=threshold_pct,
                tests=tests,
            )


def _score_change(
    metric: str, base: list[float], new: list[float], *, threshold_pct: float, tests: int
) -> Judgement:
    """Each side is a score and its standard error over the items."""
    change_pct, error_pct = 100 * (new[0] / base[0] - 1), 100 * math.hypot(base[1], new[1]) / base[0]
    half, plain_half = (
        -NormalDist().inv_cdf(tail / 2) * error_pct for tail in (FALSE_ALARMS / tests, 1 - PLAIN_COVERAGE)
    )
    verdict: Verdict = "inconclusive"
    if abs(change_pct) > max(half, threshold_pct):
        verdict = "improved" if (change_pct > 0) != lower_is_better(metric) else "regressed"
    elif abs(change_pct) + plain_half < threshold_pct:
        verdict, half = "unchanged", plain_half
    interval: dict[str, Any] = {
        "change_pct": change_pct,
        "low_pct": change_pct - half,
        "high_pct": change_pct + half,
    }
    return Judgement(metric=metric, base=base[0], new=new[0], **interval, verdict=verdict)
