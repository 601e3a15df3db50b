"""One rule for every verb that judges: what cannot be told is not fine."""

from collections.abc import Sequence

from msgspec import Struct

from orchestrator.errors import EXIT_INCOMPLETE, EXIT_REGRESSION
from orchestrator.records.series import Series
from orchestrator.records.verdict import Compared
from orchestrator.text import counted


class Exit(Struct, frozen=True):
    code: int
    doubt: str | None = None  # why it needs a look


def exit_for_comparison(compared: Sequence[Compared]) -> Exit:
    if any(pair.regressed for pair in compared):
        return Exit(EXIT_REGRESSION)
    judgements = [judgement for pair in compared for judgement in pair.judgements]
    if all(judgement.change_pct is None for judgement in judgements):
        return Exit(EXIT_INCOMPLETE, "Nothing could be compared.")
    if not all(side.is_fine for pair in compared for side in (pair.base, pair.new) if side):
        return Exit(EXIT_INCOMPLETE, "A cell failed, was invalid, or has not run.")
    unsettled = sum(judgement.is_unsettled_loss for judgement in judgements)
    return _exit_for_unsettled(unsettled, "More launches can tell.")


def exit_for_history(history: Sequence[Series], newest_sweep_id: str | None) -> Exit:
    if any(series.has_regressed or series.failure for series in history):
        return Exit(EXIT_REGRESSION)
    if not any(len(series.runs) > 1 and series.newest.sweep.id == newest_sweep_id for series in history):
        return Exit(EXIT_INCOMPLETE, "Nothing in the newest sweep could be compared with an earlier one.")
    unsettled = sum(series.is_unsettled_loss for series in history)
    return _exit_for_unsettled(unsettled, "An A/B sweep can tell.")


def _exit_for_unsettled(losses: int, advice: str) -> Exit:
    if not losses:
        return Exit(0)
    figures = counted(losses, "figure")
    return Exit(EXIT_INCOMPLETE, f"Worse than the threshold, but not settled: {figures}. {advice}")
