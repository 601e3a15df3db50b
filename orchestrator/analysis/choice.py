"""Ranks the alternatives for one model and length: the best is the most efficient that meets the limits."""

from collections.abc import Sequence
from statistics import geometric_mean

from msgspec import Struct
from msgspec.structs import replace

from orchestrator.analysis.efficiency import hourly_cost, usable_price
from orchestrator.analysis.identity import lines_along
from orchestrator.analysis.judge import Judge
from orchestrator.analysis.policy import Policy
from orchestrator.analysis.realism import why_unranked
from orchestrator.records.config import Price
from orchestrator.records.field import Field
from orchestrator.records.result import (
    BACKEND,
    COMPRESSION_METHOD,
    MODEL,
    OUTPUT_THROUGHPUT,
    SETTINGS,
    CellResult,
    fields_of,
)
from orchestrator.records.verdict import Judgement

_OF_THE_SERVER = (BACKEND, COMPRESSION_METHOD, SETTINGS, *fields_of(CellResult.gpu_type))
# With its concurrency, a round's size and shape change too.
_OF_THE_LOAD = fields_of(
    CellResult.concurrency, CellResult.rate, CellResult.requests, CellResult.steady_state
)


class Rival(Struct, frozen=True):
    result: CellResult
    judgement: Judgement  # of its efficiency, against the leader's


class Ranking(Struct, frozen=True, kw_only=True):
    candidates: list[CellResult]  # those that have figures
    unmeasured: int  # those that failed or were invalid
    unranked: list[str]  # for each that is no candidate although it has figures, the reason
    leader: CellResult | None  # None if nothing meets the limits
    rivals: list[Rival]  # the others that meet them, best first
    price: Price  # set if every candidate has one, and cost decides

    def efficiency(self, result: CellResult) -> float:
        return geometric_mean(_efficiencies(result, self.price))


def choices(results: Sequence[CellResult], policy: Policy) -> list[list[CellResult]]:
    """Sets of alternatives. Without limits or settings to choose by, a sweep only compares."""
    has_limits = any(result.limits_ms for result in results)
    if not (has_limits or policy.compares_models or any(result.settings for result in results)):
        return []
    servable = [result for result in results if result.can_be_served]
    lines = lines_along(servable, *choice_axes(policy, has_limits))
    # Nobody knows how many GPUs are behind an endpoint.
    on_gpus = [[result for result in line if result.gpus] for line in lines]
    without = [[result for result in line if not result.gpus] for line in lines]
    return [line for line in (*on_gpus, *without) if len(line) > 1 or (line and line[0].limits_ms)]


def choice_axes(policy: Policy, with_load: bool) -> tuple[Field, ...]:
    """Only limits make the load a choice: without them, more is always more."""
    return (
        *([MODEL] if policy.compares_models else []),
        *_OF_THE_SERVER,
        *(_OF_THE_LOAD if with_load else ()),
    )


def rank(candidates: Sequence[CellResult], policy: Policy, price: Price) -> Ranking:
    timed = [result for result in candidates if OUTPUT_THROUGHPUT.name in result.per_launch]
    unranked = why_unranked(timed)
    timed = [result for result in timed if id(result) not in unranked]
    price = usable_price(price, timed)
    if not all(hourly_cost(result, price) for result in timed):
        price = None
    unmeasured = sum(result.is_broken for result in candidates)
    ranking = Ranking(
        candidates=timed,
        unmeasured=unmeasured,
        unranked=list(unranked.values()),
        leader=None,
        rivals=[],
        price=price,
    )
    eligible = sorted(
        (result for result in timed if result.meets_limits), key=ranking.efficiency, reverse=True
    )
    if not eligible:
        return ranking
    best, *others = (
        replace(result, per_launch={OUTPUT_THROUGHPUT.name: _efficiencies(result, price)})
        for result in eligible
    )
    judge = Judge([(best, other) for other in others], policy, pairs_are_alike=False)
    judgements = [judge.figure(best, other, OUTPUT_THROUGHPUT.name) for other in others]
    return replace(ranking, leader=eligible[0], rivals=list(map(Rival, eligible[1:], judgements)))


def pareto_front(results: Sequence[CellResult]) -> list[CellResult]:
    """Those that no other beats both per GPU and per user."""
    known = [result for result in results if result.output_throughput_per_user and result.can_be_served]
    unranked = why_unranked(known)
    known = [result for result in known if id(result) not in unranked]
    known.sort(key=lambda result: (result.output_throughput_per_user, per_device(result)), reverse=True)
    front: list[CellResult] = []
    for result in known:
        if not front or per_device(result) > per_device(front[-1]):
            front.append(result)
    return front


def per_device(result: CellResult) -> float:
    """Output tokens/s for each GPU, or for the whole of a CPU or an endpoint."""
    return (result.output_throughput or 0) / (result.gpus or 1)


def _efficiencies(result: CellResult, price: Price) -> list[float]:
    spent = hourly_cost(result, price) or result.gpus or 1
    return [speed / spent for speed in result.per_launch[OUTPUT_THROUGHPUT.name]]
