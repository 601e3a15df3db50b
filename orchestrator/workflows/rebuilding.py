"""Fills MLflow from the journals alone. It needs no GPU, and none of the files that described the sweeps."""

from collections import defaultdict

from orchestrator.errors import UsageError
from orchestrator.records.config import Config
from orchestrator.records.plan import PROFILE_REPEAT
from orchestrator.report.in_mlflow import present
from orchestrator.store.journal import Journal
from orchestrator.store.publisher import Publisher
from orchestrator.store.tracking import Tracker
from orchestrator.terminal import say


def rebuild_missing(journals: list[Journal], tracker: Tracker, config: Config) -> bool:
    """Oldest first, since a report looks back. A sweep that someone deleted stays so."""
    present_ids = {sweep.id for sweep in tracker.all_sweeps() if tracker.has_ended(sweep)}
    passed_over = present_ids | tracker.deleted_sweep_ids()
    all_went_well = True
    for journal in reversed(journals):
        if journal.sweep_id in passed_over or journal.is_running():
            continue
        try:
            all_went_well &= rebuild(journal, tracker, config)
        except UsageError as error:  # one damaged journal must not hold up the others
            say(f"error: {error}")
            all_went_well = False
    return all_went_well


def rebuild(journal: Journal, tracker: Tracker, config: Config) -> bool:
    with journal.locked():
        repeats, retried = defaultdict(list), set()
        profiles = {}
        is_whole = True
        for entry in journal.entries():
            measurement = entry.measurement
            if not measurement:
                say(f"error: {journal.folder / entry.file_name} is damaged; `resume` measures it again")
                is_whole = False
            elif entry.is_lost:
                retried.add((measurement.cell, measurement.repeat))
            elif measurement.repeat == PROFILE_REPEAT:
                profiles[measurement.cell] = measurement
            else:
                repeats[measurement.cell].append(measurement.repeat)

        cells = journal.header().cells
        publisher = Publisher(journal, tracker, say)
        for index in range(len(cells)):
            done = sorted(repeats[index])
            publisher.submit(index, done, [repeat for repeat in done if (index, repeat) in retried])
        was_stopped = any(cell.status == "planned" and not repeats[index] for index, cell in enumerate(cells))
        if journal.header().is_search:
            was_stopped = not journal.is_done
        _, in_mlflow = publisher.close(profiles, was_stopped, config)
    if not in_mlflow:
        return False
    problem = present(tracker, journal.sweep_id, config)
    say(problem or f"Sweep {journal.sweep_id} is in MLflow again.")
    return is_whole
