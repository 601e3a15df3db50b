"""Marks of the recall suite: a cell's own, and a pair's, item by item."""

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from msgspec.structs import replace

from orchestrator.analysis.statistics import Estimate
from orchestrator.records.measurement import Answer
from orchestrator.records.result import RECALLS, CellResult, RecallMode

TASKS = ("keys", "values", "tracing")
RIGHT, WRONG, NOT_ASKED = "1", "0", "-"
MOST_ITEMS = 3900  # the marks of both modes must fit an MLflow tag
MOST_TEXTS = 36
LEAST_TELLING_RECALL = 0.2  # below it, there is little left to lose
# Added to the items that differ. Without it, a few items with equal marks would pass for certainty.
# With it, 66 such items rule out a loss of five points, where the exact bound needs 59.
PRIOR_DIFFERENCES = 4


def task_of(item: int) -> str:
    return TASKS[item % len(TASKS)]


def with_recall(result: CellResult, answers: Sequence[Answer]) -> CellResult:
    by_mode: dict[RecallMode, dict[int, bool]] = defaultdict(dict)
    for answer in answers:
        if answer.item < MOST_ITEMS:
            by_mode[answer.mode][answer.item] = answer.is_right
    if not by_mode:
        return result
    by_task = defaultdict(list)
    for item, is_right in by_mode["known"].items():
        by_task[task_of(item)].append(is_right)
    return replace(
        result,
        **{RECALLS[mode].attribute: fmean(marks.values()) for mode, marks in by_mode.items()},
        recall_items=len(by_mode["known"]),
        recall_by_task={task: round(fmean(marks), 4) for task, marks in by_task.items()},
        recall_marks={mode: _as_text(marks) for mode, marks in by_mode.items()},
        probe_answers=[answer.text for answer in answers if answer.mode == "known"][:MOST_TEXTS],
    )


def _as_text(marks: dict[int, bool]) -> str:
    symbols = {True: RIGHT, False: WRONG, None: NOT_ASKED}
    return "".join(symbols[marks.get(item)] for item in range(max(marks) + 1))


def paired_marks(base: CellResult, new: CellResult, mode: RecallMode) -> list[tuple[bool, bool]]:
    """Of the items that both were asked."""
    both = zip(base.recall_marks.get(mode, ""), new.recall_marks.get(mode, ""), strict=False)
    return [(before == RIGHT, after == RIGHT) for before, after in both if NOT_ASKED not in (before, after)]


def paired_estimate(base: CellResult, new: CellResult, mode: RecallMode) -> Estimate | None:
    """By McNemar's variance, to which only items with different marks add. None if the base is too weak."""
    marks = paired_marks(base, new, mode)
    right_before = sum(before for before, _ in marks)
    if not marks or right_before < LEAST_TELLING_RECALL * len(marks):
        return None
    differences = sum(before != after for before, after in marks)
    return Estimate(
        metric=RECALLS[mode].name,
        base=right_before / len(marks),
        new=fmean(after for _, after in marks),
        error=math.sqrt(differences + PRIOR_DIFFERENCES) / right_before,
        freedom=math.inf,
        is_logarithmic=False,
    )
