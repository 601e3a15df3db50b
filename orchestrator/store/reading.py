"""Reads sweeps from MLflow."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace

from orchestrator.errors import UsageError, unknown
from orchestrator.records.result import CellResult
from orchestrator.records.sweep import FORMAT_VERSION, Sweep, SweepResults
from orchestrator.redaction import redacted
from orchestrator.store import run_format
from orchestrator.store.earlier import lacks_its_pairs, with_cause, with_pairs
from orchestrator.store.location import EXPERIMENT, Store, local_folder
from orchestrator.store.relocation import at_its_place
from orchestrator.store.run_format import CONFIG_FILE, JOURNAL_TAG, RESULTS_FILE, RESULTS_TAG, Run
from orchestrator.store.sweep_cache import cached
from orchestrator.terminal import say
from orchestrator.text import one_line

if TYPE_CHECKING:
    from orchestrator.store.mlflow_client import Client

_SWEEPS = "tags.`orchestrator.role` = 'sweep'"


class Reader:
    def __init__(self, store: Store) -> None:
        self._store = at_its_place(store)
        self._sweep_runs: dict[str, Run] = {}  # by their ids, as last listed

    @cached_property
    def _client(self) -> "Client":
        return self._connect(create=False)

    def _connect(self, create: bool) -> "Client":
        from orchestrator.store.mlflow_client import Client  # slow, and most reading does without

        try:
            return Client(self._store, create)
        except Exception as error:  # MLflow passes on those of SQLAlchemy, requests and the system
            raise self._cannot_open(one_line(error, 300)) from None

    def _cannot_open(self, why: str) -> UsageError:
        return UsageError(redacted(f"cannot open MLflow at {self._store.uri}: {why}"))

    def refuse_if_deleted(self) -> None:
        if self._client.experiment_is_deleted:
            raise self._cannot_open(
                f"its experiment '{EXPERIMENT}' was deleted; restore it with `mlflow experiments restore`"
            )

    def all_sweeps(self, name: str | None = None) -> list[Sweep]:
        """Newest first."""
        database = self._store.database
        runs = cached(database, self._search_sweeps) if database else self._search_sweeps()
        self._sweep_runs = {run.id: run for run in runs}
        names = {run.tags["sweep_name"] for run in runs}
        sweeps = [run_format.sweep_from(run, names) for run in runs]
        return [sweep for sweep in sweeps if name is None or sweep.name in (name, redacted(name))]

    def _search_sweeps(self) -> list[Run]:
        # Without their figures, which are many and which no list shows.
        return [replace(run, metrics={}) for run in self._client.search(_SWEEPS)]

    def sweeps(self, name: str | None = None) -> list[Sweep]:
        """Without the steps of a bisection, and the checks of a night."""
        return [sweep for sweep in self.all_sweeps(name) if sweep.purpose == "sweep"]

    def find_sweep(self, reference: str) -> Sweep:
        every = self.all_sweeps()
        sweeps = [sweep for sweep in every if sweep.purpose == "sweep"]
        newest = dict(zip(("latest", "previous"), sweeps, strict=False))
        if reference in newest:
            return newest[reference]
        for sweep in every:
            if reference in (sweep.id, sweep.run_id):
                return sweep
        if reference in ("latest", "previous") or not sweeps:
            raise UsageError(f"there is no {reference} sweep: MLflow holds {len(sweeps)}")
        raise unknown("sweep", reference, [*newest, *(sweep.id for sweep in sweeps[:10])])

    def baseline(self, name: str | None) -> Sweep | None:
        accepted = [sweep for sweep in self.sweeps(name) if sweep.accepted]
        return max(accepted, key=lambda sweep: sweep.accepted or 0, default=None)

    def deleted_sweep_ids(self) -> set[str]:
        return {run.tags["orchestrator.sweep"] for run in self._client.search(_SWEEPS, deleted=True)}

    def has_ended(self, sweep: Sweep) -> bool:
        """And so can be read at once."""
        run = self._sweep_runs.get(sweep.run_id)
        return bool(run and run.tags.get(RESULTS_TAG)) and sweep.format_version <= FORMAT_VERSION

    def results(self, sweep: Sweep) -> SweepResults:
        if sweep.format_version > FORMAT_VERSION:
            raise UsageError(f"sweep {sweep.id} was stored by a later release; upgrade to read it")
        stored = None
        try:
            if self.has_ended(sweep):
                stored = self._results_file(sweep)
        except (OSError, msgspec.DecodeError) as error:
            say(
                f"Cannot read {RESULTS_FILE} of sweep {sweep.id} ({one_line(error, 200)}). Its cells' runs "
                "have the figures, but not the answer, its own thresholds or what differed. To write it "
                f"again from the journal: python -m orchestrator rebuild {sweep.id}"
            )
        # The runs hold the same cells, and are all there is until a sweep has ended.
        stored = stored or SweepResults(self._results_of_runs(sweep))
        stored = replace(stored, cells=[with_cause(cell) for cell in stored.cells])
        if lacks_its_pairs(stored):
            stored = with_pairs(stored, self._config(sweep))
        return stored

    def results_if_whole(self, sweep_id: str, digest: str) -> SweepResults | None:
        """If MLflow was given all of the journal with that digest, and has lost none of it."""
        sweep = next((sweep for sweep in self.all_sweeps() if sweep.id == sweep_id), None)
        if not sweep or self._sweep_runs[sweep.run_id].tags.get(JOURNAL_TAG) != digest:
            return None
        # Those that we replaced ourselves are KILLED.
        if any(run.status != "KILLED" for _, run in self._children(sweep.run_id, deleted=True)):
            return None
        try:
            return self._results_file(sweep)
        except (OSError, msgspec.DecodeError):
            return None

    def cell_files(self, sweep: Sweep, name: str, cells: Iterable[int] | None) -> Iterator[tuple[int, bytes]]:
        """The artifact of that name, for each of these cells that has sent requests."""
        wanted = None if cells is None else set(cells)
        for index, run in self._finished_children(sweep.run_id):
            if (wanted is None or index in wanted) and run.tags.get("prompt_format"):
                try:
                    yield index, self._artifact(run, name)
                except OSError as error:
                    raise UsageError(f"cannot read {name} of cell {index}: {one_line(error, 200)}") from None

    def _results_file(self, sweep: Sweep) -> SweepResults:
        content = self._artifact(self._sweep_runs[sweep.run_id], RESULTS_FILE)
        return msgspec.json.decode(content, type=SweepResults)

    def _config(self, sweep: Sweep) -> dict[str, Any]:
        try:
            content = self._artifact(self._sweep_runs[sweep.run_id], CONFIG_FILE)
            return msgspec.json.decode(content, type=dict[str, Any])
        except (OSError, msgspec.DecodeError):
            return {}

    def _artifact(self, run: Run, name: str) -> bytes:
        folder = local_folder(run.artifact_uri)
        if folder:
            return (folder / name).read_bytes()
        return self._client.download(run.artifact_uri, name)

    def _results_of_runs(self, sweep: Sweep) -> list[CellResult]:
        by_index = {
            index: run_format.result_from(run) for index, run in self._finished_children(sweep.run_id)
        }
        return [by_index[index] for index in sorted(by_index)]

    def _finished_children(self, parent_id: str) -> Iterator[tuple[int, Run]]:
        return ((index, run) for index, run in self._children(parent_id) if "status" in run.tags)

    def _children(self, parent_id: str, deleted: bool = False) -> Iterator[tuple[int, Run]]:
        condition = f"tags.`mlflow.parentRunId` = '{parent_id}' and tags.`orchestrator.role` = 'cell'"
        for run in self._client.search(condition, deleted):
            yield int(run.tags["orchestrator.cell"]), run
