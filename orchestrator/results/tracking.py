"""Writes sweeps to MLflow and reads them back. The only module that imports MLflow, which takes seconds."""

import logging
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from filelock import FileLock
from msgspec.structs import replace

from orchestrator.errors import UsageError, one_line, unknown
from orchestrator.redaction import Redactor
from orchestrator.results import run_format
from orchestrator.results.fields import FORMAT_VERSION, Row, blank_row
from orchestrator.results.records import Sample, Stored
from orchestrator.results.store import (
    EXPERIMENT,
    PRIVATE_MLFLOW,
    VIEW_TAG,
    Store,
    is_side_sweep,
    refuse_misplaced_artifacts,
)
from orchestrator.variables import variables_set

with variables_set(PRIVATE_MLFLOW):  # MLflow starts its telemetry, or not, when it is imported
    from mlflow import MlflowClient
    from mlflow.entities import Metric, Param, Run, RunTag
    from mlflow.exceptions import MlflowException
    from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

RESULTS_FILE, RESULTS_TAG = "results.json", "orchestrator.results"
PAGE_RUNS = 1000
_RUN_STATUS = {"ok": "FINISHED", "skipped": "FINISHED"}


class CellRun(msgspec.Struct, frozen=True):
    id: str
    source: str  # stands for the journal entries that it was made from
    amendable: Row | None  # None if it is half written


