"""A whole sweep, as it is stored. Fields may only be added."""

from datetime import timedelta
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import astuple

from orchestrator.records.config import Price
from orchestrator.records.measurement import Sample
from orchestrator.records.result import CellResult

FORMAT_VERSION = 1  # of the journal and of the MLflow runs
SetupDescription = dict[str, dict[str, str]]  # section -> name -> value
# A step of `bisect` or `explain`, or a night's check, is never `latest`.
Purpose = Literal["sweep", "bisect", "explain", "confirm"]
CONFIRM_PREFIX = "confirm-"  # of its name


class Sweep(Struct, frozen=True, kw_only=True):
    """As MLflow lists it."""

    id: str
    name: str
    started: str
    status: str  # MLflow's, in lower case
    cells: int
    backends: list[str]
    accepted: float | None  # when it was made the baseline, in Unix time
    run_id: str
    format_version: int
    purpose: Purpose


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


class SweepResults(Struct, frozen=True):
    cells: list[CellResult]
    setups: dict[str, SetupDescription] = {}  # by the cells' setup_id
    conclusions: list[str] = []
    gpu_time: GpuTime | None = None
    pairs: list[tuple[int, int]] = []  # the cells that it compares: base, new
    compare: dict[str, Any] = {}  # its settings under that key
    gpu_hour_price: Price = None
    timelines: dict[int, list[Sample]] = {}  # of a few cells

    @property
    def paired_cells(self) -> list[tuple[CellResult, CellResult]]:
        return [(self.cells[base], self.cells[new]) for base, new in self.pairs]

    @property
    def is_fine(self) -> bool:
        return all(cell.is_fine for cell in self.cells)
