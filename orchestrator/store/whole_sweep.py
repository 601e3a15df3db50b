"""Stores a sweep that was measured elsewhere."""

from collections.abc import Callable

from orchestrator.analysis.naming import short_names
from orchestrator.records.sweep import Purpose, SweepResults
from orchestrator.store.evidence import Evidence
from orchestrator.store.tracking import Tracker, in_batches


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
    names = short_names(results)
    for batch in in_batches(range(len(results))):
        with tracker.batch():
            for index in batch:
                run_id = tracker.start_cell(parent_id, sweep_id, index, names[index], results[index])
                tracker.finish_cell(run_id, results[index], evidence_of(index))
    tracker.end_sweep(parent_id, "FINISHED", stored)
