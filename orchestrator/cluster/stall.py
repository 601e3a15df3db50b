"""Ends a sweep in which nothing can start. Ray would wait for ever."""

from orchestrator.cluster.devices import Devices, Node
from orchestrator.cluster.job import working
from orchestrator.cluster.pool import Pool
from orchestrator.cluster.progress import Progress
from orchestrator.errors import Stopped
from orchestrator.records.plan import Launch
from orchestrator.text import counted


class StallWatch:
    def __init__(self, pool: Pool, devices: Devices, progress: Progress, wait_s: float) -> None:
        self._pool, self._devices, self._progress, self._wait_s = pool, devices, progress, wait_s
        self._stalled_since_s: float | None = None

    def check(self, waiting: list[Launch], nodes: list[Node], now_s: float) -> None:
        """Raises Stopped."""
        pool = self._pool
        jobs = working(pool.jobs)
        unstarted = waiting or [job.launch for job in jobs]
        if not unstarted or any(job.state != "pending" for job in jobs):
            self._stalled_since_s = None
            return
        first = unstarted[0]
        if not jobs and all(launch.setup.gpus in pool.too_wide for launch in unstarted):
            gpus = counted(first.setup.gpus, "GPU")
            raise Stopped(f"no node type of the autoscaler has the {gpus} of {first.name}")

        reasons = [
            self._devices.why_nowhere(first, nodes) or "what it needs is in use",
            *pool.unusable.values(),
        ]
        why = "; ".join(reasons[:2])
        if self._stalled_since_s is None:
            self._stalled_since_s = now_s
            if not pool.jobs:
                self._progress.say(f"waiting up to timeouts.wait_s: {why}")
        elif now_s - self._stalled_since_s > self._wait_s:
            raise Stopped(f"nothing could start within timeouts.wait_s: {why}")
