"""What a comparison finds."""

from typing import Literal

from msgspec import Struct

from orchestrator.records.result import CellResult

Verdict = Literal["regressed", "improved", "unchanged", "inconclusive", "incomparable"]
Pair = tuple[CellResult | None, CellResult | None]  # base, new. Either may be missing
STATUS = "status"  # stands for the metric when a pair has no figures to compare


class Judgement(Struct, frozen=True, kw_only=True):
    """Of one metric. The interval is the corrected one, except where the plain one gave the verdict."""

    metric: str
    verdict: Verdict
    reason: str | None = None
    base: float | None = None
    new: float | None = None
    change_pct: float | None = None  # relative to base
    low_pct: float | None = None
    high_pct: float | None = None
    error_pct: float | None = None  # the change's standard error
    plain_low_pct: float | None = None
    plain_high_pct: float | None = None
    is_large: bool = False  # the estimate passes the threshold, however uncertain it is
    looks_worse: bool = False  # and is a loss
    is_likely_worse: bool = False  # and the plain interval excludes zero
    is_clearly_worse: bool = False  # or even lies wholly past the threshold
    no_worse: bool = False  # the plain interval rules out a loss past the threshold
    no_better: bool = False  # or such a gain

    @property
    def is_change(self) -> bool:
        return self.verdict in ("regressed", "improved")

    @property
    def is_unsettled_loss(self) -> bool:
        return self.looks_worse and self.verdict == "inconclusive"


class Compared(Struct, frozen=True):
    base: CellResult | None
    new: CellResult | None
    judgements: list[Judgement]

    @property
    def cell(self) -> CellResult:
        """The side that names the pair."""
        result = self.new or self.base
        assert result, "a pair has at least one side"
        return result

    @property
    def regressed(self) -> list[Judgement]:
        return [judgement for judgement in self.judgements if judgement.verdict == "regressed"]
