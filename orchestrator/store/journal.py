"""A sweep's results on disk. Each file is written whole or not at all, and before MLflow hears of it.

It is a gate: no secret gets through it.
"""

import fcntl
import hashlib
import os
import re
import secrets
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import pyarrow as pa
from msgspec import Struct
from msgspec.structs import replace

from orchestrator.errors import Stopped, UsageError
from orchestrator.load.table import from_parquet
from orchestrator.records.config import Config
from orchestrator.records.measurement import Measurement, Outcome
from orchestrator.records.plan import Hardware
from orchestrator.records.result import CellResult
from orchestrator.records.sweep import FORMAT_VERSION, GpuTime, Purpose
from orchestrator.redaction import redacted, redacted_override
from orchestrator.store.earlier import purpose_by_name, started_ms_by_id, with_cause
from orchestrator.store.location import output_folder

HEADER, GPU_TIME, DONE, ACCEPTED = "sweep.json", "gpu-time.json", "done", "accepted"
_ENTRY = re.compile(r"(\d+)-(-?\d+)(-lost)?\.json")


def new_sweep_id() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"


class Invocation(Struct, frozen=True, kw_only=True):
    """What it takes to make a sweep's plan again."""

    overrides: list[str]
    config_dir: str | None
    cwd: str
    hardware: Hardware


class Header(Struct, frozen=True, kw_only=True):
    format_version: int = FORMAT_VERSION
    sweep_id: str
    name: str
    purpose: Purpose | None = None
    started_ms: int | None = None  # Unix time
    config: Any  # a Config. It is read back as plain data, since each release has other keys
    cells: list[CellResult]  # as planned
    pairs: list[tuple[int, int]] | None = None
    setups: dict[str, Any] | None = None  # by the launch's name
    invocation: Invocation | None = None
    is_extended: bool = False  # its later cells were added by `resume`, and so are out of the grid's order

    @property
    def is_search(self) -> bool:
        return bool(self.config and self.config.get("search", {}).get("budget_s"))


class _Start(Struct):
    started_ms: int | None = None


class Entry(Struct, frozen=True):
    file_name: str
    measurement: Measurement | None  # None if it is torn
    is_lost: bool  # an attempt that had to be repeated


T = TypeVar("T")


def as_journaled(data: T) -> T:
    """As the journal would hold it, so that it can be set beside what the journal does hold."""
    return redacted(data)


def overrides_as_journaled(overrides: Iterable[str]) -> list[str]:
    return [redacted_override(argument) for argument in overrides]


