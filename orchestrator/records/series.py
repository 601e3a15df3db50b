"""One cell's metric across sweeps, and where it changed."""

from typing import Literal

from msgspec import Struct

from orchestrator.records.result import CellResult
from orchestrator.records.sweep import Sweep
from orchestrator.records.verdict import Verdict


class Run(Struct, frozen=True):
    """One cell in one sweep."""

    sweep: Sweep
    result: CellResult
    is_accepted: bool  # its sweep is the baseline of its name, or came before that


class Change(Struct, frozen=True, kw_only=True):
    kind: Literal["step", "drift"]
    first: Run
    last: Run
    change_pct: float
    verdict: Verdict
    is_accepted: bool


class Series(Struct, frozen=True, kw_only=True):
    metric: str
    runs: list[Run]  # oldest first
    values: list[float]  # one for each run: the geometric mean of its launches
    changes: list[Change]
    has_regressed: bool  # since the baseline, all changes taken together
    is_unsettled_loss: bool  # the newest run is worse than the threshold, which may be noise
    failure: Run | None  # since the baseline, through the engine, with no success after it

    @property
    def newest(self) -> Run:
        return self.runs[-1]

    @property
    def failure_text(self) -> str | None:
        if not self.failure:
            return None
        result = self.failure.result
        return f"{self.failure.sweep.id}: {result.reason or result.note}"
