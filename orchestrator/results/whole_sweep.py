"""Stores a sweep that was measured elsewhere."""

from collections.abc import Callable

from orchestrator.analysis.naming import short_names
from orchestrator.results.fields import blank_row
from orchestrator.results.records import Stored
from orchestrator.results.tracking import Tracker


def store_whole(
    tracker: Tracker,
    sweep_id: str,
    name: str,
    stored: Stored,
    files_of: Callable[[int], dict[str, bytes]] = lambda _: {},
    started_ms: int | None = None,
) -> None:
    rows, results = stored.cells, blank_row({})
    backends = list(dict.fromkeys(row["backend"] for row in rows))
    parent_id = tracker.start_sweep(sweep_id, name, backends, len(rows), {}, started_ms=started_ms)
    for index, (row, cell_name) in enumerate(zip(rows, short_names(rows), strict=True)):
        params = {key: value for key, value in row.items() if key not in results}
        run_id = tracker.start_cell(parent_id, sweep_id, index, cell_name, params)
        tracker.finish_cell(run_id, params, row, [], files_of(index))
    tracker.end_sweep(parent_id, "FINISHED", stored)
