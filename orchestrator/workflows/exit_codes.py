"""One rule for every verb that judges: a gate that cannot tell is not green."""

from collections.abc import Sequence

from msgspec import Struct

from orchestrator.errors import EXIT_INCOMPLETE, EXIT_REGRESSION
from orchestrator.records.series import Series
from orchestrator.records.verdict import Compared
from orchestrator.text import counted


class Gate(Struct, frozen=True):
    code: int
    doubt: str | None = None  # why it needs a look


def comparison_gate(compared: Sequence[Compared]) -> Gate:
    if any(pair.regressed for pair in compared):
        return Gate(EXIT_REGRESSION)
    judgements = [judgement for pair in compared for judgement in pair.judgements]
    if all(judgement.change_pct is None for judgement in judgements):
        return Gate(EXIT_INCOMPLETE, "Nothing could be compared.")
    if any(pair.new and pair.new.is_broken for pair in compared):
        return Gate(EXIT_INCOMPLETE, "A cell failed or was invalid.")
    unsettled = sum(judgement.is_unsettled_loss for judgement in judgements)
    if unsettled:
        figures = counted(unsettled, "figure")
        return Gate(
            EXIT_INCOMPLETE, f"Worse than the threshold, but not settled: {figures}. More launches can tell."
        )
    return Gate(0)


def history_gate(history: Sequence[Series]) -> Gate:
    if any(series.has_regressed or series.failure for series in history):
        return Gate(EXIT_REGRESSION)
    if all(len(series.values) < 2 for series in history):
        return Gate(EXIT_INCOMPLETE, "No cell has been measured twice, so nothing could be compared.")
    unsettled = sum(series.is_unsettled_loss for series in history)
    if unsettled:
        figures = counted(unsettled, "figure")
        return Gate(
            EXIT_INCOMPLETE, f"Worse than the threshold, but not settled: {figures}. An A/B sweep can tell."
        )
    return Gate(0)
