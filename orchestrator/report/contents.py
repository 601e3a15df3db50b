"""Gathers what a sweep's report is made from. It is the report's gate: no secret gets through it."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING

from msgspec import Struct

from orchestrator.analysis.history import histories
from orchestrator.analysis.identity import AXES, setting_axes
from orchestrator.analysis.judge import compare
from orchestrator.analysis.pairing import pair_up
from orchestrator.analysis.policy import Policy, own_policy
from orchestrator.errors import UsageError, unknown
from orchestrator.records.config import Config
from orchestrator.records.failure import Cause
from orchestrator.records.field import Field
from orchestrator.records.result import BACKEND, FIELDS, CellResult
from orchestrator.records.series import Series
from orchestrator.records.sweep import SetupDescription, Sweep, SweepResults
from orchestrator.records.verdict import Compared
from orchestrator.redaction import redacted
from orchestrator.report.palette import Palette
from orchestrator.report.pricing import priced
from orchestrator.store.location import IMPORTED

if TYPE_CHECKING:
    from orchestrator.store.tracking import Tracker

HISTORY_SWEEPS, HISTORY_CELLS = 30, 5_000  # the most that are read, beyond one earlier sweep
Selection = dict[Field, list[str]]  # the values that each field may have, as text


class Contents(Struct, frozen=True, kw_only=True):
    sweep: Sweep
    stored: SweepResults
    results: list[CellResult]  # those that were asked for
    policy: Policy
    palette: Palette
    compared: list[Compared]
    compared_with: str
    setups: dict[str, SetupDescription]
    history: list[Series]

    @property
    def measured(self) -> list[CellResult]:
        """For their speed."""
        return [result for result in self.results if result.status == "ok" and not self.is_apart(result)]

    def is_apart(self, result: CellResult) -> bool:
        """A bound has its own chart, and a reference backend may not be timed at all."""
        return result.is_bound or (result.is_reference and not result.per_launch)

    @property
    def tried(self) -> list[CellResult]:
        """Without those that a search passed over."""
        return [result for result in self.results if result.cause is not Cause.NOT_TRIED]

    @property
    def is_a_selection(self) -> bool:
        return len(self.results) < len(self.stored.cells)


def gather(
    tracker: "Tracker", reference: str, config: Config, where: Mapping[str, Sequence[str]] | None = None
) -> Contents:
    """`where` keeps the cells whose fields have these values. The sweep's own thresholds apply."""

    @cache
    def read(sweep_id: str) -> SweepResults:
        return redacted(tracker.results(namesakes[sweep_id]))

    sweep = tracker.find_sweep(reference)
    namesakes = {other.id: other for other in tracker.all_sweeps(sweep.name)}
    stored = priced(read(sweep.id), config)
    policy = own_policy(stored, config.compare)
    selection = _selection(where or {}, stored.cells)
    results = _selected(stored.cells, selection)
    has_no_own_name = sweep.name == IMPORTED and all(result.is_imported for result in results)
    earlier = [] if has_no_own_name else _earlier_than(sweep, list(namesakes.values()), tracker)

    setups = dict(stored.setups)
    compared_with = "Between the backends of this sweep"
    compared = compare(stored.paired_cells, policy)
    if earlier and not stored.pairs:
        base = max(earlier, key=lambda other: other.accepted or 0)  # the baseline, or else the last one
        compared_with = f"Against the {'baseline' if base.accepted else 'previous sweep'}, {base.id}"
        compared = compare(pair_up(read(base.id).cells, stored.cells), policy)
        setups |= read(base.id).setups
        verdicts = {judgement.verdict for pair in compared for judgement in pair.judgements}
        if not base.accepted and verdicts == {"incomparable"}:
            compared = []  # it shares only its name

    # An earlier sweep's cell is followed whatever its version, and only if this sweep has it too.
    axes = {*AXES, *setting_axes(stored.cells)} - {BACKEND}
    on_axes = {field: values for field, values in selection.items() if field in axes}
    most_sweeps = max(1, min(HISTORY_SWEEPS, HISTORY_CELLS // max(1, sweep.cells)))
    past = [
        (other, [result for result in read(other.id).cells if _matches(result, on_axes)])
        for other in reversed(earlier[:most_sweeps])
    ]
    history = histories([*past, (sweep, results)], policy) if past else []
    return Contents(
        sweep=redacted(sweep),
        stored=stored,
        results=results,
        policy=policy,
        palette=Palette(stored.cells),
        compared=[pair for pair in compared if _matches(pair.cell, selection)],
        compared_with=compared_with,
        setups=setups,
        history=[series for series in history if series.newest.sweep is sweep],
    )


def _earlier_than(sweep: Sweep, namesakes: list[Sweep], tracker: "Tracker") -> list[Sweep]:
    """Newest first."""
    older = namesakes[[other.id for other in namesakes].index(sweep.id) + 1 :]
    return [other for other in older if other.purpose == sweep.purpose and tracker.has_ended(other)]


def _selection(where: Mapping[str, Sequence[str]], results: list[CellResult]) -> Selection:
    fields = {axis.name: axis for axis in setting_axes(results)} | FIELDS
    for name in where:
        if name not in fields:
            raise unknown("field", name, fields)
    return {fields[name]: list(values) for name, values in where.items()}


def _matches(result: CellResult, selection: Selection) -> bool:
    return all(_spellings(field.of(result)).intersection(values) for field, values in selection.items())


def _spellings(value: object) -> set[str]:
    """As Python prints it, and as a user would type it: `true`, and 20 for 20.0."""
    if isinstance(value, bool):
        return {str(value), str(value).lower()}
    return {str(value), f"{value:g}"} if isinstance(value, float) else {str(value)}


def _selected(results: list[CellResult], selection: Selection) -> list[CellResult]:
    for field, values in selection.items():
        present = list(dict.fromkeys(str(field.of(result)) for result in results))
        results = [result for result in results if _matches(result, {field: values})]
        if not results:
            raise UsageError(
                f"no cell has {field.name}={','.join(values)}; there are {', '.join(present[:20])}"
            )
    return results