class Tracker:
    def __init__(self, store: Store, create: bool) -> None:
        self._uri = store.uri
        self._artifact_uris: dict[str, str] = {}  # of new runs, which saves asking
        self._results_uris: dict[str, str] = {}
        if create:  # or they would tell of every table that they make
            logging.getLogger("mlflow").setLevel(logging.WARNING)
            logging.getLogger("alembic").setLevel(logging.WARNING)
        try:
            if store.database:
                with FileLock(f"{store.database}.lock"):  # two first sweeps would both create the tables
                    self._open(store, create)
            else:
                self._open(store, create)
        except Exception as error:  # MLflow passes on those of SQLAlchemy, requests and the system
            raise UsageError(
                Redactor().text(f"cannot open MLflow at {store.uri}: {one_line(error, 300)}")
            ) from None

    def _open(self, store: Store, create: bool) -> None:
        self._client = MlflowClient(store.uri)
        found = self._client.get_experiment_by_name(EXPERIMENT)
        self._is_deleted = bool(found and found.lifecycle_stage != "active")
        if create:
            self.refuse_if_deleted()
        self._experiment: str = found.experiment_id if found else ""
        if create and not found:
            tags = {"mlflow.experimentKind": "custom_model_development"}  # opens on runs, not on traces
            self._experiment = self._client.create_experiment(EXPERIMENT, store.artifact_root, tags)

    def refuse_if_deleted(self) -> None:
        if self._is_deleted:
            raise UsageError(
                f"its experiment '{EXPERIMENT}' was deleted; restore it with `mlflow experiments restore`"
            )

    def start_sweep(
        self,
        sweep_id: str,
        name: str,
        backends: Sequence[str],
        cells: int,
        files: dict[str, bytes],
        run_id: str | None = None,
        started_ms: int | None = None,
    ) -> str:
        """Or reopens the run `run_id`. Either shows, before any GPU time is spent, that we can write."""
        tags, new_id = run_format.sweep_tags(sweep_id, name, backends, cells), None
        try:
            if run_id:
                self._client.set_tag(run_id, RESULTS_TAG, "")  # the file is out of date
                self._client.update_run(run_id, "RUNNING")
            else:
                info = self._client.create_run(
                    self._experiment, started_ms, tags, run_name=f"{name} {sweep_id}"
                ).info
                run_id = new_id = info.run_id
                refuse_misplaced_artifacts(self._uri, info.artifact_uri)
            self._attach(run_id, files)
        except Exception as error:
            with suppress(Exception):
                self.retire(new_id) if new_id else self.abandon(run_id or "")
            raise UsageError(
                Redactor().text(f"cannot write to MLflow at {self._uri}: {one_line(error, 300)}")
            ) from None
        return str(run_id)

    def abandon(self, parent_id: str) -> None:
        """Ends the runs of a sweep that could not end them itself."""
        if self._client.get_run(parent_id).info.status != "RUNNING":
            return
        for run in list(
            self._search(f"tags.`mlflow.parentRunId` = '{parent_id}' and attributes.status = 'RUNNING'")
        ):
            self.retire(run.info.run_id)
        self._client.set_terminated(parent_id, "KILLED")

    def retire(self, run_id: str) -> None:
        self._client.set_terminated(run_id, "KILLED")
        self._client.delete_run(run_id)

    def baseline(self, name: str | None) -> Row | None:
        accepted = [sweep for sweep in self.sweeps() if sweep["accepted"] and name in (None, sweep["name"])]
        return max(accepted, key=lambda sweep: sweep["accepted"], default=None)

    def accept(self, sweep: Row) -> None:
        self._client.set_tag(sweep["run_id"], "accepted", str(time.time()))

    def end_sweep(self, run_id: str, status: str, stored: Stored) -> None:
        # One file is read in milliseconds, where a thousand runs take many seconds.
        self._attach(run_id, {RESULTS_FILE: msgspec.json.encode(stored)})
        spent = msgspec.structs.asdict(stored.gpu_time) if stored.gpu_time else {}
        metrics = [Metric(f"gpu_time/{name}", value, _now_ms(), 0) for name, value in spent.items()]
        self._log(run_id, metrics, {RESULTS_TAG: RESULTS_FILE})
        self._client.set_terminated(run_id, status)

    def present(
        self, run_id: str, description: str, curves: dict[str, dict[int, float]], files: dict[str, bytes]
    ) -> None:
        """A curve's steps are input lengths. It is logged as of the run's start, and so only once."""
        self._attach(run_id, files)
        at_ms = self._client.get_run(run_id).info.start_time
        metrics = [
            Metric(name, value, at_ms, step)
            for name, curve in curves.items()
            for step, value in curve.items()
        ]
        self._log(run_id, metrics, {run_format.DESCRIPTION: description})

    def save_view(self, view: str) -> None:
        with suppress(MlflowException):  # one may be allowed to add runs, but not to change the experiment
            tags = self._client.get_experiment(self._experiment).tags
            if VIEW_TAG not in tags:  # it may be the user's by now
                self._client.set_experiment_tag(self._experiment, VIEW_TAG, view)

    def page_of(self, run_id: str) -> str:
        """Its link within the UI."""
        return f"#/experiments/{self._experiment}/runs/{run_id}"

    def start_cell(
        self, parent_id: str, sweep_id: str, index: int, name: str, params: Row, source: str = ""
    ) -> str:
        tags = run_format.identity(sweep_id, "cell") | run_format.param_types(params)
        tags |= {
            "mlflow.parentRunId": parent_id,
            "orchestrator.cell": str(index),
            "orchestrator.source": source,
        }
        info = self._client.create_run(self._experiment, tags=tags, run_name=name).info
        self._artifact_uris = {info.run_id: info.artifact_uri}
        return str(info.run_id)

    def finish_cell(
        self,
        run_id: str,
        params: Row,
        row: Row,
        samples: Sequence[Sample],
        files: dict[str, bytes],
        at_ms: int = 0,
    ) -> None:
        """May be repeated after a failure: MLflow drops a figure that it has for the same time."""
        self._attach(run_id, files)
        series = [
            Metric(name, value, int(1000 * sample.at_s), step)
            for step, sample in enumerate(samples)
            for name, value in sample.values.items()
        ]
        self._log(run_id, series + _metrics(row, at_ms or _now_ms()), run_format.tags_of(row), params)
        self._client.set_terminated(run_id, _RUN_STATUS.get(row["status"], "FAILED"))

    def amend_cell(self, run_id: str, row: Row, held: Row) -> None:
        """Adds what the end of the sweep has shown, and `held` lacks."""
        tags = run_format.tags_of(row)
        changed = {
            name: row[name] for name, new in run_format.amendable(tags, row).items() if new != held.get(name)
        }
        if changed:
            self._log(
                run_id, _metrics(changed, _now_ms()), {key: tags[key] for key in run_format.tags_of(changed)}
            )

    def _log(
        self, run_id: str, metrics: list[Metric], tags: dict[str, str], params: Row | None = None
    ) -> None:
        texts = run_format.param_texts(params or {})
        self._client.log_batch(
            run_id,
            metrics,
            [Param(*pair) for pair in texts.items()],
            [RunTag(*pair) for pair in tags.items()],
            synchronous=True,
        )

    def sweeps(self, side_sweeps: bool = False) -> list[Row]:
        """Newest first."""
        runs = list(self._search("tags.`orchestrator.role` = 'sweep'"))
        self._results_uris = {
            r.info.run_id: r.info.artifact_uri for r in runs if r.data.tags.get(RESULTS_TAG)
        }
        sweeps = [
            run_format.sweep_from(run.data.tags, run.info.run_id, run.info.start_time, run.info.status)
            for run in runs
        ]
        return [sweep for sweep in sweeps if side_sweeps or not is_side_sweep(sweep["name"])]

    def find_sweep(self, reference: str) -> Row:
        every = self.sweeps(side_sweeps=True)
        sweeps = [sweep for sweep in every if not is_side_sweep(sweep["name"])]
        known = dict(zip(("latest", "previous"), sweeps, strict=False)) | {s["id"]: s for s in sweeps}
        by_id = (sweep for sweep in every if reference in (sweep["id"], sweep["run_id"]))
        if found := known.get(reference) or next(by_id, None):
            return found
        if reference in ("latest", "previous") or not sweeps:
            raise UsageError(f"there is no {reference} sweep: MLflow holds {len(sweeps)}")
        raise unknown("sweep", reference, list(known)[:12])

    def results(self, sweep: Row) -> Stored:
        if sweep["format_version"] > FORMAT_VERSION:
            raise UsageError(f"sweep {sweep['id']} was stored by a later release; upgrade to read it")
        if uri := self._results_uris.get(sweep["run_id"]):
            # The artifacts may be out of reach, or moved. The runs hold the same cells.
            with suppress(OSError, MlflowException, msgspec.DecodeError):
                stored = msgspec.json.decode(self._download(uri, RESULTS_FILE), type=Stored)
                fields = blank_row({}).keys()  # an earlier release had fewer
                return replace(
                    stored,
                    cells=[
                        row if row.keys() >= fields else row | blank_row({}) | row for row in stored.cells
                    ],
                )
        return Stored(self._rows_of_runs(sweep))

    def cells_by_sweep(self, name: str | None) -> list[tuple[Row, list[Row]]]:
        """Oldest first."""
        return [(s, self.results(s).cells) for s in reversed(self.sweeps()) if name in (None, s["name"])]

    def cell_files(self, sweep: Row, name: str, cells: Iterable[int] | None) -> Iterator[tuple[int, bytes]]:
        """The artifact of that name, for each of these cells that has sent requests."""
        wanted = None if cells is None else set(cells)
        for index, run in self._children(sweep["run_id"]):
            if (wanted is None or index in wanted) and run.data.tags.get("prompt_format"):
                yield index, self._download(run.info.artifact_uri, name)

    def _download(self, artifact_uri: str, name: str) -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            return Path(self._repository(artifact_uri).download_artifacts(name, folder)).read_bytes()

    def has_ended(self, sweep: Row) -> bool:
        """And so can be read at once."""
        return sweep["run_id"] in self._results_uris and sweep["format_version"] <= FORMAT_VERSION

    def cell_runs(self, parent_id: str) -> dict[int, CellRun]:
        found = {}
        for index, run in self._children(parent_id):
            tags = run.data.tags
            amendable = None if run.info.status == "RUNNING" else run_format.amendable(tags, run.data.metrics)
            # A run that is KILLED was on its way out.
            source = "retired" if run.info.status == "KILLED" else tags.get("orchestrator.source", "")
            found[index] = CellRun(run.info.run_id, source, amendable)
        return found

    def _rows_of_runs(self, sweep: Row) -> list[Row]:
        by_index = {
            index: _row(run) for index, run in self._children(sweep["run_id"]) if "status" in run.data.tags
        }
        return [by_index[index] for index in sorted(by_index)]

    def _children(self, parent_id: str) -> Iterator[tuple[int, Run]]:
        for run in self._search(
            f"tags.`mlflow.parentRunId` = '{parent_id}' and tags.`orchestrator.role` = 'cell'"
        ):
            yield int(run.data.tags["orchestrator.cell"]), run

    def _search(self, condition: str) -> Iterator[Run]:
        token = None
        while self._experiment:
            page = self._client.search_runs(
                [self._experiment], condition, max_results=PAGE_RUNS, page_token=token
            )
            yield from page
            if not (token := page.token):
                return

    def _attach(self, run_id: str, files: dict[str, bytes]) -> None:
        if files:
            with tempfile.TemporaryDirectory() as folder:
                for name, content in files.items():
                    Path(folder, name).write_bytes(content)
                uri = self._artifact_uris.get(run_id) or self._client.get_run(run_id).info.artifact_uri
                self._repository(uri).log_artifacts(folder)

    def _repository(self, artifact_uri: str) -> Any:
        return get_artifact_repository(artifact_uri, self._client.tracking_uri)


def _now_ms() -> int:
    return int(1000 * time.time())


def _metrics(row: Row, at_ms: int) -> list[Metric]:
    return [Metric(name, value, at_ms, 0) for name, value in run_format.metrics_of(row).items()]


def _row(run: Run) -> Row:
    return run_format.row_from(run.data.tags, run.data.params, run.data.metrics)
