"""Things that are built once on a node and then shared."""

import fcntl
import hashlib
import re
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec
from filelock import FileLock

MARKER = ".complete"


def built_once(parent: Path, label: str, recipe: Any, build: Callable[[Path], object]) -> Path:
    """The folder that `build` fills for this recipe. Others wait for it; a half-built one is redone.

    It is built in place, and marked last.
    """
    folder = folder_for(parent, label, recipe)
    marker = folder / MARKER
    parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not marker.exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            try:
                build(folder)
            except BaseException:
                shutil.rmtree(folder, ignore_errors=True)
                raise
        marker.touch()  # its time is that of the last use
    return folder


def find_built(parent: Path, label: str, recipe: Any) -> Path | None:
    folder = folder_for(parent, label, recipe)
    return folder if (folder / MARKER).exists() else None


def folder_for(parent: Path, label: str, recipe: Any) -> Path:
    digest = hashlib.sha256(msgspec.json.encode(recipe, order="sorted")).hexdigest()[:12]
    return parent / f"{_plain(label)}-{digest}"


@contextmanager
def in_use(folder: Path) -> Iterator[None]:
    """Keeps `prune` off a folder of `built_once`, for as long as this process lives at most."""
    with (folder / MARKER).open() as marker:
        fcntl.flock(marker, fcntl.LOCK_SH)
        yield


def prune(parent: Path, unused_s: float, kept_labels: Iterable[str]) -> None:
    kept = set(map(_plain, kept_labels))
    for marker in parent.glob(f"*/{MARKER}"):
        folder = marker.parent
        if folder.name.rpartition("-")[0] in kept:
            continue
        # Either lock fails with an OSError if someone is building or using it.
        with suppress(OSError), FileLock(f"{folder}.lock", blocking=False), marker.open("r+") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if time.time() - marker.stat().st_mtime > unused_s:
                marker.unlink()
                shutil.rmtree(folder)


def _plain(label: str) -> str:
    return re.sub(r"[^A-Za-z0-9.]+", "-", label)[-60:].strip(".-")
