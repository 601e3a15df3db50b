"""A cell together with the neighbours that its findings may refer to."""

from collections.abc import Callable

from msgspec import Struct

from orchestrator.analysis.policy import Policy
from orchestrator.records.result import CellResult

Finding = tuple[str, str] | None  # the evidence, and what to try next


class Subject(Struct, frozen=True, kw_only=True):
    result: CellResult
    baseline: CellResult | None  # the same cell without compression, if this one has some
    methods: list[CellResult]  # the same cell under every compression, itself included
    shorter: CellResult | None  # the nearest measured input lengths
    longer: CellResult | None
    policy: Policy


def grows_capacity(result: CellResult) -> bool:
    """Results of earlier releases tell it by their kind alone."""
    return not (result.evicts or result.compression_kind in ("evict", "window"))


def has_finding(result: CellResult, finding: Callable[[Subject], Finding]) -> bool:
    return finding.__name__ in result.findings
