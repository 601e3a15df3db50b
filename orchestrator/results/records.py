"""What a worker reports. Measurement and its parts are stored, so fields may only be added."""

import io
import time
from collections.abc import Iterable
from datetime import timedelta
from typing import Any, Literal

import pyarrow as pa
import pyarrow.parquet as pq
from msgspec import Struct, field
from msgspec.structs import astuple

from orchestrator.config.schema import Price
from orchestrator.plan.records import Cell, Launch
from orchestrator.results.fields import Row
from orchestrator.results.setups import Described


class Sample(Struct, frozen=True):
    at_s: float  # Unix time
    round: int
    values: dict[str, float]


class LaunchFacts(Struct, frozen=True, kw_only=True):
    hardware: str | None = None
    device: str | None = None
    backend_version: str | None = None
    attention_backend: str | None = None
    kv_cache_dtype: str | None = None
    kv_capacity_tokens: int | None = None
    kv_window_tokens: int | None = None
    profiler: str | None = None
    weights: str | None = None
    startup_s: float | None = None


class Measurement(Struct, frozen=True, kw_only=True):
    """One cell in one launch."""

    cell: int
    repeat: int
    status: Literal["ok", "invalid", "failed"]
    reason: str | None = None
    note: str | None = None
    prompt_format: str | None = None
    max_rate: float | None = None
    finished_s: float = field(default_factory=time.time)
    warmup_s: float = 0
    measuring_s: float = 0
    quality_s: float = 0
    preemptions: int | None = None
    cached_tokens: int | None = None
    figures: dict[str, float] = {}  # this launch's own, for comparisons
    mean_queue_ms: float | None = None
    kernel_shares: dict[str, float] = {}
    gpu_idle_s: float | None = None
    retrieval_accuracy: float | None = None
    probe_answers: list[str] = []
    eval_scores: dict[str, list[float | None]] = {}
    samples: list[Sample] = []
    facts: LaunchFacts = LaunchFacts()
    provenance: dict[str, Any] = {}

    @property
    def cell_s(self) -> float:
        return self.warmup_s + self.measuring_s + self.quality_s


class GpuTime(Struct, kw_only=True):
    """In GPU-seconds. A launch without a GPU counts as one."""

    startup_s: float = 0
    warmup_s: float = 0
    measuring_s: float = 0
    quality_s: float = 0
    idle_s: float = 0

    def __str__(self) -> str:
        parts = dict(zip(("start-up", "warm-up", "measuring", "quality", "idle"), astuple(self), strict=True))
        total_s = sum(parts.values())
        shares = ", ".join(f"{part} {spent_s / total_s:.0%}" for part, spent_s in parts.items() if spent_s)
        return f"GPU time {timedelta(seconds=round(total_s))}: {shares}" if total_s else "No GPU time"


class Stored(Struct, frozen=True):
    """A sweep that has ended."""

    cells: list[Row]
    setups: dict[str, Described] = {}  # by the cells' setup_id
    conclusions: list[str] = []
    gpu_time: GpuTime | None = None
    pairs: list[tuple[int, int]] = []  # the cells that it compares: base, new
    compare: dict[str, Any] = {}  # its settings under that key
    gpu_hour_price: Price = None
    timelines: dict[int, list[Sample]] = {}  # of a few cells


class Outcome(Struct, frozen=True):
    measurement: Measurement
    requests_parquet: bytes = b""
    engine_log: str = ""
    may_pass: bool = False  # a failure that a fresh launch might not repeat


class Activity(Struct, frozen=True):
    """What a worker is about to do."""

    text: str
    cell: int | None = None
    device: str | None = None  # given once, when a launch starts


class Identified(Struct, frozen=True):
    """What a launch knows of its engine and its hardware, so far."""

    facts: LaunchFacts
    packages: dict[str, str]


class Occupied(Struct, frozen=True):
    """A worker cannot use its GPUs. It gives the launch back, and ends its job once they are free."""

    reason: str


Event = Activity | Outcome | Identified | Occupied


def failures(launch: Launch, cells: Iterable[Cell], reason: str, may_pass: bool = False) -> list[Outcome]:
    return [
        Outcome(
            Measurement(cell=cell.index, repeat=launch.repeat, status="failed", reason=reason),
            may_pass=may_pass,
        )
        for cell in cells
    ]


def to_parquet(table: pa.Table) -> bytes:
    buffer = io.BytesIO()
    pq.write_table(table, buffer, compression="zstd")
    return buffer.getvalue()


def from_parquet(outcomes: Iterable[Outcome]) -> pa.Table | None:
    files = [pq.ParquetFile(io.BytesIO(o.requests_parquet)) for o in outcomes if o.requests_parquet]
    return pa.concat_tables(file.read() for file in files) if files else None