class Journal:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.sweep_id = folder.name

    @property
    def output_dir(self) -> Path:
        return self.folder.parent.parent

    @classmethod
    def all_in(cls, output_dir: Path) -> list["Journal"]:
        """Newest first."""
        journals = [cls(header.parent) for header in output_dir.glob(f"sweeps/*/{HEADER}")]
        return sorted(journals, key=Journal.started_ms, reverse=True)

    @classmethod
    def of(cls, sweep_id: str, output_dir: str) -> "Journal":
        return cls(output_folder(output_dir) / "sweeps" / sweep_id)

    def started_ms(self) -> int:
        """Not from a file's time, which a copy does not keep."""
        with suppress(OSError, msgspec.DecodeError):
            started_ms = msgspec.json.decode((self.folder / HEADER).read_bytes(), type=_Start).started_ms
            if started_ms:
                return started_ms
        return started_ms_by_id(self.sweep_id)

    def mark_accepted(self, at_s: float) -> None:
        if self.folder.is_dir():  # the sweep may have run elsewhere
            self._write(ACCEPTED, str(at_s).encode())

    def accepted_s(self) -> float | None:
        file = self.folder / ACCEPTED
        return float(file.read_text()) if file.exists() else None

    def create(self, header: Header) -> None:
        if header.invocation:
            overrides = overrides_as_journaled(header.invocation.overrides)
            header = replace(header, invocation=replace(header.invocation, overrides=overrides))
        self._write(HEADER, msgspec.json.encode(redacted(header)))

    def discard(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Held by the driver of a running sweep, and freed however that ends."""
        with self._writing():
            self.folder.mkdir(parents=True, exist_ok=True)
            lock = (self.folder / "lock").open("a")
        with lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise UsageError(f"sweep {self.sweep_id} is still running") from None
            yield

    def is_running(self) -> bool:
        try:
            with (self.folder / "lock").open() as lock:  # only to read: it may be another user's
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return not isinstance(error, FileNotFoundError)
        return False

    @property
    def is_done(self) -> bool:
        """Measured and published in full."""
        return (self.folder / DONE).exists()

    def mark_done(self, done: bool) -> None:
        with suppress(OSError):  # the mark only helps `resume` choose
            if done:
                (self.folder / DONE).touch()
            else:
                (self.folder / DONE).unlink()

    def header(self) -> Header:
        try:
            header = msgspec.json.decode((self.folder / HEADER).read_bytes(), type=Header)
        except (OSError, msgspec.DecodeError) as error:
            raise UsageError(f"{self.folder / HEADER} is damaged ({error}); run the sweep again") from None
        if header.format_version > FORMAT_VERSION:
            raise UsageError(f"sweep {self.sweep_id} was stored by a later release; upgrade to read it")
        return header

    def purpose(self) -> Purpose:
        header = self.header()
        if header.purpose:
            return header.purpose
        others = Journal.all_in(self.output_dir)
        return purpose_by_name(header.name, (other.header().name for other in others))

    def record(self, outcome: Outcome, lost: bool = False) -> None:
        """A lost attempt is kept beside the one that replaces it."""
        outcome = redacted(outcome)
        stem = _stem(outcome.measurement.cell, outcome.measurement.repeat, lost)
        for kind, content in (("parquet", outcome.requests_parquet), ("log", outcome.engine_log.encode())):
            if content:
                self._write(f"{stem}.{kind}", content)
            else:
                (self.folder / f"{stem}.{kind}").unlink(missing_ok=True)
        for number, trace in enumerate(outcome.traces):
            self._write(f"{outcome.measurement.cell}-profile-{number}.trace.json.gz", trace)
        # Last, as it makes the entry count.
        self._write(f"{stem}.json", msgspec.json.encode(outcome.measurement))

    def read(self, cell: int, repeat: int, lost: bool = False) -> Outcome:
        entry, requests, log = (
            self.folder / f"{_stem(cell, repeat, lost)}.{kind}" for kind in ("json", "parquet", "log")
        )
        return Outcome(
            with_cause(msgspec.json.decode(entry.read_bytes(), type=Measurement)),
            requests.read_bytes() if requests.exists() else b"",
            log.read_bytes().decode(errors="replace") if log.exists() else "",
        )

    def entries(self) -> Iterator[Entry]:
        for name in sorted(path.name for path in self.folder.iterdir()):
            parts = _ENTRY.fullmatch(name)
            if parts:
                cell, repeat, is_lost = int(parts[1]), int(parts[2]), bool(parts[3])
                yield Entry(name, self._whole(cell, repeat, is_lost), is_lost)

    def _whole(self, cell: int, repeat: int, lost: bool) -> Measurement | None:
        try:
            outcome = self.read(cell, repeat, lost)
            has_requests = from_parquet([outcome]) is not None
        except (OSError, msgspec.DecodeError, pa.ArrowException):
            return None
        measurement = outcome.measurement
        needs_requests = measurement.is_timed and measurement.status != "failed" and repeat >= 0
        return measurement if has_requests or not needs_requests else None

    def digest(self, config: Config) -> str:
        """Stands for all that the results are made from: the measurements and the settings."""
        settings = redacted(replace(config, output_dir=""))  # the folder may move
        digest = hashlib.sha256(msgspec.json.encode(settings))
        for name in sorted(path.name for path in self.folder.iterdir()):
            if name.endswith((".json", ".parquet")):
                digest.update(name.encode())
                digest.update((self.folder / name).read_bytes())
        return digest.hexdigest()

    def record_gpu_time(self, spent: GpuTime) -> None:
        self._write(GPU_TIME, msgspec.json.encode(spent))

    def gpu_time(self) -> GpuTime:
        with suppress(OSError, msgspec.DecodeError):
            return msgspec.json.decode((self.folder / GPU_TIME).read_bytes(), type=GpuTime)
        return GpuTime()

    def _write(self, name: str, content: bytes) -> None:
        partial = self.folder / f"{name}.partial"
        with self._writing():
            try:
                with partial.open("wb") as file:
                    file.write(content)
                    file.flush()
                    os.fsync(file.fileno())
                partial.replace(self.folder / name)
            except OSError:
                partial.unlink(missing_ok=True)
                raise

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:  # to measure on would only spend GPU time on results that cannot be kept
            raise Stopped(f"cannot write to output_dir: {error.strerror}: {self.folder}") from None


def _stem(cell: int, repeat: int, lost: bool) -> str:
    return f"{cell}-{repeat}-lost" if lost else f"{cell}-{repeat}"
