"""A verdict for each metric of each pair of cells. Tables, sentences, findings and charts only word these."""

import math
from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from orchestrator.analysis.identity import why_different
from orchestrator.analysis.launch_design import Design, Launches
from orchestrator.analysis.policy import QUALITY, SPEED_METRICS, Policy
from orchestrator.analysis.recall import paired_estimate
from orchestrator.analysis.statistics import Estimate, decide
from orchestrator.records.field import Rule
from orchestrator.records.result import BACKEND, FIELDS, RECALL, CellResult, RecallMode, Score, field_of
from orchestrator.records.verdict import STATUS, Compared, Judgement, Pair, Verdict

# The chance of a false alarm is halved between a cell's own test and those of its launch, which halve theirs.
_OWN_TEST_PARTS, _LAUNCH_TEST_PARTS = 2, 4
_PROMPT_BYTES = field_of(CellResult.kv_prompt_bytes)


class Judge:
    """Of one comparison, over whose pairs and metrics the chance of a false alarm is divided."""

    def __init__(self, pairs: Sequence[Pair], policy: Policy, pairs_are_alike: bool = True) -> None:
        """Unless each pair's two sides have the same load, one pair says nothing of another."""
        self.policy, self._pairs_are_alike = policy, pairs_are_alike
        self._pairs = [(base, new) for base, new in pairs if base and new]
        self._designs: dict[str, Design] = {}
        self._figures = Counter(
            metric in SPEED_METRICS for base, new in self._pairs for metric in self.metrics(base, new)
        )
        # The results of a sweep that stopped when it liked must be judged as strictly as it judged them.
        self._interim_checks = max(
            (side.interim_checks or 1 for pair in self._pairs for side in pair), default=1
        )

    def figure(self, base: CellResult, new: CellResult, metric: str) -> Judgement:
        rule, design = self.policy.rules[metric], self._design(metric)
        launches = design.launches(base, new)
        estimates = design.estimates(base, new, launches)
        tests = self._tests(metric)
        if launches.are_paired:  # the narrower of two intervals is taken
            tests *= 2
        has_siblings = self._pairs_are_alike and len(design.siblings(base, new).cells) > 1
        own_tests = tests * _OWN_TEST_PARTS if has_siblings else tests
        judgement = decide(narrowest(estimates, own_tests), rule, own_tests)
        if judgement.is_change or not judgement.is_large or not has_siblings:
            return judgement
        # Fisher's protected test: once its launches are shown to differ, a cell needs no further correction.
        uncorrected = decide(narrowest(estimates, 1), rule, 1)
        if uncorrected.is_change and self._launches_differ(base, new, metric, tests * _LAUNCH_TEST_PARTS):
            return uncorrected
        return judgement

    def _launches_differ(self, base: CellResult, new: CellResult, metric: str, tests: float) -> bool:
        """As this cell does: in the mean of their cells, or in this cell against the others."""
        design = self._design(metric)
        own = design.launches(base, new)
        cells_per_launch = max(1, len(self._pairs) // design.launch_groups)
        if _shows(own, design.mean_estimates(base, new), tests / cells_per_launch):
            return True
        return _shows(own, design.contrast_estimates(base, new), tests)

    def _design(self, metric: str) -> Design:
        if metric not in self._designs:
            self._designs[metric] = Design(self._pairs, metric, self.policy.rules[metric])
        return self._designs[metric]

    def _tests(self, metric: str) -> float:
        return share_of_tests(self._figures, metric) * self._interim_checks

    def quality(self, base: CellResult, new: CellResult) -> list[Judgement]:
        scores = {}
        # The few questions of earlier releases can be set only against each other.
        if base.probe_answers and new.probe_answers and not (base.recall_marks or new.recall_marks):
            scores[RECALL.name] = _recall_scores(base, new)
        for name in sorted(base.eval_scores.keys() & new.eval_scores.keys()):
            scores[eval_metric(name)] = base.eval_scores[name], new.eval_scores[name]
        # Nothing is relative to a score of 0.
        judged = [self._score(metric, *pair) for metric, pair in scores.items() if pair[0].value]
        return [*self.recall(base, new).values(), *judged]

    def recall(self, base: CellResult, new: CellResult) -> dict[RecallMode, Judgement]:
        """Its threshold is in points, where a change is relative to the base."""
        judgements = {}
        for mode in base.recall_marks:
            estimate = paired_estimate(base, new, mode)
            if estimate:
                rule = self.policy.rule_for_score(estimate.metric)
                rule = replace(rule, threshold_pct=rule.threshold_pct / estimate.base)
                judgements[mode] = decide(estimate, rule, self._tests(estimate.metric))
        return judgements

    def backends(self, base: CellResult | None, new: CellResult | None) -> list[Judgement]:
        """All that there is to say of one cell on two backends, or in two sweeps."""
        if not (base and new):
            side = "new" if base else "base"
            return [Judgement(metric=STATUS, verdict="incomparable", reason=f"missing in {side}")]
        difference = why_different(base, new, along=BACKEND)
        if difference:
            return self._incomparable(base, new, difference)
        failure = judge_failure(base, new)
        if base.status != "ok" or new.status != "ok":
            return [failure or _unjudged(base, new)]

        judgements = [failure] if failure else []
        judgements += [self.figure(base, new, metric) for metric in self.metrics(base, new)]
        if base.kv_prompt_bytes and new.kv_prompt_bytes:
            judgements.append(_judge_cache_size(base.kv_prompt_bytes, new.kv_prompt_bytes))
        if QUALITY in self.policy.metrics:
            judgements += self.quality(base, new)
        return judgements or [
            Judgement(metric=STATUS, verdict="incomparable", reason="the two have no metric in common")
        ]

    def metrics(self, base: CellResult, new: CellResult) -> list[str]:
        if base.is_reference:  # it is timed in one launch at most, which settles nothing
            return []
        return self.policy.metrics_for(new, base.per_launch.keys() & new.per_launch.keys())

    def _incomparable(self, base: CellResult, new: CellResult, reason: str) -> list[Judgement]:
        unjudged = Judgement(metric=STATUS, verdict="incomparable", reason=reason)
        fields = [FIELDS[metric] for metric in self.metrics(base, new)]
        side_by_side = [
            replace(unjudged, metric=field.name, base=field.of(base), new=field.of(new)) for field in fields
        ]
        return side_by_side or [unjudged]

    def _score(self, metric: str, base: Score, new: Score) -> Judgement:
        rule = self.policy.rule_for_score(metric)
        errors = [
            score.value * rule.noise_pct / 100 if score.error is None else score.error
            for score in (base, new)
        ]
        estimate = Estimate(
            metric=metric,
            base=base.value,
            new=new.value,
            error=math.hypot(*errors) / abs(base.value),
            freedom=math.inf,
            is_logarithmic=False,
        )
        return decide(estimate, rule, self._tests(metric))


def share_of_tests(figures: Counter[bool], metric: str) -> float:
    """Speed gets half of the chance of a false alarm. `figures` are counted by whether they are of speed."""
    kinds = max(1, len(+figures))
    return kinds * max(1, figures[metric in SPEED_METRICS])


def narrowest(estimates: Sequence[Estimate], tests: float) -> Estimate:
    return min(estimates, key=lambda estimate: estimate.margin(tests))


def _shows(cell: Launches, estimates: Sequence[Estimate], tests: float) -> bool:
    """Whether one of them shows a change in the cell's direction."""
    direction = math.copysign(1, cell.change)
    return any(direction * math.log(found.new / found.base) > found.margin(tests) for found in estimates)


def compare(pairs: Sequence[Pair], policy: Policy) -> list[Compared]:
    judge = Judge(pairs, policy)
    return [Compared(base, new, judge.backends(base, new)) for base, new in pairs]


def _judge_cache_size(base_bytes: int, new_bytes: int) -> Judgement:
    exact = Estimate(metric=_PROMPT_BYTES.name, base=base_bytes, new=new_bytes, error=0, freedom=math.inf)
    return decide(exact, Rule(higher_is_better=False, threshold_pct=2, noise_pct=0), tests=1)


def judge_failure(base: CellResult, new: CellResult) -> Judgement | None:
    """A regression that has no figure: what worked now fails through the engine, or meets no limit."""
    if base.status == "ok" and new.fails_through_the_engine:
        return replace(_unjudged(base, new), verdict="regressed")
    found = base.searched_for
    if found and found.of(base) and new.status == "ok" and not found.of(new):
        return Judgement(metric=found.name, base=found.of(base), verdict="regressed", reason=new.note)
    return None


def _unjudged(base: CellResult, new: CellResult) -> Judgement:
    """For a pair with a side that is not `ok`."""
    side, result = ("new", new) if new.status != "ok" else ("base", base)
    verdict: Verdict = "inconclusive" if result.is_broken else "incomparable"
    reason = f"{side} is {result.status}: {result.reason or 'it did not run'}"
    return Judgement(metric=STATUS, verdict=verdict, reason=reason)


def eval_metric(score_name: str) -> str:
    return f"eval/{score_name}"


def _recall_scores(base: CellResult, new: CellResult) -> tuple[Score, Score]:
    if base.probe_answers == new.probe_answers:  # no doubt is left
        same = Score(base.retrieval_accuracy or 0.0, 0)
        return same, same
    return _recall_score(base), _recall_score(new)


def _recall_score(result: CellResult) -> Score:
    accuracy, questions = result.retrieval_accuracy or 0.0, len(result.probe_answers)
    smoothed = (accuracy * questions + 1) / (questions + 2)  # all or none right is no certainty
    return Score(accuracy, math.sqrt(smoothed * (1 - smoothed) / (questions + 2)))
