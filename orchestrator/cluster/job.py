"""A launch on a worker, as the driver follows it."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from msgspec.structs import replace

from orchestrator.cluster.placement import Slot
from orchestrator.plan.estimates import Estimates
from orchestrator.plan.splitting import Backlog
from orchestrator.records.plan import Launch

# preparing: its node installs and downloads. pending: Ray has yet to start its worker.
# occupied: it has given its launch back, and holds GPUs that cannot be used.
State = Literal["preparing", "pending", "starting", "measuring", "occupied"]


@dataclass(eq=False)
class Job:
    launch: Launch
    slot: Slot
    since_s: float  # in this state, or on this cell
    state: State = "pending"
    cell: int | None = None
    heard_s: float = 0  # when its last event came
    answered_s: float = 0  # when it last showed that it runs
    begun: set[int] = field(default_factory=set)
    number: int = field(default_factory=itertools.count().__next__)

    @property
    def is_running(self) -> bool:
        return self.state in ("starting", "measuring")

    def backlog(self, now_s: float, estimates: Estimates) -> Backlog:
        launch = self.launch
        current = [cell for cell in launch.cells if cell.index == self.cell]
        takes_s = estimates.cells_s(current) if self.state == "measuring" else estimates.startup_s(launch)
        spent_s = now_s - self.since_s if self.is_running else 0
        left = tuple(cell for cell in launch.cells if cell.index not in self.begun)
        return Backlog(replace(launch, cells=left), max(0, takes_s - spent_s), self.slot.device)


@dataclass(frozen=True)
class Ended:
    error: str | None = None  # set if the worker itself was lost


def working(jobs: Iterable[Job]) -> list[Job]:
    """Those that still have their launch."""
    return [job for job in jobs if job.state != "occupied"]
