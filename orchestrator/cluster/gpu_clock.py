"""Adds up where a sweep's GPU time goes."""

from collections.abc import Iterable

from msgspec.structs import astuple, replace

from orchestrator.cluster.job import Job
from orchestrator.results.records import GpuTime, Measurement


class GpuClock:
    """The whole is the most GPUs that worked at once, from the first start to the last stop."""

    def __init__(self, before: GpuTime) -> None:
        """`before` is what the sweep had spent when it was interrupted."""
        self._spent, self._before_s = replace(before), sum(astuple(before))
        self._first_s: float | None = None
        self._last_s = self._most_gpus = 0.0

    def observe(self, jobs: Iterable[Job], now_s: float) -> None:
        if gpus := sum(_gpus(job) for job in jobs if job.state in ("starting", "measuring")):
            self._first_s = now_s if self._first_s is None else self._first_s
            self._last_s, self._most_gpus = now_s, max(self._most_gpus, gpus)

    def started(self, job: Job, taken_s: float) -> None:
        self._spent.startup_s += _gpus(job) * taken_s

    def measured(self, job: Job, measurement: Measurement) -> None:
        self._spent.warmup_s += _gpus(job) * measurement.warmup_s
        self._spent.measuring_s += _gpus(job) * measurement.measuring_s
        self._spent.quality_s += _gpus(job) * measurement.quality_s

    def read(self) -> GpuTime:
        whole_s = self._before_s + self._most_gpus * (self._last_s - (self._first_s or 0))
        return replace(self._spent, idle_s=self._spent.idle_s + max(0, whole_s - sum(astuple(self._spent))))


def _gpus(job: Job) -> int:
    return job.slot.gpus or 1
