"""What a worker reports. Measurement and its parts are stored, so fields may only be added."""

import time
from collections.abc import Mapping
from typing import Any, Literal

from msgspec import Struct, field

from orchestrator.records.config import Revision
from orchestrator.records.failure import Cause, Failure
from orchestrator.records.plan import Cell, Launch
from orchestrator.records.result import RecallMode, Score


class Readings(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Of an engine and its GPUs at one moment. Memory and power are sums over the GPUs, the others means."""

    kv_usage: float | None = None
    running: float | None = None
    waiting: float | None = None
    gpu_utilization: float | None = None
    gpu_memory_bytes: float | None = None
    gpu_power_w: float | None = None
    gpu_sm_clock_mhz: float | None = None
    gpu_memory_clock_mhz: float | None = None
    gpu_throttled: float | None = None


class Sample(Struct, frozen=True):
    at_s: float  # Unix time
    round: int
    values: Readings


class GpuDescription(Struct, frozen=True, kw_only=True):
    """None is what NVML does not tell."""

    name: str | None = None
    uuid: str | None = None
    memory_bytes: int | None = None
    power_limit_w: float | None = None
    driver: str | None = None
    cuda_driver: int | None = None


class Provenance(Struct, frozen=True, kw_only=True):
    """Where and how a launch ran."""

    host: str | None = None
    os: str | None = None
    cpu: str | None = None
    cores: int | None = None
    memory_bytes: int | None = None
    niceness: int | None = None
    gpus: list[GpuDescription] = []
    client_packages: Mapping[str, str | None] = {}
    arguments: dict[str, Any] = {}
    command: list[str] = []
    is_forked: bool = False
    environment: dict[str, str] = {}
    packages: Mapping[str, str | None] = {}  # None if its metadata names no version
    engine_settings: dict[str, Any] = {}
    kernels: dict[str, str] = {}
    revision: Revision | None = None


class LaunchFacts(Struct, frozen=True, kw_only=True):
    hardware: str | None = None
    device: str | None = None
    backend_version: str | None = None
    commit: str | None = None
    uncommitted_changes: str | None = None
    attention_backend: str | None = None
    kv_cache_dtype: str | None = None
    kv_capacity_tokens: int | None = None
    kv_window_tokens: int | None = None
    speculation: str | None = None
    tokens_per_draft: int | None = None
    profiler: str | None = None
    weights: str | None = None
    start: str | None = None
    alternation: str | None = None
    ready_s: float | None = None
    startup_s: float | None = None


class Recipe(Struct, frozen=True, kw_only=True):
    """A sweep of one cell."""

    settings: dict[str, Any]
    models: dict[str, dict[str, Any]]
    backends: dict[str, dict[str, Any]]
    stand_ins: dict[str, str]
    model_file: dict[str, Any] | None


class Answer(Struct, frozen=True, array_like=True):
    """To one item of the recall suite."""

    item: int
    mode: RecallMode
    is_right: bool
    text: str
    likeliest: list[list[tuple[str, float]]] = []  # at each token, the likeliest few with their probabilities


class Measurement(Struct, frozen=True, kw_only=True):
    """One cell in one launch."""

    cell: int
    repeat: int
    status: Literal["ok", "invalid", "failed"]
    cause: Cause | None = None
    reason: str | None = None
    note: str | None = None
    is_timed: bool = True
    prompt_format: str | None = None
    max_rate: float | None = None
    max_users: float | None = None
    attainment: float | None = None
    finished_s: float = field(default_factory=time.time)
    warmup_s: float = 0
    measuring_s: float = 0
    quality_s: float = 0
    failed_start_s: float = 0
    discarded_rounds: int | None = None
    preemptions: int | None = None
    cached_tokens: int | None = None
    offloaded_tokens: int | None = None  # of those, from outside the GPU
    image_tokens: int | None = None
    drafts: int | None = None
    drafted_tokens: int | None = None
    accepted_tokens: int | None = None
    figures: dict[str, float] = {}  # this launch's own, for comparisons
    mean_queue_ms: float | None = None
    kernel_shares: dict[str, float] = {}
    gpu_idle_s: float | None = None
    kv_prompt_bytes: int | None = None
    answers: list[Answer] = []
    retrieval_accuracy: float | None = None  # these two are of releases before the recall suite
    probe_answers: list[str] = []
    eval_scores: dict[str, Score] = {}
    samples: list[Sample] = []
    facts: LaunchFacts = LaunchFacts()
    provenance: Provenance = field(default_factory=Provenance)
    recipe: Recipe | None = None  # for reproduce.sh

    @property
    def cell_s(self) -> float:
        return self.warmup_s + self.measuring_s + self.quality_s


class Outcome(Struct, frozen=True):
    measurement: Measurement
    requests_parquet: bytes = b""
    engine_log: str = ""
    is_transient: bool = False  # a failure that a fresh launch might not repeat
    traces: list[bytes] = []  # of a profile, in gzip


class Activity(Struct, frozen=True):
    """What a worker is about to do."""

    text: str
    cell: int | None = None
    device: str | None = None  # given once, when a launch starts


class Identified(Struct, frozen=True):
    """What a launch knows of its engine and its hardware, so far."""

    group: int
    facts: LaunchFacts
    packages: Mapping[str, str | None]


class Occupied(Struct, frozen=True):
    """A worker cannot use its GPUs. It gives the launch back, and ends its job once they are free."""

    reason: str


class CannotFork(Struct, frozen=True):
    """So that what is compared starts alike, the rest of the sweep starts plainly."""

    reason: str


Event = Activity | Outcome | Identified | Occupied | CannotFork


def failed_outcome(launch: Launch, cell: Cell, failure: Failure, is_transient: bool = False) -> Outcome:
    measurement = Measurement(
        cell=cell.index, repeat=launch.repeat, status="failed", cause=failure.cause, reason=failure.reason
    )
    return Outcome(measurement, is_transient=is_transient)
