"""In words: up to which rate a press keeps its recall, and the most that this rate could buy."""

from collections.abc import Sequence
from itertools import takewhile

from orchestrator.analysis.curves import Point
from orchestrator.analysis.kv_findings import memory_not_freed
from orchestrator.analysis.ladders import Bounds, Ladder, Rung
from orchestrator.analysis.recall import LEAST_TELLING_RECALL
from orchestrator.analysis.subject import has_finding
from orchestrator.records.result import CellResult, RecallMode
from orchestrator.text import counted


def about_a_press(ladder: Ladder, bounds: Sequence[Bounds]) -> str:
    opening = f"{_at_length(ladder.base)}{ladder.press}"
    base_recall = ladder.base.retrieval_accuracy
    if base_recall is None or not any(rung.result.recall_marks for rung in ladder.rungs):
        return f"{opening} was not checked for quality.{_memory(ladder)}"
    if base_recall < LEAST_TELLING_RECALL:
        return f"{opening} cannot be judged: even uncompressed, the model recalls only {base_recall:.0%}."
    bounds = [found for found in bounds if found.are_for(ladder)]
    sentences = [f"{opening} {_recall(ladder, 'known', bounds)}."]
    if any("unknown" in rung.recall for rung in ladder.rungs):
        sentences.append(f"With the question unknown, it {_recall(ladder, 'unknown', bounds)}.")
    return " ".join(sentences) + _memory(ladder)


def about_bounds(bounds: Bounds) -> str:
    figures = ", ".join(f"{_speedup(point)} at rate {_rate(point.new)}" for point in bounds.points)
    launches = min(side.launches or 1 for point in bounds.points for side in (point.base, point.new))
    return (
        f"{_at_length(bounds.base)}eviction would buy at most {figures}. That is an upper bound on "
        f"{bounds.measure} (90% intervals, {counted(launches, 'launch')}), and says nothing of quality."
    )


def _recall(ladder: Ladder, mode: RecallMode, bounds: Sequence[Bounds]) -> str:
    rungs = [rung for rung in ladder.rungs if mode in rung.recall]
    before_a_loss = list(takewhile(lambda rung: not rung.recall[mode].is_clearly_worse, rungs))
    kept = [rung for rung in before_a_loss if rung.recall[mode].no_worse]
    unsettled = [rung for rung in before_a_loss if not rung.recall[mode].no_worse]
    lost = rungs[len(before_a_loss) :]
    parts = []
    if kept:
        best = kept[-1]
        gain = _gain(best, bounds)
        extent = "at" if unsettled and unsettled[0].rate < best.rate else "up to"
        parts.append(f"keeps its recall {extent} {_rate(best.result)}x ({_figures(best, mode)}){gain}")
    if unsettled:
        each = [f"{_rate(rung.result)}x ({_figures(rung, mode)})" for rung in unsettled]
        parts.append(f"needs more items to be judged at {', '.join(each)}")
    if lost:
        gain = "" if kept or mode == "unknown" else _gain(lost[0], bounds)
        parts.append(f"loses recall at {_rate(lost[0].result)}x ({_figures(lost[0], mode)}){gain}")
    return "; it ".join(parts) or "was not checked"


def _gain(rung: Rung, bounds: Sequence[Bounds]) -> str:
    if has_finding(rung.result, memory_not_freed):
        return ""
    points = filter(None, (found.at(rung.rate) for found in bounds))
    gains = " and ".join(_bound(point, rung) for point in points)
    return f", a rate that would buy at most {gains}" if gains else ""


def _bound(point: Point, rung: Rung) -> str:
    settings = "".join(f" {axis}={value}" for axis, value in (point.base.settings or {}).items())
    rate = "" if _rate(point.new) == _rate(rung.result) else f", as measured at rate {_rate(point.new)}"
    return f"{_speedup(point)} on {point.base.backend}{settings}{rate}"


def _speedup(point: Point) -> str:
    low, high = point.plain_interval
    return f"{point.speedup:.2f}x ({low:.2f} to {high:.2f})"


def _figures(rung: Rung, mode: RecallMode) -> str:
    judgement = rung.recall[mode]
    return f"{judgement.new:.0%} against {judgement.base:.0%}"


def _memory(ladder: Ladder) -> str:
    frees_none = any(has_finding(rung.result, memory_not_freed) for rung in ladder.rungs)
    return " It does not free the memory that its rate promises." if frees_none else ""


def _at_length(result: CellResult) -> str:
    return f"at {result.input_len:,} input tokens, " if result.input_len else ""


def _rate(result: CellResult) -> str:
    return f"{result.compression_rate or 1:.3g}"
