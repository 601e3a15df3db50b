"""Writes sweeps to MLflow and reads them back. The only module that imports MLflow, which takes seconds."""

import json
import logging
import os
import re
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import msgspec
from filelock import FileLock
from msgspec.structs import replace

from orchestrator.results.store import EXPERIMENT, PRIVATE_MLFLOW, Store, is_side_sweep

os.environ.update(PRIVATE_MLFLOW)  # MLflow reads these when it is imported
# It would repeat a request for minutes, even one that creates a run. The publisher tries again by itself.
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "60")

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from orchestrator.errors import UsageError, one_line, unknown
from orchestrator.markdown import escaped
from orchestrator.redaction import Redactor
from orchestrator.results.fields import (
    COUNTS,
    FORMAT_VERSION,
    LISTS,
    MEASURES,
    OBJECTS,
    TEXTS,
    Row,
    blank_row,
)
from orchestrator.results.records import Sample, Stored

RESULTS_FILE, RESULTS_TAG = "results.json", "orchestrator.results"
AMENDED = (
    "findings",
    "finding_details",
    "compression_rate_observed",
    "greedy_agreement",
    "kernel_shares",
    "note",
)
DESCRIPTION = "mlflow.note.content"
MAX_TAG_CHARS = 8000
PAGE_RUNS = 1000
_RUN_STATUS = {"ok": "FINISHED", "skipped": "FINISHED"}


class CellRun(msgspec.Struct, frozen=True):
    id: str
    source: str  # stands for the journal entries that it was made from
    amendable: Row | None  # what it has of AMENDED, or None if it is half written


