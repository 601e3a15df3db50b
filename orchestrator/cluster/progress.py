"""Shows what each worker is doing: a live table on a terminal, plain lines elsewhere."""

import time
from dataclasses import dataclass
from datetime import timedelta
from typing import Self

from orchestrator.cluster.job import Job
from orchestrator.records.measurement import Activity, Measurement
from orchestrator.records.plan import Plan
from orchestrator.terminal.live import LiveLines
from orchestrator.text import one_line


@dataclass
class _Line:
    device: str
    doing: str


class Progress:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._lines: dict[Job, _Line] = {}
        self._done, self._total = 0, sum(not cell.skip for cell in plan.cells)
        self._ends_s: float | None = None
        self._live = LiveLines(self._rows, self._overall)

    def __enter__(self) -> Self:
        self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    def say(self, message: str) -> None:
        self._live.say(f"[{time.strftime('%H:%M:%S')}] {message}")

    def expect(self, left_s: float) -> None:
        self._ends_s = time.monotonic() + left_s

    def started(self, job: Job) -> None:
        self._lines[job] = _Line(job.slot.node.name, f"{job.launch.name}: waiting for a worker")
        if job.state == "preparing":
            self.activity(job, Activity("installing, downloading and importing"))

    def activity(self, job: Job, activity: Activity) -> None:
        line = self._lines[job]
        if activity.device:
            line.device = f"{job.slot.node.name} {activity.device}"
        subject = job.launch if activity.cell is None else self._plan.cells[activity.cell]
        line.doing = f"{subject.name}: {activity.text}"
        if not self._live.is_drawn:
            self.say(f"{line.device}: {line.doing}")

    def measured(self, measurement: Measurement, status: str, cells_done: int) -> None:
        self._done = cells_done
        result = f"{status}: {one_line(measurement.reason, 600)}" if measurement.reason else status
        self.say(f"{self._plan.cells[measurement.cell].name}: {result} ({self._overall()})")

    def ended(self, job: Job) -> None:
        del self._lines[job]

    def _overall(self) -> str:
        text = f"{self._done}/{self._total} cells done"
        if self._ends_s is None or self._done == self._total:
            return text
        left = timedelta(seconds=round(max(0, self._ends_s - time.monotonic())))
        return f"{text}, {'at least' if self._plan.is_sequential else 'about'} {left} left"

    def _rows(self) -> list[list[str]]:
        now_s = time.monotonic()
        # A copy, since another thread draws them.
        return [
            [line.device, line.doing, f"{now_s - job.since_s:.0f} s"]
            for job, line in list(self._lines.items())
        ]
