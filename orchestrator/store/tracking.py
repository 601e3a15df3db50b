"""Writes sweeps to MLflow. It is a gate: no secret gets through it."""

import shutil
import time
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from urllib.parse import urlencode

import msgspec
from msgspec import Struct

from orchestrator.errors import UsageError
from orchestrator.records.result import CellResult
from orchestrator.records.sweep import Purpose, Sweep, SweepResults
from orchestrator.redaction import redacted
from orchestrator.store import run_format
from orchestrator.store.evidence import Evidence
from orchestrator.store.location import CLASSIC_UI, VIEW_TAG, Store, local_folder, refuse_misplaced_artifacts
from orchestrator.store.reading import Reader
from orchestrator.store.run_format import (
    CONFIG_FILE,
    JOURNAL_TAG,
    RESULTS_FILE,
    RESULTS_TAG,
    LateValues,
    Point,
)
from orchestrator.text import one_line

BATCH_CELLS = 10  # in one transaction: more gain little, and keep other writers waiting
CLOCK_TICK_S = 0.02  # at most, of a common file system


class CellRun(Struct, frozen=True):
    id: str
    source: str  # stands for the journal entries that it was made from
    late_values: LateValues | None  # None if it is half written


class Tracker(Reader):
    def __init__(self, store: Store, create: bool) -> None:
        super().__init__(store)
        self._artifact_uris: dict[str, str] = {}  # of the newest run, which saves asking
        if create:
            self._refuse_if_read_only()
            self._client = self._connect(create=True)
            self.refuse_if_deleted()
        elif not store.database:  # a server that cannot be reached is named at once
            self._client = self._connect(create=False)

    def _refuse_if_read_only(self) -> None:
        if self._store.is_read_only:
            raise UsageError("output_dir cannot be written; copy the folder, or choose another")

    def batch(self) -> AbstractContextManager[None]:
        """Makes the writing of up to BATCH_CELLS cells faster. None of them may be half written."""
        from orchestrator.store.transaction import one_transaction  # slow, and reading does without

        return one_transaction(self._store)

    def prepare_for_readers(self) -> None:
        """After the last write, so that the next verb finds the list of sweeps in its cache."""
        if self._store.database:
            time.sleep(CLOCK_TICK_S)
            self.all_sweeps()

    def start_sweep(
        self,
        sweep_id: str,
        name: str,
        backends: Sequence[str],
        cells: int,
        purpose: Purpose = "sweep",
        config: object = None,
        started_ms: int | None = None,
    ) -> str:
        """Shows, before any GPU time is spent, that we can write."""
        name = redacted(name)
        tags = run_format.sweep_tags(sweep_id, name, purpose, redacted(list(backends)), cells)
        run = None
        try:
            run = self._client.create(f"{name} {sweep_id}", tags, started_ms)
            refuse_misplaced_artifacts(self._store.uri, run.artifact_uri)
            self._attach_config(run.id, config)
        except Exception as error:
            if run:
                with suppress(Exception):
                    self.retire(run.id)
            raise self._cannot_write(error) from None
        return run.id

    def reopen_sweep(self, sweep: Sweep, config: object) -> None:
        """It may have got more cells and backends."""
        run_id = sweep.run_id
        tags = run_format.sweep_tags(
            sweep.id, sweep.name, sweep.purpose, redacted(sweep.backends), sweep.cells
        )
        try:
            self._client.log(run_id, [], tags | {RESULTS_TAG: "", JOURNAL_TAG: ""})  # both are out of date
            self._client.reopen(run_id)
            self._attach_config(run_id, config)
        except Exception as error:
            with suppress(Exception):
                self.abandon(run_id)
            raise self._cannot_write(error) from None

    def _attach_config(self, run_id: str, config: object) -> None:
        if config:
            self._attach(run_id, {CONFIG_FILE: msgspec.json.format(msgspec.json.encode(redacted(config)))})

    def _cannot_write(self, error: Exception) -> UsageError:
        return UsageError(redacted(f"cannot write to MLflow at {self._store.uri}: {one_line(error, 300)}"))

    def abandon(self, parent_id: str) -> None:
        """Ends the runs of a sweep that could not end them itself."""
        if self._client.get(parent_id).status != "RUNNING":
            return
        unended = f"tags.`mlflow.parentRunId` = '{parent_id}' and attributes.status = 'RUNNING'"
        for run in list(self._client.search(unended)):
            self.retire(run.id)
        self._client.end(parent_id, "KILLED")

    def retire(self, run_id: str) -> None:
        self._client.end(run_id, "KILLED")
        self._client.delete(run_id)

    def delete_sweep(self, sweep: Sweep) -> None:
        """With those of its files that are on this machine. MLflow keeps the runs until its `gc`."""
        self._refuse_if_read_only()
        its_runs = f"tags.`orchestrator.sweep` = '{sweep.id}'"
        for run in list(self._client.search(its_runs)):
            self._client.delete(run.id)
        for run in self._client.search(its_runs, deleted=True):  # with those that were replaced
            folder = local_folder(run.artifact_uri)
            if folder and folder.parent.name == run.id:
                shutil.rmtree(folder.parent, ignore_errors=True)
        self.prepare_for_readers()

    def accept(self, run_id: str, at_s: float) -> None:
        self._refuse_if_read_only()
        self._client.set_tag(run_id, "accepted", str(at_s))
        self.prepare_for_readers()

    def adopt_cells(self, sweep_id: str, parent_id: str) -> None:
        """Those whose parent run was deleted."""
        cells = f"tags.`orchestrator.sweep` = '{sweep_id}' and tags.`orchestrator.role` = 'cell'"
        for run in list(self._client.search(cells)):
            self._client.set_tag(run.id, "mlflow.parentRunId", parent_id)

    def end_sweep(self, run_id: str, status: str, stored: SweepResults) -> None:
        # One file is read in milliseconds, where a thousand runs take many seconds.
        self._attach(run_id, {RESULTS_FILE: msgspec.json.encode(redacted(stored))})
        spent = msgspec.structs.asdict(stored.gpu_time) if stored.gpu_time else {}
        figures = {f"gpu_time/{name}": value for name, value in spent.items()}
        self._client.log(run_id, _points(figures, _now_ms()), {RESULTS_TAG: RESULTS_FILE})
        self._client.end(run_id, status)

    def present(
        self, run_id: str, description: str, curves: dict[str, dict[int, float]], files: dict[str, bytes]
    ) -> None:
        """A curve's steps are input lengths. It is logged as of the run's start, and so only once.

        `files` have come through the report's gate.
        """
        run = self._client.get(run_id)
        self._client.upload(run.artifact_uri, files)
        points = [
            Point(redacted(name), value, run.started_ms, step)
            for name, curve in curves.items()
            for step, value in curve.items()
        ]
        self._client.log(run_id, points, {run_format.DESCRIPTION: redacted(description)})

    def mark_whole(self, run_id: str, digest: str) -> None:
        """MLflow has all that the journal with this digest can give."""
        self._client.set_tag(run_id, JOURNAL_TAG, digest)

    def save_view(self, view: str) -> None:
        self._client.offer_experiment_tag(VIEW_TAG, view)

    def page_of(self, run_id: str) -> str:
        """Its link within the UI."""
        return f"#/experiments/{self._client.experiment}/runs/{run_id}"

    def chart_of(self, run_id: str, metrics: Sequence[str]) -> str:
        """The link within the UI to one chart of them all."""
        shown = {
            "runs": [run_id],
            "experiments": [self._client.experiment],
            "metric": metrics[0],
            "plot_metric_keys": metrics,
        }
        query = {key: msgspec.json.encode(value) for key, value in shown.items()}
        return f"#/metric?{urlencode(query)}&x_axis=step&show_point=true&{CLASSIC_UI}"

    def cell_runs(self, parent_id: str) -> dict[int, CellRun]:
        found = {}
        for index, run in self._children(parent_id):
            late_values = None if run.status == "RUNNING" else run_format.late_values(run.tags, run.metrics)
            # A run that is KILLED was on its way out.
            source = "retired" if run.status == "KILLED" else run.tags.get("orchestrator.source", "")
            found[index] = CellRun(run.id, source, late_values)
        return found

    def start_cell(
        self, parent_id: str, sweep_id: str, index: int, name: str, result: CellResult, source: str = ""
    ) -> str:
        tags = run_format.role_tags(sweep_id, "cell") | run_format.param_types(result)
        tags |= {
            "mlflow.parentRunId": parent_id,
            "orchestrator.cell": str(index),
            "orchestrator.source": source,
            "backends": redacted(result.backend),  # in the same column as its sweep's
        }
        name = run_format.cell_run_name(name, result.backend, sweep_id)
        run = self._client.create(redacted(name), tags)
        self._artifact_uris = {run.id: run.artifact_uri}
        return run.id

    def finish_cell(self, run_id: str, result: CellResult, evidence: Evidence) -> None:
        """May be repeated after a failure: MLflow drops a figure that it has for the same time."""
        result, evidence = redacted(result), redacted(evidence)
        self._attach(run_id, evidence.files())
        points = _points(run_format.metrics_of(result), evidence.finished_ms or _now_ms())
        for step, sample in enumerate(evidence.samples):
            points += _points(msgspec.to_builtins(sample.values), int(1000 * sample.at_s), step)
        self._client.log(run_id, points, run_format.tags_of(result), run_format.param_texts(result))
        self._client.end(run_id, "FINISHED" if result.is_fine else "FAILED")

    def amend_cell(self, run_id: str, result: CellResult, held: LateValues) -> None:
        """Adds what the end of the sweep has shown, and `held` lacks."""
        # After a sweep is extended, another cell may be the best.
        withdrawn = {key: "" for key, value in held.items() if isinstance(value, str)}
        now = withdrawn | run_format.late_values_of(redacted(result))
        changed = {key: value for key, value in now.items() if value != held.get(key)}
        tags = {key: value for key, value in changed.items() if isinstance(value, str)}
        figures = {key: value for key, value in changed.items() if not isinstance(value, str)}
        if changed:
            self._client.log(run_id, _points(figures, _now_ms()), tags)

    def _attach(self, run_id: str, files: dict[str, bytes]) -> None:
        if files:
            uri = self._artifact_uris.get(run_id) or self._client.get(run_id).artifact_uri
            self._client.upload(uri, files)


def in_batches(cells: Sequence[int]) -> list[Sequence[int]]:
    return [cells[start : start + BATCH_CELLS] for start in range(0, len(cells), BATCH_CELLS)]


def _now_ms() -> int:
    return int(1000 * time.time())


def _points(figures: Mapping[str, float], at_ms: int, step: int = 0) -> list[Point]:
    return [Point(name, value, at_ms, step) for name, value in figures.items()]
