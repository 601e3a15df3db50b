"""Writes sweeps to MLflow and reads them back. The only module that imports MLflow, which takes seconds.

It is a gate: no secret gets through it.
"""

import logging
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from filelock import FileLock
from msgspec import Struct
from msgspec.structs import replace

from orchestrator.errors import UsageError, unknown
from orchestrator.records.result import CellResult
from orchestrator.records.sweep import FORMAT_VERSION, Purpose, Sweep, SweepResults
from orchestrator.redaction import redacted
from orchestrator.store import run_format
from orchestrator.store.earlier import lacks_its_pairs, with_cause, with_pairs
from orchestrator.store.evidence import Evidence
from orchestrator.store.location import (
    EXPERIMENT,
    PRIVATE_MLFLOW,
    VIEW_TAG,
    Store,
    refuse_misplaced_artifacts,
)
from orchestrator.store.relocation import at_its_place
from orchestrator.store.run_format import LateValues
from orchestrator.terminal import say
from orchestrator.text import one_line
from orchestrator.variables import variables_set

with variables_set(PRIVATE_MLFLOW):  # MLflow starts its telemetry, or not, when it is imported
    from mlflow import MlflowClient
    from mlflow.entities import Metric, Param, Run, RunTag, ViewType
    from mlflow.exceptions import MlflowException
    from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

RESULTS_FILE, RESULTS_TAG = "results.json", "orchestrator.results"
CONFIG_FILE = "config.json"
PAGE_RUNS = 1000
T = TypeVar("T")


class CellRun(Struct, frozen=True):
    id: str
    source: str  # stands for the journal entries that it was made from
    late_values: LateValues | None  # None if it is half written


