"""The answer to a choice, in words and in the fields `best` and `pareto`."""

from collections.abc import Sequence

from msgspec.structs import replace

from orchestrator.analysis.choice import Ranking, Rival, choice_axes, choices, pareto_front, per_device, rank
from orchestrator.analysis.identity import BASIC_AXES, lines_along, varying
from orchestrator.analysis.kv_findings import quality_drop
from orchestrator.analysis.naming import further_axes, label
from orchestrator.analysis.policy import Policy
from orchestrator.analysis.realism import caveat_on_speed
from orchestrator.analysis.subject import has_finding
from orchestrator.records.config import Price
from orchestrator.records.field import Field
from orchestrator.records.result import INPUT_LEN, MODEL, CellResult, fields_of
from orchestrator.text import as_text, counted

_IMPLIED = fields_of(CellResult.steady_state, CellResult.file_digest)
_REQUESTS, _CONCURRENCY = fields_of(CellResult.requests, CellResult.concurrency)


def recommend(
    results: Sequence[CellResult], policy: Policy, price: Price
) -> tuple[list[CellResult], list[str]]:
    """Copies with their fields, and a paragraph for each choice."""
    all_choices = choices(results, policy)
    rankings = [rank(candidates, policy, price) for candidates in all_choices]
    best = {id(ranking.leader) for ranking in rankings}
    lines = [line for line in lines_along(results, *choice_axes(policy, with_load=True)) if len(line) > 1]
    on_front = {id(result) for line in lines for result in pareto_front(line)}
    marked = [replace(result, best=id(result) in best, pareto=id(result) in on_front) for result in results]
    axes = [axis for axis in (*BASIC_AXES, *further_axes(results)) if axis not in _IMPLIED]
    paragraphs = []
    for ranking, alternatives in zip(rankings, all_choices, strict=True):
        if ranking.candidates:
            paragraphs.append(_paragraph(ranking, axes))
        elif ranking.unranked:
            paragraphs.append(f"{_subject(alternatives, axes)}: none is recommended. {_unranked(ranking)}")
    return marked, paragraphs


def _subject(candidates: list[CellResult], axes: list[Field]) -> str:
    differing = varying(candidates, axes)
    common = [
        axis
        for axis in axes
        if axis not in differing and (axis in (MODEL, INPUT_LEN) or axis not in BASIC_AXES)
    ]
    return " ".join(filter(None, [label(candidates[0], common), _limits(candidates[0])]))


def _unranked(ranking: Ranking) -> str:
    if not ranking.unranked:
        return ""
    reasons = "; ".join(dict.fromkeys(ranking.unranked))
    return f"{counted(len(ranking.unranked), 'cell')} could not be ranked: {reasons}."


def _paragraph(ranking: Ranking, axes: list[Field]) -> str:
    candidates, leader = ranking.candidates, ranking.leader
    differing = varying(candidates, axes)
    if _CONCURRENCY in differing:
        differing = [axis for axis in differing if axis is not _REQUESTS]

    def name(result: CellResult) -> str:
        return label(result, differing) or result.backend

    subject = _subject(candidates, axes)
    if not leader:
        return (
            f"{subject}: {_none_meets(candidates, name(_nearest(candidates)))} {_unranked(ranking)}".strip()
        )
    claim = "is best"
    if len(candidates) == 1:
        only = (
            "is the only one that can be ranked" if ranking.unranked else "is the only one that was measured"
        )
        claim = "meets the limits" if leader.limits_ms else only
    sentences = [
        f"{subject}: {name(leader)} {claim}, with {_figures(leader, ranking)}{_catch(leader, ranking)}."
    ]
    if ranking.rivals:
        runner_up = ranking.rivals[0]
        sentences.append(f"The runner-up is {name(runner_up.result)}, {_gap(runner_up)}.")
    missing = len(candidates) - 1 - len(ranking.rivals)
    if missing:
        sentences.append(f"{missing} of {len(candidates)} did not meet the limits.")
    if ranking.unmeasured:
        sentences.append(f"{ranking.unmeasured} more could not be measured, and may be better.")
    sentences += filter(None, [_unranked(ranking), caveat_on_speed(leader)])
    if leader.serve_command:
        sentences.append(f"To serve it: {leader.serve_command}")
    return " ".join(sentences)


def _limits(result: CellResult) -> str:
    limits = [
        f"{name.removesuffix('_ms').upper()} {limit_ms:,g} ms" for name, limit_ms in result.limits_ms.items()
    ]
    return f"within {' and '.join(limits)}" if limits else ""


def _nearest(candidates: list[CellResult]) -> CellResult:
    return max(candidates, key=lambda result: (result.attainment or 0, -(result.mean_e2el_ms or 0)))


def _none_meets(candidates: list[CellResult], name: str) -> str:
    nearest = _nearest(candidates)
    if nearest.attainment is None:
        return "nothing is shown to meet the limits, as the streams were held back."
    needed = f"{nearest.min_attainment or 1:.0%}"
    share = f"{nearest.attainment:.0%} of requests where {needed} must"
    return f"nothing meets the limits. The nearest is {name}, with {share}."


def _figures(leader: CellResult, ranking: Ranking) -> str:
    figures = [f"{as_text(per_device(leader))} output tokens/s{' per GPU' if leader.gpus else ''}"]
    if ranking.price and leader.cost_per_million_output_tokens:
        figures.insert(0, f"a cost of {leader.cost_per_million_output_tokens:.3g} per million output tokens")
    found = leader.searched_for
    if found:
        figures.append(f"up to {found.of(leader):,.4g} {found.about.unit}")
    if leader.attainment is not None:
        figures.append(f"{leader.attainment:.0%} of requests within the limits")
    return f"{' and '.join(figures)} over {counted(leader.launches or 1, 'launch')}"


def _catch(leader: CellResult, ranking: Ranking) -> str:
    if has_finding(leader, quality_drop):
        return ", but its quality dropped"
    if leader.compression_kind == "mla":
        return ", but it is only a shape, and has no weights to serve"
    if len({result.model for result in ranking.candidates}) > 1:
        return ", which says nothing of its quality"
    return ""


def _gap(runner_up: Rival) -> str:
    judgement = runner_up.judgement
    change_pct = judgement.change_pct or 0
    gap = f"{abs(change_pct):.1f}% {'behind' if change_pct <= 0 else 'ahead in the launches that both had'}"
    if judgement.verdict == "regressed":
        return f"{gap}; the gap is settled"
    if judgement.verdict == "unchanged":
        return f"{gap}; the two are as good as equal"
    return f"{gap}; the gap is not settled ({judgement.low_pct:+.1f}% to {judgement.high_pct:+.1f}%)"
