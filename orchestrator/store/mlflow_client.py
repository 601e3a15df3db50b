"""The calls that we make to MLflow, on plain data. The only module that imports it, which takes seconds."""

import logging
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from orchestrator.store.location import EXPERIMENT, PRIVATE_MLFLOW, Store
from orchestrator.store.run_format import Point, Run
from orchestrator.variables import variables_set

with variables_set(PRIVATE_MLFLOW):  # MLflow starts its telemetry, or not, when it is imported
    from mlflow import MlflowClient, entities
    from mlflow.exceptions import MlflowException
    from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

PAGE_RUNS = 1000


class Client:
    def __init__(self, store: Store, create: bool) -> None:
        if create:  # or they would tell of every table that they make
            logging.getLogger("mlflow").setLevel(logging.WARNING)
            logging.getLogger("alembic").setLevel(logging.WARNING)
        # Two first sweeps would both create the tables.
        with FileLock(f"{store.database}.lock") if store.database else nullcontext():
            self._mlflow = MlflowClient(store.uri)
            found = self._mlflow.get_experiment_by_name(EXPERIMENT)
            self.experiment_is_deleted = bool(found and found.lifecycle_stage != "active")
            self.experiment: str = found.experiment_id if found else ""
            if create and not found:
                tags = {"mlflow.experimentKind": "custom_model_development"}  # opens on runs, not on traces
                self.experiment = self._mlflow.create_experiment(EXPERIMENT, store.artifact_root, tags)

    def search(self, condition: str, deleted: bool = False) -> Iterator[Run]:
        """Newest first."""
        view = entities.ViewType.DELETED_ONLY if deleted else entities.ViewType.ACTIVE_ONLY
        token = None
        while self.experiment:
            page = self._mlflow.search_runs(
                [self.experiment], condition, view, max_results=PAGE_RUNS, page_token=token
            )
            yield from map(_plain, page)
            token = page.token
            if not token:
                return

    def get(self, run_id: str) -> Run:
        return _plain(self._mlflow.get_run(run_id))

    def create(self, name: str, tags: dict[str, str], started_ms: int | None = None) -> Run:
        return _plain(self._mlflow.create_run(self.experiment, started_ms, tags, run_name=name))

    def log(
        self,
        run_id: str,
        points: Iterable[Point],
        tags: Mapping[str, str],
        params: Mapping[str, str] | None = None,
    ) -> None:
        self._mlflow.log_batch(
            run_id,
            [entities.Metric(*point) for point in points],
            [entities.Param(*pair) for pair in (params or {}).items()],
            [entities.RunTag(*pair) for pair in tags.items()],
            synchronous=True,
        )

    def set_tag(self, run_id: str, key: str, value: str) -> None:
        self._mlflow.set_tag(run_id, key, value, synchronous=True)

    def offer_experiment_tag(self, key: str, value: str) -> None:
        """Leaves one that is there, which may be the user's by now."""
        with suppress(MlflowException):  # one may be allowed to add runs, but not to change the experiment
            if key not in self._mlflow.get_experiment(self.experiment).tags:
                self._mlflow.set_experiment_tag(self.experiment, key, value)

    def reopen(self, run_id: str) -> None:
        self._mlflow.update_run(run_id, "RUNNING")

    def end(self, run_id: str, status: str) -> None:
        self._mlflow.set_terminated(run_id, status)

    def delete(self, run_id: str) -> None:
        self._mlflow.delete_run(run_id)

    def upload(self, artifact_uri: str, files: Mapping[str, bytes]) -> None:
        if not files:
            return
        with tempfile.TemporaryDirectory() as folder:
            for name, content in files.items():
                Path(folder, name).write_bytes(content)
            self._repository(artifact_uri).log_artifacts(folder)

    def download(self, artifact_uri: str, name: str) -> bytes:
        """Fails as the reading of a file does."""
        try:
            with tempfile.TemporaryDirectory() as folder:
                return Path(self._repository(artifact_uri).download_artifacts(name, folder)).read_bytes()
        except MlflowException as error:
            raise OSError(str(error)) from error

    def _repository(self, artifact_uri: str) -> Any:
        return get_artifact_repository(artifact_uri, self._mlflow.tracking_uri)


def _plain(run: entities.Run) -> Run:
    return Run(
        id=run.info.run_id,
        status=run.info.status,
        started_ms=run.info.start_time,
        artifact_uri=run.info.artifact_uri,
        tags=run.data.tags,
        params=run.data.params,
        metrics=run.data.metrics,
    )
