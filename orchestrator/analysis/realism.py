"""Work that depends on what the tokens are: accepting drafts, and routing to experts.

Any other work takes as long with random prompts and weights as with real ones.
"""

from collections.abc import Sequence

from orchestrator.analysis.subject import Finding, Subject
from orchestrator.records.result import CellResult

ALIKE_ACCEPTANCE = 1.03  # a larger ratio of lengths could by itself pass for a change in throughput
_SYNTHETIC, _DUMMY, _PAST_THE_END = "synthetic prompts", "dummy weights", "text past the end of each reply"
_REMEDIES = {
    _SYNTHETIC: "natural text in workload.prompts",
    _DUMMY: "real weights",
    _PAST_THE_END: "workload.extra_body.ignore_eos=false",
}
_SYNTHETIC_DATASETS = ("random", "prefix_repetition", "generated-shared-prefix")  # of other tools
_ROUTING = "dummy weights do not spread tokens over the experts as trained ones do"


def unrealistic_acceptance(cell: Subject) -> Finding:
    result, flaws = cell.result, _flaws(cell.result)
    if not flaws:
        return None
    figure = f" length of {result.acceptance_length:.2f}" if result.acceptance_length else ""
    advice = (
        "a dataset of natural text" if result.is_imported else _listed([_REMEDIES[flaw] for flaw in flaws])
    )
    return (
        f"it speculates on {_listed(flaws)}, so its acceptance{figure} and its speed "
        "say nothing of real traffic",
        advice,
    )


def unrealistic_routing(cell: Subject) -> Finding:
    if not _routes_unrealistically(cell.result):
        return None
    return (
        f"{_ROUTING}, so a step may read far fewer experts, and load its GPUs unevenly",
        "real weights, before you compare it with another model or choose a setting",
    )


def why_speculation_differs(base: CellResult, new: CellResult) -> str | None:
    """Only where that leaves their speeds incomparable. A cell that broke may not know its own."""
    if base.speculation == new.speculation or base.is_broken or new.is_broken:
        return None
    flaws = _flaws(new) or _flaws(base)
    return f"other speculation, whose gain cannot be measured on {_listed(flaws)}" if flaws else None


def why_acceptance_differs(results: Sequence[CellResult]) -> str | None:
    """Only where it is unrealistic, so that no speed-up may be claimed from it."""
    flaws = next(filter(None, map(_flaws, results)), None)
    lengths = [result.acceptance_length for result in results if result.acceptance_length]
    if not (flaws and lengths) or max(lengths) <= ALIKE_ACCEPTANCE * min(lengths):
        return None
    return f"acceptance lengths differ ({min(lengths):.2f} to {max(lengths):.2f}) on {_listed(flaws)}"


def why_unranked(results: Sequence[CellResult]) -> dict[int, str]:
    """By `id`, for those whose lead or lag among these could come from unrealistic work."""
    has_several_models = len({result.model for result in results}) > 1
    has_one_speculation = len({result.speculation for result in results}) == 1
    speculate_alike = has_one_speculation and not why_acceptance_differs(results)
    reasons = {}
    for result in results:
        if _flaws(result) and not speculate_alike:
            reasons[id(result)] = f"speculation cannot be judged on {_listed(_flaws(result))}"
        elif _routes_unrealistically(result) and has_several_models:
            reasons[id(result)] = _ROUTING
    return reasons


def caveat_on_speed(result: CellResult) -> str:
    """A sentence to follow any claim about it, or nothing."""
    if _flaws(result):
        return f"Real traffic may differ: this is speculation on {_listed(_flaws(result))}."
    return f"Real traffic may differ: {_ROUTING}." if _routes_unrealistically(result) else ""


def _flaws(result: CellResult) -> list[str]:
    """What makes its acceptance unrealistic."""
    if not result.speculation:
        return []
    if result.is_imported:
        return [_SYNTHETIC] if (result.dataset or "").startswith(_SYNTHETIC_DATASETS) else []
    flaws = [] if result.prompts else [_SYNTHETIC]
    if result.dummy_weights:
        flaws.append(_DUMMY)
    extra_body = result.extra_body if isinstance(result.extra_body, dict) else {}
    if extra_body.get("ignore_eos", True):  # a model that may not stop tends to repeat itself
        flaws.append(_PAST_THE_END)
    return flaws


def _routes_unrealistically(result: CellResult) -> bool:
    return bool(result.has_experts and result.dummy_weights)


def _listed(phrases: list[str]) -> str:
    *others, last = phrases
    return f"{', '.join(others)} and {last}" if others else last
