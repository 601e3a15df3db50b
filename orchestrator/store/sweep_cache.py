"""Keeps MLflow's list of sweeps beside its database, until that changes.

Reading a sweep then needs no import of MLflow, which would take most of a verb's time.
"""

import secrets
import sqlite3
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from orchestrator.store.run_format import Run

CACHE_FILE = "mlflow-sweeps.json"


class _Stamp(Struct, frozen=True):
    """Every write to a file changes it, and no copy has it."""

    inode: int
    size: int
    changed_ns: int


class _Cache(Struct, frozen=True):
    stamp: _Stamp
    runs: list[Run]


def cached(database: Path, search: Callable[[], list[Run]]) -> list[Run]:
    file = database.with_name(CACHE_FILE)
    stamp = _stamp_of(database)
    if not stamp:
        return search()
    with suppress(OSError, msgspec.DecodeError):
        cache = msgspec.json.decode(file.read_bytes(), type=_Cache)
        if cache.stamp == stamp:
            return cache.runs

    partial = file.with_suffix(f".{secrets.token_hex(4)}.partial")
    try:
        # Within one tick of the file system's clock, a further write could leave the stamp as it is.
        is_settled = _create(partial) > stamp.changed_ns
        runs = search()
        if is_settled:
            with suppress(OSError):
                partial.write_bytes(msgspec.json.encode(_Cache(stamp, runs)))
                partial.replace(file)
        return runs
    finally:
        with suppress(OSError):
            partial.unlink()


def _stamp_of(database: Path) -> _Stamp | None:
    """None if the file does not show every change."""
    try:
        # Opening it also makes NFS ask for its times afresh.
        with closing(sqlite3.connect(f"{database.as_uri()}?mode=rw", uri=True)) as connection:
            (journal_mode,) = connection.execute("PRAGMA journal_mode").fetchone()
        status = database.stat()
    except (OSError, sqlite3.Error):
        return None
    if journal_mode == "wal":  # changes go to another file first
        return None
    return _Stamp(status.st_ino, status.st_size, status.st_ctime_ns)


def _create(file: Path) -> int:
    """Returns the time by the file system's clock, or 0 if it cannot be written."""
    try:
        file.touch()
        return file.stat().st_ctime_ns
    except OSError:
        return 0