class Tracker:
    def __init__(self, store: Store, create: bool) -> None:
        store = at_its_place(store)
        self._uri, self._is_read_only = store.uri, store.is_read_only
        if create:
            self._refuse_if_read_only()
        self._artifact_uris: dict[str, str] = {}  # of new runs, which saves asking
        self._sweep_uris: dict[str, str] = {}
        self._ended: set[str] = set()  # the runs of sweeps that have a results file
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
            raise UsageError(redacted(f"cannot open MLflow at {store.uri}: {one_line(error, 300)}")) from None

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

    def _refuse_if_read_only(self) -> None:
        if self._is_read_only:
            raise UsageError("output_dir cannot be written; copy the folder, or choose another")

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
        purpose: Purpose = "sweep",
        config: object = None,
        started_ms: int | None = None,
    ) -> str:
        """Shows, before any GPU time is spent, that we can write."""
        name = redacted(name)
        tags = run_format.sweep_tags(sweep_id, name, purpose, redacted(list(backends)), cells)
        run_id = None
        try:
            info = self._client.create_run(
                self._experiment, started_ms, tags, run_name=f"{name} {sweep_id}"
            ).info
            run_id = str(info.run_id)
            refuse_misplaced_artifacts(self._uri, info.artifact_uri)
            self._attach_config(run_id, config)
        except Exception as error:
            if run_id:
                with suppress(Exception):
                    self.retire(run_id)
            raise self._cannot_write(error) from None
        return run_id

    def reopen_sweep(self, run_id: str, config: object) -> None:
        try:
            self._client.set_tag(run_id, RESULTS_TAG, "")  # the file is out of date
            self._client.update_run(run_id, "RUNNING")
            self._attach_config(run_id, config)
        except Exception as error:
            with suppress(Exception):
                self.abandon(run_id)
            raise self._cannot_write(error) from None

    def _attach_config(self, run_id: str, config: object) -> None:
        if config:
            self._attach(run_id, {CONFIG_FILE: msgspec.json.format(msgspec.json.encode(redacted(config)))})

    def _cannot_write(self, error: Exception) -> UsageError:
        return UsageError(redacted(f"cannot write to MLflow at {self._uri}: {one_line(error, 300)}"))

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

    def baseline(self, name: str | None) -> Sweep | None:
        accepted = [sweep for sweep in self.sweeps(name) if sweep.accepted]
        return max(accepted, key=lambda sweep: sweep.accepted or 0, default=None)

    def accept(self, run_id: str, at_s: float) -> None:
        self._refuse_if_read_only()
        self._client.set_tag(run_id, "accepted", str(at_s))

    def adopt_cells(self, sweep_id: str, parent_id: str) -> None:
        """Those whose parent run was deleted."""
        for run in list(
            self._search(f"tags.`orchestrator.sweep` = '{sweep_id}' and tags.`orchestrator.role` = 'cell'")
        ):
            self._client.set_tag(run.info.run_id, "mlflow.parentRunId", parent_id)

    def deleted_sweep_ids(self) -> set[str]:
        runs = self._search("tags.`orchestrator.role` = 'sweep'", ViewType.DELETED_ONLY)
        return {run.data.tags["orchestrator.sweep"] for run in runs}

    def end_sweep(self, run_id: str, status: str, stored: SweepResults) -> None:
        # One file is read in milliseconds, where a thousand runs take many seconds.
        self._attach(run_id, {RESULTS_FILE: msgspec.json.encode(redacted(stored))})
        spent = msgspec.structs.asdict(stored.gpu_time) if stored.gpu_time else {}
        figures = {f"gpu_time/{name}": value for name, value in spent.items()}
        self._log(run_id, _metrics(figures, _now_ms()), {RESULTS_TAG: RESULTS_FILE})
        self._client.set_terminated(run_id, status)

    def present(
        self, run_id: str, description: str, curves: dict[str, dict[int, float]], files: dict[str, bytes]
    ) -> None:
        """A curve's steps are input lengths. It is logged as of the run's start, and so only once.

        `files` have come through the report's gate.
        """
        self._attach(run_id, files)
        at_ms = self._client.get_run(run_id).info.start_time
        metrics = [
            Metric(redacted(name), value, at_ms, step)
            for name, curve in curves.items()
            for step, value in curve.items()
        ]
        self._log(run_id, metrics, {run_format.DESCRIPTION: redacted(description)})

    def save_view(self, view: str) -> None:
        with suppress(MlflowException):  # one may be allowed to add runs, but not to change the experiment
            tags = self._client.get_experiment(self._experiment).tags
            if VIEW_TAG not in tags:  # it may be the user's by now
                self._client.set_experiment_tag(self._experiment, VIEW_TAG, view)

    def page_of(self, run_id: str) -> str:
        """Its link within the UI."""
        return f"#/experiments/{self._experiment}/runs/{run_id}"

    def start_cell(
        self, parent_id: str, sweep_id: str, index: int, name: str, result: CellResult, source: str = ""
    ) -> str:
        tags = run_format.role_tags(sweep_id, "cell") | run_format.param_types(result)
        tags |= {
            "mlflow.parentRunId": parent_id,
            "orchestrator.cell": str(index),
            "orchestrator.source": source,
        }
        info = self._client.create_run(self._experiment, tags=tags, run_name=redacted(name)).info
        self._artifact_uris = {info.run_id: info.artifact_uri}
        return str(info.run_id)

    def finish_cell(self, run_id: str, result: CellResult, evidence: Evidence) -> None:
        """May be repeated after a failure: MLflow drops a figure that it has for the same time."""
        result, evidence = redacted(result), redacted(evidence)
        self._attach(run_id, evidence.files())
        metrics = _metrics(run_format.metrics_of(result), evidence.finished_ms or _now_ms())
        for step, sample in enumerate(evidence.samples):
            metrics += _metrics(msgspec.to_builtins(sample.values), int(1000 * sample.at_s), step)
        self._log(run_id, metrics, run_format.tags_of(result), run_format.param_texts(result))
        self._client.set_terminated(run_id, "FINISHED" if result.is_fine else "FAILED")

    def amend_cell(self, run_id: str, result: CellResult, held: LateValues) -> None:
        """Adds what the end of the sweep has shown, and `held` lacks."""
        now = run_format.late_values_of(redacted(result))
        changed = {key: value for key, value in now.items() if value != held.get(key)}
        tags = {key: value for key, value in changed.items() if isinstance(value, str)}
        figures = {key: value for key, value in changed.items() if not isinstance(value, str)}
        if changed:
            self._log(run_id, _metrics(figures, _now_ms()), tags)

    def _log(
        self, run_id: str, metrics: list[Metric], tags: dict[str, str], params: dict[str, str] | None = None
    ) -> None:
        self._client.log_batch(
            run_id,
            metrics,
            [Param(*pair) for pair in (params or {}).items()],
            [RunTag(*pair) for pair in tags.items()],
            synchronous=True,
        )

    def all_sweeps(self, name: str | None = None) -> list[Sweep]:
        """Newest first."""
        runs = list(self._search("tags.`orchestrator.role` = 'sweep'"))
        self._sweep_uris = {run.info.run_id: run.info.artifact_uri for run in runs}
        self._ended = {run.info.run_id for run in runs if run.data.tags.get(RESULTS_TAG)}
        names = {run.data.tags["sweep_name"] for run in runs}
        sweeps = [
            run_format.sweep_from(run.data.tags, run.info.run_id, run.info.start_time, run.info.status, names)
            for run in runs
        ]
        return [sweep for sweep in sweeps if name is None or sweep.name in (name, redacted(name))]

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

    def results(self, sweep: Sweep) -> SweepResults:
        if sweep.format_version > FORMAT_VERSION:
            raise UsageError(f"sweep {sweep.id} was stored by a later release; upgrade to read it")
        stored = self._read(sweep, RESULTS_FILE, SweepResults) if sweep.run_id in self._ended else None
        # The runs hold the same cells, and are all there is until a sweep has ended.
        stored = stored or SweepResults(self._results_of_runs(sweep))
        stored = replace(stored, cells=[with_cause(cell) for cell in stored.cells])
        if lacks_its_pairs(stored):
            stored = with_pairs(stored, self._read(sweep, CONFIG_FILE, dict[str, Any]) or {})
        return stored

    def _read(self, sweep: Sweep, name: str, content: type[T]) -> T | None:
        try:
            return msgspec.json.decode(self._download(self._sweep_uris[sweep.run_id], name), type=content)
        except (OSError, MlflowException, msgspec.DecodeError) as error:
            if name == RESULTS_FILE:
                say(
                    f"Cannot read {name} of sweep {sweep.id} ({one_line(error, 200)}). Its cells' runs have "
                    "the figures, but not the answer, its own thresholds or what differed. To write it again "
                    f"from the journal: python -m orchestrator rebuild {sweep.id}"
                )
            return None

    def cell_files(self, sweep: Sweep, name: str, cells: Iterable[int] | None) -> Iterator[tuple[int, bytes]]:
        """The artifact of that name, for each of these cells that has sent requests."""
        wanted = None if cells is None else set(cells)
        for index, run in self._children(sweep.run_id):
            if (wanted is None or index in wanted) and run.data.tags.get("prompt_format"):
                try:
                    yield index, self._download(run.info.artifact_uri, name)
                except (OSError, MlflowException) as error:
                    raise UsageError(f"cannot read {name} of cell {index}: {one_line(error, 200)}") from None

    def _download(self, artifact_uri: str, name: str) -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            return Path(self._repository(artifact_uri).download_artifacts(name, folder)).read_bytes()

    def has_ended(self, sweep: Sweep) -> bool:
        """And so can be read at once."""
        return sweep.run_id in self._ended and sweep.format_version <= FORMAT_VERSION

    def cell_runs(self, parent_id: str) -> dict[int, CellRun]:
        found = {}
        for index, run in self._children(parent_id):
            tags, status = run.data.tags, run.info.status
            late_values = None if status == "RUNNING" else run_format.late_values(tags, run.data.metrics)
            # A run that is KILLED was on its way out.
            source = "retired" if status == "KILLED" else tags.get("orchestrator.source", "")
            found[index] = CellRun(run.info.run_id, source, late_values)
        return found

    def _results_of_runs(self, sweep: Sweep) -> list[CellResult]:
        by_index = {
            index: run_format.result_from(run.data.tags, run.data.params, run.data.metrics)
            for index, run in self._children(sweep.run_id)
            if "status" in run.data.tags
        }
        return [by_index[index] for index in sorted(by_index)]

    def _children(self, parent_id: str) -> Iterator[tuple[int, Run]]:
        for run in self._search(
            f"tags.`mlflow.parentRunId` = '{parent_id}' and tags.`orchestrator.role` = 'cell'"
        ):
            yield int(run.data.tags["orchestrator.cell"]), run

    def _search(self, condition: str, view: int = ViewType.ACTIVE_ONLY) -> Iterator[Run]:
        token = None
        while self._experiment:
            page = self._client.search_runs(
                [self._experiment], condition, view, max_results=PAGE_RUNS, page_token=token
            )
            yield from page
            token = page.token
            if not token:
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


def _metrics(figures: Mapping[str, float], at_ms: int, step: int = 0) -> list[Metric]:
    return [Metric(name, value, at_ms, step) for name, value in figures.items()]
