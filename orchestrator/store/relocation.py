"""Opens a results folder wherever it is now. MLflow's database holds the absolute paths of its artifacts."""

import atexit
import os
import shutil
import sqlite3
import tempfile
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from orchestrator.errors import UsageError
from orchestrator.store.location import EXPERIMENT, Store, local_folder, store_in

BUSY_TIMEOUT_S = 60


def at_its_place(store: Store) -> Store:
    """For a folder that cannot be written, a store with a passing copy of its database."""
    database, artifact_root = store.database, store.artifact_root
    if not (database and artifact_root) or store.absent:
        return store
    if not (os.access(database, os.W_OK) and os.access(database.parent, os.W_OK)):
        folder = Path(tempfile.mkdtemp(prefix="orchestrator-"))
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        database = Path(shutil.copyfile(database, folder / database.name))
        store = replace(store, uri=store_in(folder).uri, database=database, is_read_only=True)
    try:
        with closing(sqlite3.connect(database, timeout=BUSY_TIMEOUT_S)) as connection, connection:
            _point_at(artifact_root, connection)
    except sqlite3.DatabaseError as error:
        raise UsageError(
            f"cannot read {database} ({error}); if it is damaged, move it away and run `rebuild`"
        ) from None
    return store


def _point_at(artifact_root: str, connection: sqlite3.Connection) -> None:
    if not connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'experiments'").fetchone():
        return  # another process is making it
    query = "SELECT experiment_id, artifact_location FROM experiments WHERE name = ?"
    found = connection.execute(query, [EXPERIMENT]).fetchone()
    if not found or local_folder(found[1]) in (None, local_folder(artifact_root)):
        return
    experiment, _ = found
    runs = connection.execute("SELECT run_uuid, artifact_uri FROM runs WHERE experiment_id = ?", [experiment])
    for run_id, old_uri in runs.fetchall():
        new_uri = f"{artifact_root}/{run_id}/artifacts"
        # After a move, earlier releases went on writing to the old place.
        if _exists(new_uri) or not _exists(old_uri):
            connection.execute("UPDATE runs SET artifact_uri = ? WHERE run_uuid = ?", [new_uri, run_id])
    connection.execute(
        "UPDATE experiments SET artifact_location = ? WHERE experiment_id = ?", [artifact_root, experiment]
    )


def _exists(uri: str) -> bool:
    folder = local_folder(uri)
    return folder is None or os.path.isdir(folder)  # noqa: PTH112  (it may be another user's)