class Tracker:
    def __init__(self, store: Store, create: bool) -> None:
        self._uri = store.uri
        self._artifact_uris: dict[str, str] = {}  # of new runs, which saves asking
        self._results_uris: dict[str, str] = {}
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
        if found and found.lifecycle_stage != "active" and create:
            raise UsageError(
                f"its experiment '{EXPERIMENT}' was deleted; restore it with `mlflow experiments restore`"
            )
        self._experiment: str = found.experiment_id if found else ""
        if create and not found:
            tags = {"mlflow.experimentKind": "custom_model_development"}  # opens on runs, not on traces
            self._experiment = self._client.create_experiment(EXPERIMENT, store.artifact_root, tags)

    def start_sweep(
        self,
        sweep_id: str,
        name: str,
        backends: Sequence[str],
        cells: int,
        files: dict[str, bytes],
        run_id: str | None = None,
    ) -> str:
        """Or reopens the run `run_id`. Either shows, before any GPU time is spent, that we can write."""
        tags = {**_identity(sweep_id, "sweep"), "sweep_name": name, "cells": str(cells)}
        tags["backends"] = "\n".join(backends)[:MAX_TAG_CHARS]
        new_id = None
        try:
            if run_id:
                self._client.set_tag(run_id, RESULTS_TAG, "")  # the file is out of date
                self._client.update_run(run_id, "RUNNING")
            else:
                info = self._client.create_run(
                    self._experiment, tags=tags, run_name=f"{name} {sweep_id}"
                ).info
                run_id = new_id = info.run_id
                _refuse_misplaced_artifacts(self._uri, info.artifact_uri)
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
        self._client.set_tag(run_id, RESULTS_TAG, RESULTS_FILE)
        if stored.gpu_time:
            spent = msgspec.structs.asdict(stored.gpu_time).items()
            metrics = [Metric(f"gpu_time/{name}", value, _now_ms(), 0) for name, value in spent]
            self._client.log_batch(run_id, metrics, synchronous=True)
        if stored.conclusions:
            self._client.set_tag(run_id, DESCRIPTION, _markdown(stored.conclusions))
        self._client.set_terminated(run_id, status)

    def start_cell(
        self, parent_id: str, sweep_id: str, index: int, name: str, params: Row, source: str = ""
    ) -> str:
        tags = {
            **_identity(sweep_id, "cell"),
            "mlflow.parentRunId": parent_id,
            "orchestrator.cell": str(index),
            "orchestrator.source": source,
            # Params are text in MLflow; this gives them back their order and their types.
            "orchestrator.params": json.dumps(
                {key: not isinstance(value, str) for key, value in params.items()}
            ),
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
        self._client.log_batch(
            run_id,
            metrics=series + _metrics(row, at_ms or _now_ms()),
            params=[
                Param(key, value if isinstance(value, str) else json.dumps(value))
                for key, value in params.items()
            ],
            tags=_tags(row),
            synchronous=True,
        )
        self._client.set_terminated(run_id, _RUN_STATUS.get(row["status"], "FAILED"))

    def amend_cell(self, run_id: str, changed: Row) -> None:
        self._client.log_batch(
            run_id, metrics=_metrics(changed, _now_ms()), tags=_tags(changed), synchronous=True
        )

    def sweeps(self, side_sweeps: bool = False) -> list[Row]:
        """Newest first."""
        runs = list(self._search("tags.`orchestrator.role` = 'sweep'"))
        self._results_uris = {
            r.info.run_id: r.info.artifact_uri for r in runs if r.data.tags.get(RESULTS_TAG)
        }
        return [
            {
                "id": run.data.tags["orchestrator.sweep"],
                "name": run.data.tags["sweep_name"],
                "started": time.strftime("%Y-%m-%dT%H:%M:%S%z", time.localtime(run.info.start_time / 1000)),
                "status": run.info.status.lower(),
                "cells": int(run.data.tags["cells"]),
                "backends": run.data.tags["backends"].split("\n"),
                "accepted": float(run.data.tags.get("accepted", 0)) or None,
                "run_id": run.info.run_id,
                "format_version": int(run.data.tags["orchestrator.format"]),
            }
            for run in runs
            if side_sweeps or not is_side_sweep(run.data.tags["sweep_name"])
        ]

    def find_sweep(self, reference: str) -> Row:
        sweeps = self.sweeps()
        known = dict(zip(("latest", "previous"), sweeps, strict=False)) | {
            sweep["id"]: sweep for sweep in sweeps
        }
        by_id = (
            sweep for sweep in self.sweeps(side_sweeps=True) if reference in (sweep["id"], sweep["run_id"])
        )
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
            with suppress(OSError, MlflowException), tempfile.TemporaryDirectory() as folder:
                path = self._repository(uri).download_artifacts(RESULTS_FILE, folder)
                stored = msgspec.json.decode(Path(path).read_bytes(), type=Stored)
                return replace(stored, cells=[row | blank_row({}) | row for row in stored.cells])
        return Stored(self._rows_of_runs(sweep))

    def has_ended(self, sweep: Row) -> bool:
        """And so can be read at once."""
        return sweep["run_id"] in self._results_uris and sweep["format_version"] <= FORMAT_VERSION

    def cell_runs(self, parent_id: str) -> dict[int, CellRun]:
        found = {}
        for index, run in self._children(parent_id):
            tags = run.data.tags
            amendable = None if run.info.status == "RUNNING" else _amendable(tags | run.data.metrics)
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


def _identity(sweep_id: str, role: str) -> dict[str, str]:
    return {
        "orchestrator.format": str(FORMAT_VERSION),
        "orchestrator.sweep": sweep_id,
        "orchestrator.role": role,
    }


def amendable_of(row: Row) -> Row:
    """The fields that are known only when the sweep has ended, as MLflow holds them."""
    return _amendable(
        {tag.key: tag.value[:MAX_TAG_CHARS] for tag in _tags(row)} | {name: row[name] for name in MEASURES}
    )


def _amendable(held: Row) -> Row:
    return {name: value for name in AMENDED if (value := held.get(f"orchestrator.{name}") or held.get(name))}


def _refuse_misplaced_artifacts(tracking_uri: str, artifact_uri: str) -> None:
    server = urlsplit(tracking_uri)
    is_remote = server.scheme.startswith("http") and server.hostname not in ("localhost", "127.0.0.1", "::1")
    if (
        is_remote
        and urlsplit(artifact_uri).scheme in ("", "file")
        and not Path(urlsplit(artifact_uri).path).parents[2].is_dir()
    ):
        raise UsageError(
            f"it keeps artifacts in its own folder {artifact_uri}, which this machine does not share; "
            "start it with --artifacts-destination, and rename the experiment so that a new one is made"
        )


def _now_ms() -> int:
    return int(1000 * time.time())


def _metrics(row: Row, at_ms: int) -> list[Metric]:
    figures = {name: row[name] for name in COUNTS + MEASURES if row.get(name) is not None}
    figures |= {
        re.sub(r"[^\w/-]", "_", f"eval/{name}"): score
        for name, (score, _) in row.get("eval_scores", {}).items()
    }
    return [Metric(name, value, at_ms, 0) for name, value in figures.items()]


def _tags(row: Row) -> list[RunTag]:
    tags = {name: row[name] for name in TEXTS if row.get(name) is not None}
    tags |= {name: ",".join(row[name]) for name in LISTS if name in row}
    tags |= {
        f"orchestrator.{name}": json.dumps(row[name], ensure_ascii=False) for name in OBJECTS if row.get(name)
    }
    if row.get("finding_details"):
        tags[DESCRIPTION] = _markdown([f"{name}: {text}" for name, text in row["finding_details"].items()])
    return [RunTag(name, text) for name, text in tags.items()]


def _markdown(paragraphs: Sequence[str]) -> str:
    return "\n\n".join(map(escaped, paragraphs))[:MAX_TAG_CHARS]


def _unless_cut(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:  # MLflow cuts a long param short
        return text


def _row(run: Run) -> Row:
    tags, params, metrics = run.data.tags, run.data.params, run.data.metrics
    encoded = json.loads(tags["orchestrator.params"])
    row = blank_row(
        {key: _unless_cut(params[key]) if is_json else params[key] for key, is_json in encoded.items()}
    )
    row |= {name: tags.get(name) for name in TEXTS}
    row |= {name: json.loads(text) for name in OBJECTS if (text := tags.get(f"orchestrator.{name}"))}
    row |= {name: list(filter(None, tags.get(name, "").split(","))) for name in LISTS}
    return row | {
        name: int(metrics[name]) if name in COUNTS else metrics[name] for name in row.keys() & metrics.keys()
    }
