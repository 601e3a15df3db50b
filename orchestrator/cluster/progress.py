"""Shows what each worker is doing: a live table on a terminal, plain lines elsewhere."""

import time
from dataclasses import dataclass
from datetime import timedelta
from typing import Self

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from orchestrator.cluster.job import Job
from orchestrator.plan.records import Plan
from orchestrator.redaction import Redactor
from orchestrator.results.records import Activity, Measurement


@dataclass
class _Line:
    device: str
    doing: str


class Progress:
    def __init__(self, plan: Plan, redactor: Redactor) -> None:
        self._plan, self._redactor = plan, redactor
        self._console = Console(stderr=True)
        self._lines: dict[Job, _Line] = {}
        self._done, self._total = 0, sum(not cell.skip_reason for cell in plan.cells)
        self._ends_s: float | None = None
        self._live = Live(
            get_renderable=self._render, console=self._console, transient=True, refresh_per_second=1
        )

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    def say(self, message: str) -> None:
        self._console.out(f"[{time.strftime('%H:%M:%S')}] {self._redactor.text(message)}", highlight=False)

    def expect(self, left_s: float) -> None:
        self._ends_s = time.monotonic() + left_s

    def started(self, job: Job) -> None:
        self._lines[job] = _Line(job.slot.node.name, f"{job.launch.name}: waiting for a worker")
        if job.state == "preparing":
            self.activity(job, Activity("installing and downloading what is missing"))

    def activity(self, job: Job, activity: Activity) -> None:
        line = self._lines[job]
        if activity.device:
            line.device += f" {activity.device}"
        subject = job.launch if activity.cell is None else self._plan.cells[activity.cell]
        line.doing = f"{subject.name}: {activity.text}"
        if not self._console.is_terminal:
            self.say(f"{line.device}: {line.doing}")

    def measured(self, measurement: Measurement, status: str, cells_done: int) -> None:
        self._done = cells_done
        result = self._redactor.text(f"{status}: {measurement.reason}" if measurement.reason else status)
        self.say(f"{self._plan.cells[measurement.cell].name}: {result[:600]} ({self._overall()})")

    def ended(self, job: Job) -> None:
        del self._lines[job]

    def _overall(self) -> str:
        text = f"{self._done}/{self._total} cells done"
        if self._ends_s is None or self._done == self._total:
            return text
        left = timedelta(seconds=round(max(0, self._ends_s - time.monotonic())))
        return f"{text}, {'about' if self._plan.looks == 1 else 'at least'} {left} left"

    def _render(self) -> RenderableType:
        table = Table.grid(padding=(0, 2))
        for job, line in list(self._lines.items()):
            table.add_row(
                Text(line.device, "bold"),
                Text(self._redactor.text(line.doing)),
                f"{time.monotonic() - job.since_s:.0f} s",
            )
        return Group(table, Text(self._overall()))
