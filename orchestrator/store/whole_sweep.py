"""Stores a sweep that was measured elsewhere."""

from collections.abc import Callable

from orchestrator.analysis.naming import short_names
from orchestrator.records.sweep import Purpose, SweepResults
from orchestrator.store.evidence import Evidence
from orchestrator.store.tracking import Tracker


def store_whole(
    tracker: Tracker,
    sweep_id: str,
    name: str,
    stored: SweepResults,
    evidence_of: Callable[[int], Evidence] = lambda _: Evidence(),
    started_ms: int | None = None,
    purpose: Purpose = "sweep",
) -> None:
    results = stored.cells
    backends = list(dict.fromkeys(result.backend for result in results))
    parent_id = tracker.start_sweep(sweep_id, name, backends, len(results), purpose, started_ms=started_ms)
    for index, (result, cell_name) in enumerate(zip(results, short_names(results), strict=True)):
        run_id = tracker.start_cell(parent_id, sweep_id, index, cell_name, result)
        tracker.finish_cell(run_id, result, evidence_of(index))
    tracker.end_sweep(parent_id, "FINISHED", stored)
