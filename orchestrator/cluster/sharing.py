"""Gives idle GPUs some of the cells of the launches that would end last."""

from orchestrator.cluster.job import working
from orchestrator.cluster.placement import Placer
from orchestrator.cluster.pool import Pool
from orchestrator.cluster.progress import Progress
from orchestrator.cluster.scheduler import Scheduler
from orchestrator.plan.estimates import Estimates
from orchestrator.plan.splitting import Backlog, split

SHARE_EVERY_S = 0.5


class WorkSharing:
    def __init__(self, pool: Pool, scheduler: Scheduler, estimates: Estimates, progress: Progress) -> None:
        self._pool, self._scheduler = pool, scheduler
        self._estimates, self._progress = estimates, progress
        self._next_at_s = 0.0

    def share_out(self, placer: Placer, now_s: float) -> None:
        if not self._estimates.are_informed or now_s < self._next_at_s:
            return
        self._next_at_s = now_s + SHARE_EVERY_S
        jobs = working(self._pool.jobs)
        backlogs = [job.backlog(now_s, self._estimates) for job in jobs]
        self._progress.expect(self._time_left_s(backlogs))
        idle_gpus = placer.idle_gpus()
        if not idle_gpus:
            return
        for position, pieces in split(backlogs, idle_gpus, self._estimates).items():
            for piece, slot in placer.place(pieces):
                self._pool.withdraw(jobs[position], {cell.index for cell in piece.cells})
                self._scheduler.start(piece, slot)

    def _time_left_s(self, backlogs: list[Backlog]) -> float:
        ends_s = [backlog.busy_s + self._estimates.cells_s(backlog.launch.cells) for backlog in backlogs]
        queued_s = sum(map(self._estimates.launch_s, self._scheduler.waiting))
        if_evenly_shared_s = (sum(ends_s) + queued_s) / max(1, len(backlogs))
        return max([if_evenly_shared_s, *ends_s])
