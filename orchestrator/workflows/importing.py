"""Stores another tool's results as a sweep."""

import time
from pathlib import Path

from msgspec.structs import replace

from orchestrator.analysis.conclusions import with_conclusions
from orchestrator.analysis.pairing import imported_pairs, with_lengths_snapped
from orchestrator.analysis.policy import policy_for
from orchestrator.errors import UsageError
from orchestrator.records.config import Config
from orchestrator.records.result import CellResult
from orchestrator.records.sweep import SweepResults
from orchestrator.store.foreign import name_of, read_results
from orchestrator.store.location import writable_store
from orchestrator.terminal import say


def read_backends(paths: list[str], backend: str | None, model: str | None) -> list[CellResult]:
    """Each path is one backend, or one for each setup that it holds."""
    results: list[CellResult] = []
    for written in paths:
        path = Path(written).expanduser().absolute()
        # Two paths may hold setups of the same names.
        found, remarks = read_results(path, backend or (name_of(path) if len(paths) > 1 else None))
        for line in remarks:
            say(line)
        backends = {result.backend for result in found}
        taken = backends & {result.backend for result in results}
        if taken:
            raise UsageError(
                f"two PATHs would both be the backend {min(taken)}; give them different names and "
                "no --backend, or if they are repeats, put them in one folder"
            )
        if model and len({(result.backend, result.model) for result in found}) > len(backends):
            raise UsageError(f"{written} has several models, which --model would merge; give each a PATH")
        results += [replace(result, model=model or result.model) for result in found]
    return with_lengths_snapped(results, sources=[result.backend for result in results])


def store_imported(results: list[CellResult], name: str, config: Config) -> str:
    """Returns the sweep's id."""
    stored = with_conclusions(
        SweepResults(results, pairs=imported_pairs(results)), policy_for(config.compare)
    )
    store = writable_store(config.output_dir)
    # Slow to import, so not before a mistake is named.
    from orchestrator.report.in_mlflow import present
    from orchestrator.store.journal import Header, Journal, new_sweep_id
    from orchestrator.store.tracking import Tracker
    from orchestrator.store.whole_sweep import store_whole

    tracker, sweep_id = Tracker(store, create=True), new_sweep_id()
    journal, started_ms = Journal.of(sweep_id, config.output_dir), int(1000 * time.time())
    with journal.locked():
        journal.create(
            Header(
                sweep_id=sweep_id,
                name=name,
                purpose="sweep",
                started_ms=started_ms,
                config={},
                cells=stored.cells,
                pairs=stored.pairs,
            )
        )
        journal.mark_done(True)
        store_whole(tracker, sweep_id, name, stored, started_ms=started_ms)
    problem = present(tracker, sweep_id, config)
    if problem:
        say(problem)
    return sweep_id
