"""A sweep's answer in words: where each compression pays, and where two backends cross."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean

from msgspec.structs import replace

from orchestrator.analysis.curves import Curve, Point, backend_comparisons, backend_curves, compression_curves
from orchestrator.analysis.efficiency import with_costs
from orchestrator.analysis.findings import annotate
from orchestrator.analysis.identity import AXES, position_on, why_different
from orchestrator.analysis.kv_findings import compression_not_applied, quality_drop
from orchestrator.analysis.ladders import ladders, serving_bounds
from orchestrator.analysis.naming import further_axes
from orchestrator.analysis.pairing import compression_pairs
from orchestrator.analysis.policy import Policy
from orchestrator.analysis.rate_sentences import about_a_press, about_bounds
from orchestrator.analysis.realism import caveat_on_speed, why_acceptance_differs
from orchestrator.analysis.recall import paired_marks
from orchestrator.analysis.recommendation import recommend
from orchestrator.analysis.stopping import LEAST_LAUNCHES_FOR_ALARM
from orchestrator.analysis.subject import has_finding
from orchestrator.records.field import Field
from orchestrator.records.method import UNCOMPRESSED
from orchestrator.records.result import BACKEND, COMPRESSION_METHOD, INPUT_LEN, MODEL, CellResult
from orchestrator.records.sweep import SweepResults
from orchestrator.records.verdict import Pair
from orchestrator.text import counted

_line_of = position_on([axis for axis in AXES if axis is not INPUT_LEN])


def with_conclusions(sweep: SweepResults, policy: Policy) -> SweepResults:
    """With its findings too, which the sentences draw on."""
    cells = with_costs(annotate(sweep.cells, policy), sweep.gpu_hour_price)
    cells, recommendations = recommend(cells, policy, sweep.gpu_hour_price)
    sweep = replace(sweep, cells=cells)
    further = further_axes(sweep.cells)
    broken = [new for base, new in compression_pairs(sweep.cells) if base.status == "ok" and new.is_broken]
    broken_by_line = defaultdict(list)
    for result in broken:
        broken_by_line[_line_of(result)].append(result)
    curves = compression_curves(sweep.cells, policy)
    sentences = [
        _about_compression(curve, further, broken_by_line[_line_of(curve.new)])
        for curve in curves
        if not curve.new.is_bound
    ]
    sentences += _not_claimed(compression_pairs(sweep.cells), COMPRESSION_METHOD, further)
    bounds = serving_bounds(curves)
    for ladder in ladders(sweep.cells, policy):
        sentences.append(
            f"{_subject(ladder.base, [MODEL, BACKEND], further)}: {about_a_press(ladder, bounds)}"
        )
    for found in bounds:
        sentences.append(f"{_subject(found.base, [MODEL, BACKEND], further)}: {about_bounds(found)}")
    for comparison in backend_comparisons(sweep):
        sentences += [_about_backends(curve, further) for curve in backend_curves(comparison, policy)]
        sentences += _not_compared(comparison)
        sentences += _not_claimed(comparison, BACKEND, further)
    return replace(sweep, conclusions=recommendations + sentences)


def _about_compression(curve: Curve, further: list[Field], broken: list[CellResult]) -> str:
    """`broken` are the lengths at which the method has no figure, though the uncompressed cache has."""
    method = str(curve.new.compression_method)
    subject = _subject(curve.new, [MODEL, BACKEND], further)
    has_dropped = any(has_finding(point.new, quality_drop) for point in curve.points)
    if any(has_finding(point.new, compression_not_applied) for point in curve.points):
        answer = "The engine did not apply it, so this says nothing about the method."
    else:
        may_pay = [point for point in curve.points if not point.judgement.no_better]
        answer = _where_it_pays(curve.points, _catches(curve, broken, has_dropped)) + _unsettled(
            method, may_pay
        )
    answer = f"{answer} {caveat_on_speed(curve.new)}".strip()
    return f"{subject}: {method} {_speeds(curve, 'no compression')}. {answer} {_quality(curve, has_dropped)}"


def _about_backends(curve: Curve, further: list[Field]) -> str:
    backend = curve.new.backend
    subject = _subject(curve.new, [MODEL, COMPRESSION_METHOD], further)
    scores = [judgement for point in curve.points for judgement in curve.judge.quality(point.base, point.new)]
    has_dropped = any(judgement.verdict == "regressed" for judgement in scores)
    answer = _which_is_faster(curve) + _unsettled(backend, curve.points)
    for name, of_base in ((curve.base.backend, True), (backend, False)):
        if _misses_limits(curve, of_base):
            answer += f" {name} {_misses_limits(curve, of_base)}."
    answer = f"{answer} {caveat_on_speed(curve.new)}".strip()
    return (
        f"{subject}: {backend} {_speeds(curve, curve.base.backend)}. {answer} {_quality(curve, has_dropped)}"
    )


def _not_compared(comparison: Sequence[Pair]) -> list[str]:
    """For two backends that both ran, but in no cell alike."""
    differences = defaultdict(list)
    for base, new in comparison:
        if base and new and base.status == new.status == "ok":
            differences[base.backend, new.backend].append(why_different(base, new, along=BACKEND))
    return [
        f"{new_backend} cannot be compared with {base_backend}: {found[0]}."
        for (base_backend, new_backend), found in differences.items()
        if all(found)
    ]


def _not_claimed(pairs: Sequence[Pair], along: Field, further: list[Field]) -> list[str]:
    """For the pairs that their curve leaves out, although they are alike."""
    named_by = [axis for axis in (MODEL, BACKEND, COMPRESSION_METHOD) if axis is not along]
    sentences = []
    for base, new in pairs:
        reason = base and new and not why_different(base, new, along) and why_acceptance_differs([base, new])
        if new and reason:
            length = f" at {new.input_len:,} input tokens" if new.input_len else ""
            subject = _subject(new, named_by, further)
            sentences.append(f"{subject}: no speed-up is given for {along.of(new)}{length}: {reason}.")
    return sentences


def _subject(result: CellResult, named_by: list[Field], further: list[Field]) -> str:
    parts = [field.of(result) for field in named_by if field.of(result) not in (UNCOMPRESSED, None)]
    parts += [
        f"{axis.name}={axis.of(result)}" for axis in further if not axis.key or axis.of(result) is not None
    ]
    return " ".join(parts)


def _speeds(curve: Curve, base: str) -> str:
    if curve.new.input_len:
        figures = ", ".join(f"{point.speedup:.2f}x at {point.length:,}" for point in curve.points)
        figures += " input tokens"
    else:
        figures = ", ".join(f"{point.speedup:.2f}x" for point in curve.points)
    return f"has {figures} ({curve.measure}, against {base})"


def _where_it_pays(points: list[Point], catches: list[str]) -> str:
    gains = [point for point in points if point.judgement.verdict == "improved"]
    if not gains:
        is_ruled_out = all(point.judgement.no_better for point in points)
        claim = "It does not pay" if is_ruled_out else "It is not shown to pay"
        claim += " at any of these lengths"
        return ", and ".join([claim, *catches]) + "."
    if gains[-1] is not points[-1]:
        lengths = ", ".join(f"{point.length or 0:,}" for point in gains)
        claim = f"It pays only at {lengths} input tokens"
    else:
        first = len(points) - 1
        while first and points[first - 1].judgement.verdict == "improved":
            first -= 1
        length = points[first].length
        claim = f"It pays from {length:,} input tokens" if length else "It pays"
    return f"{claim}, but {' and '.join(catches)}." if catches else f"{claim}."


def _catches(curve: Curve, broken: list[CellResult], has_quality_dropped: bool) -> list[str]:
    catches = []
    for status, outcome in (("failed", "it failed"), ("invalid", "it could not be measured")):
        lengths = sorted(result.input_len or 0 for result in broken if result.status == status)
        if lengths:
            catches.append(f"{outcome} at {', '.join(f'{length:,}' for length in lengths)} tokens")
    if _misses_limits(curve):
        catches.append(f"it {_misses_limits(curve)}")
    if has_quality_dropped:
        catches.append("quality dropped")
    return catches


def _misses_limits(curve: Curve, of_base: bool = False) -> str:
    sides = [point.base if of_base else point.new for point in curve.points]
    missing = [side for side in sides if not side.meets_limits]
    lengths = ", ".join(f"{side.input_len:,}" for side in missing if side.input_len)
    if not missing:
        return ""
    return f"misses the limits at {lengths} tokens" if lengths else "misses the limits"


def _which_is_faster(curve: Curve) -> str:
    def leader(point: Point) -> str:
        return curve.new.backend if point.judgement.verdict == "improved" else curve.base.backend

    settled = [point for point in curve.points if point.judgement.is_change]
    if not settled:
        return "Neither is shown to be faster."
    crossings = [
        f"{leader(left)} leads up to about {_crossing(left, right):,} input tokens, then {leader(right)}"
        for left, right in pairwise(settled)
        if leader(left) != leader(right)
    ]
    if crossings:
        return f"They cross: {'; '.join(crossings)}."
    return f"Where they clearly differ, {leader(settled[0])} is faster."


def _crossing(left: Point, right: Point) -> int:
    """Interpolated on logarithmic axes, to two digits."""
    along = math.log(left.speedup) / math.log(left.speedup / right.speedup)
    length = (left.length or 1) ** (1 - along) * (right.length or 1) ** along
    return int(float(f"{length:.2g}"))


def _unsettled(name: str, points: list[Point]) -> str:
    doubtful = [
        point for point in points if point.judgement.verdict == "inconclusive" and point.judgement.is_large
    ]
    if not doubtful:
        return ""
    gaps = []
    for point in doubtful:
        gap = f"{abs(point.speedup - 1):.0%} {'faster' if point.speedup > 1 else 'slower'}"
        gaps.append(f"{gap} at {point.length:,} tokens" if point.length else gap)
    launches = min(side.launches or 1 for point in doubtful for side in (point.base, point.new))
    too_few = "one launch is" if launches == 1 else f"{launches} launches are"
    has_fixed_launches = (doubtful[0].new.interim_checks or 1) == 1
    remedy = "; raise `launches`" if has_fixed_launches else ""
    if launches < LEAST_LAUNCHES_FOR_ALARM and not has_fixed_launches:
        remedy = "; raise `compare.budget_s`"
    return f" {name} was {' and '.join(gaps)}, but {too_few} too few to be sure{remedy}."


def _quality(curve: Curve, has_dropped: bool) -> str:
    parts = _recalls(curve)
    recalls = [
        (point.base.retrieval_accuracy, point.new.retrieval_accuracy)
        for point in curve.points
        if point.base.retrieval_accuracy is not None and point.new.retrieval_accuracy is not None
    ]
    if recalls and not parts:  # the few questions of an earlier release
        base_recall, new_recall = map(fmean, zip(*recalls, strict=True))
        parts.append(f"recall {new_recall:.0%} against {base_recall:.0%}")
    base, new = curve.points[-1].base, curve.points[-1].new
    for name in sorted(base.eval_scores.keys() & new.eval_scores.keys()):
        parts.append(f"{name} {new.eval_scores[name]:.2f} against {base.eval_scores[name]:.2f}")
    if not parts:
        return "Quality not measured."
    return f"{'Quality dropped' if has_dropped else 'Quality'}: {'; '.join(parts)}."


def _recalls(curve: Curve) -> list[str]:
    points = f"{curve.judge.policy.quality_threshold_pct:g} points"
    parts = []
    for point in curve.points:
        judgement = curve.judge.recall(point.base, point.new).get("known")
        if not judgement:
            continue
        outcome = "not ruled out"
        if judgement.no_worse:
            outcome = "ruled out"
        elif judgement.is_clearly_worse:
            outcome = "shown"
        length = f" at {point.length:,} tokens" if point.length else ""
        items = counted(len(paired_marks(point.base, point.new, "known")), "item")
        figures = f"recall {judgement.new:.0%} against {judgement.base:.0%}{length}"
        parts.append(f"{figures} ({items}, a loss of {points} {outcome})")
    return parts
