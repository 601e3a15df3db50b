"""The sweeps that a new one learns its times and its noise from."""

from typing import TYPE_CHECKING

from orchestrator.records.config import Config
from orchestrator.records.result import CellResult
from orchestrator.records.sweep import CONFIRM_PREFIX, Purpose
from orchestrator.store.location import locate_store

if TYPE_CHECKING:
    from orchestrator.store.reading import Reader

EARLIER_SWEEPS = 5


def earlier_results(name: str, purpose: Purpose, reader: "Reader") -> list[CellResult]:
    """Oldest first. A night's check follows the sweeps that it checks."""
    if purpose == "confirm":
        name = name.removeprefix(CONFIRM_PREFIX)
    ended = [sweep for sweep in reader.all_sweeps(name) if reader.has_ended(sweep)]
    return [result for sweep in reversed(ended[:EARLIER_SWEEPS]) for result in reader.results(sweep).cells]


def earlier_results_here(config: Config) -> list[CellResult]:
    """For a plan, which asks no server."""
    store = locate_store(config.output_dir)
    if store.absent or not store.database:
        return []
    from orchestrator.store.reading import Reader

    return earlier_results(config.name, "sweep", Reader(store))
