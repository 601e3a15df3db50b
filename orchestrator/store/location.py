"""Where MLflow keeps its data."""

import os
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from orchestrator.errors import UsageError

EXPERIMENT = "orchestrator"
VIEW, VIEW_TAG = "orchestrator", "mlflow.sharedViewState.orchestrator"  # a saved view of the runs
CLASSIC_UI = "workflowType=machine_learning"  # or it opens on traces of LLM applications
IMPORTED = "imported"  # the default name, whose sweeps have nothing to do with each other
PRIVATE_MLFLOW = {
    "MLFLOW_MODEL_CATALOG_URI": "",  # or a server may fetch a list of model prices
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "DO_NOT_TRACK": "true",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}


@dataclass(frozen=True)
class Store:
    uri: str
    database: Path | None  # our own SQLite file, unless MLFLOW_TRACKING_URI names another store
    artifact_root: str | None  # None: the server decides
    is_read_only: bool = False

    @property
    def absent(self) -> bool:
        return self.database is not None and not self.database.exists()

    def existing(self) -> "Store":
        if self.absent:
            has_journals = self.database and self.database.with_name("sweeps").is_dir()
            remedy = "`rebuild` makes it again" if has_journals else "run a sweep, or give its output_dir=DIR"
            raise UsageError(f"no results in {self.database}; {remedy}")
        return self


def output_folder(output_dir: str | Path) -> Path:
    return Path(output_dir).expanduser().absolute()


def existing_store(output_dir: str) -> Store:
    return locate_store(output_dir).existing()


def writable_store(output_dir: str) -> Store:
    folder, store = output_folder(output_dir), locate_store(output_dir)
    if store.database and "/runtime_resources/working_dir_files/" in str(folder):
        raise UsageError(
            "Ray deletes a job's working folder, and the results would go with it; "
            "set output_dir to a lasting folder, or MLFLOW_TRACKING_URI to a server"
        )
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"cannot write to output_dir: {error}") from None
    return store


def refuse_misplaced_artifacts(tracking_uri: str, artifact_uri: str) -> None:
    server, artifacts = urlsplit(tracking_uri), urlsplit(artifact_uri)
    is_remote = server.scheme.startswith("http") and server.hostname not in ("localhost", "127.0.0.1", "::1")
    is_folder = artifacts.scheme in ("", "file")
    if is_remote and is_folder and not Path(artifacts.path).parents[2].is_dir():
        raise UsageError(
            f"it keeps artifacts in its own folder {artifact_uri}, which this machine does not share; "
            "start it with --artifacts-destination, and rename the experiment so that a new one is made"
        )


def local_folder(artifact_uri: str) -> Path | None:
    """None for a bucket or a server."""
    parts = urlsplit(artifact_uri)
    return Path(unquote(parts.path)) if parts.scheme in ("", "file") else None


def locate_store(output_dir: str) -> Store:
    own = store_in(output_dir)
    uri = os.environ.get("MLFLOW_TRACKING_URI")
    if uri:
        return Store(uri, None, None if uri.startswith(("http", "databricks")) else own.artifact_root)
    return own


def store_in(output_dir: str | Path) -> Store:
    folder = output_folder(output_dir)
    return Store(
        f"sqlite:///{quote(str(folder))}/mlflow.db", folder / "mlflow.db", (folder / "artifacts").as_uri()
    )
