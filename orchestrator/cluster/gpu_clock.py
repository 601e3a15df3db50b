"""Adds up where a sweep's GPU time goes."""

from collections.abc import Iterable

from msgspec.structs import astuple, replace

from orchestrator.cluster.job import Job
from orchestrator.records.measurement import Measurement
from orchestrator.store.journal import Journal

SAVE_EVERY_S = 10  # kill -9 gives no later chance


class GpuClock:
    """The whole is the most GPUs that worked at once, from the first start to the last stop."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._spent = journal.gpu_time()  # before an interruption
        self._before_s = sum(astuple(self._spent))
        self._first_s: float | None = None
        self._last_s = self._most_gpus = self._save_at_s = 0.0

    def observe(self, jobs: Iterable[Job], now_s: float) -> None:
        gpus = sum(_gpus(job) for job in jobs if job.is_running)
        if gpus:
            self._first_s = now_s if self._first_s is None else self._first_s
            self._last_s, self._most_gpus = now_s, max(self._most_gpus, gpus)
        if now_s > self._save_at_s:
            self._save_at_s = now_s + SAVE_EVERY_S
            self.save()

    def started(self, job: Job, taken_s: float) -> None:
        self._spent.startup_s += _gpus(job) * taken_s

    def measured(self, job: Job, measurement: Measurement) -> None:
        self._spent.warmup_s += _gpus(job) * measurement.warmup_s
        self._spent.measuring_s += _gpus(job) * measurement.measuring_s
        self._spent.quality_s += _gpus(job) * measurement.quality_s

    def save(self) -> None:
        whole_s = self._before_s + self._most_gpus * (self._last_s - (self._first_s or 0))
        unaccounted_s = max(0, whole_s - sum(astuple(self._spent)))
        self._journal.record_gpu_time(replace(self._spent, idle_s=self._spent.idle_s + unaccounted_s))


def _gpus(job: Job) -> int:
    return job.slot.gpus or 1
