"""The loop of a sweep: ask what is left, start what fits, write down what comes back."""

import time
from collections.abc import Callable

from orchestrator.cluster.autoscaling import demands_of
from orchestrator.cluster.devices import Devices, Node
from orchestrator.cluster.gpu_clock import GpuClock
from orchestrator.cluster.job import Ended, Job, working
from orchestrator.cluster.pool import Pool
from orchestrator.cluster.progress import Progress
from orchestrator.cluster.scheduler import Scheduler
from orchestrator.cluster.sharing import WorkSharing
from orchestrator.cluster.stall import StallWatch
from orchestrator.cluster.watchdog import why_overdue
from orchestrator.errors import Stopped
from orchestrator.plan.alternation import with_sides_joined
from orchestrator.plan.estimates import Estimates
from orchestrator.plan.next_work import in_order
from orchestrator.records.failure import Cause, Failure
from orchestrator.records.measurement import (
    Activity,
    CannotFork,
    Event,
    Identified,
    Occupied,
    Outcome,
    failed_outcome,
)
from orchestrator.records.plan import PROFILE_REPEAT, Plan
from orchestrator.store.ledger import Ledger
from orchestrator.text import one_line

TICK_S = 1.0
PENDING_S = 300  # another job can take a slot between our look and our request


class Driver:
    def __init__(
        self,
        plan: Plan,
        ledger: Ledger,
        pool: Pool,
        devices: Devices,
        estimates: Estimates,
        progress: Progress,
        now_s: Callable[[], float] = time.monotonic,
    ) -> None:
        self._plan, self._ledger, self._pool, self._devices = plan, ledger, pool, devices
        self._estimates, self._progress, self._now_s = estimates, progress, now_s
        self._scheduler = Scheduler(plan, ledger, pool, devices, progress, now_s)
        self._sharing = WorkSharing(pool, self._scheduler, estimates, progress)
        self._stall = StallWatch(pool, devices, progress, plan.config.timeouts.wait_s)
        self._clock = GpuClock(ledger.journal)

    def run(self, deadline_s: float) -> None:
        """Raises Stopped if it cannot finish."""
        try:
            self._ask_what_is_left()
            while self._start_what_fits():
                if self._now_s() > deadline_s:
                    raise Stopped("the time budget, timeouts.sweep_s, is used up")
                ended = self._follow() + self._cancel_overdue() + self._end_frozen()
                if ended:
                    self._ask_what_is_left()
                    self._scheduler.hand_over(ended)
        finally:
            self._clock.save()

    def _ask_what_is_left(self) -> None:
        jobs = working(self._pool.jobs)
        under_way = {(cell.index, job.launch.repeat) for job in jobs for cell in job.launch.cells}
        work = in_order(self._ledger.work(under_way), self._estimates)
        unfit_groups = {group for _, group in self._pool.unfit}  # these must fail alone
        self._scheduler.waiting = with_sides_joined(self._plan, work, unfit_groups)

    def _start_what_fits(self) -> bool:
        """Returns whether anything is left to do."""
        pool, scheduler = self._pool, self._scheduler
        nodes = pool.nodes()
        scheduler.choose_devices(nodes)
        self._fail_what_no_node_installs(nodes)
        placer = scheduler.start_waiting(nodes)
        self._sharing.share_out(placer, self._now_s())
        pool.release_idle()
        if pool.can_grow:
            pool.demand(demands_of(self._plan, scheduler.waiting, pool.jobs, self._devices, nodes))
        self._stall.check(scheduler.waiting, nodes, self._now_s())
        return bool(scheduler.waiting or working(pool.jobs))

    def _fail_what_no_node_installs(self, nodes: list[Node]) -> None:
        hopeless = list(self._scheduler.without_a_fit_node(nodes))
        for launch, problem in hopeless:
            for cell in launch.cells:
                self._record(failed_outcome(launch, cell, Failure(Cause.SETUP, problem)))
        if hopeless:
            self._ask_what_is_left()

    def _follow(self) -> list[Job]:
        """Until a job gives back what it did not measure, or for one tick. Returns those that did."""
        tick_ends_s = self._now_s() + TICK_S
        ended: list[Job] = []
        while not ended and self._now_s() < tick_ends_s:
            for job, event in self._pool.next_events(max(0, tick_ends_s - self._now_s())):
                self._handle(job, event)
                if isinstance(event, Occupied | Ended):
                    ended.append(job)
            self._clock.observe([*self._pool.jobs, *ended], self._now_s())
        return ended

    def _cancel_overdue(self) -> list[Job]:
        pending = [job for job in self._pool.jobs if job.state == "pending"]
        overdue = [job for job in pending if self._now_s() - job.since_s > PENDING_S]
        for job in overdue:
            self._scheduler.cancel(job)
        return overdue

    def _end_frozen(self) -> list[Job]:
        frozen = []
        for job in list(self._pool.jobs):
            reason = why_overdue(job, self._pool, self._plan.config.timeouts, self._now_s())
            if reason:
                self._pool.cancel(job)
                self._on_end(job, Ended(reason))
                frozen.append(job)
        return frozen

    def _handle(self, job: Job, event: Event | Ended) -> None:
        job.heard_s = self._now_s()
        match event:
            case Activity():
                self._on_activity(job, event)
            case Identified():
                self._ledger.refuse_changes(event)
            case Outcome():
                self._on_outcome(job, event)
            case Occupied():
                job.state = "occupied"
                self._progress.activity(job, Activity(f"waiting, as {event.reason}"))
            case CannotFork():
                self._stop_forking(event.reason)
            case Ended():
                self._on_end(job, event)

    def _stop_forking(self, reason: str) -> None:
        if self._pool.can_fork:
            self._progress.say(f"launches start plainly from here on: {one_line(reason, 600)}")
        self._pool.can_fork = False

    def _on_activity(self, job: Job, activity: Activity) -> None:
        now_s = self._now_s()
        if activity.cell is not None and job.state == "starting":
            self._clock.started(job, now_s - job.since_s)
            self._estimates.learn_startup(job.launch, now_s - job.since_s)
        if job.state == "pending" or activity.cell != job.cell:
            job.state = "starting" if activity.cell is None else "measuring"
            job.cell, job.since_s = activity.cell, now_s
        if activity.cell is not None:
            job.begun.add(activity.cell)
        self._progress.activity(job, activity)

    def _on_outcome(self, job: Job, outcome: Outcome) -> None:
        measurement = outcome.measurement
        job.cell = None
        self._clock.measured(job, measurement)
        if measurement.status == "ok" and measurement.repeat != PROFILE_REPEAT:
            self._estimates.learn_cell(measurement.cell, measurement.cell_s)
        self._record(outcome)

    def _on_end(self, job: Job, ended: Ended) -> None:
        if job.state == "starting":
            self._clock.started(job, self._now_s() - job.since_s)
        self._progress.ended(job)
        if not ended.error:
            return
        # The cause may be the cell that it was on or, unless its whole node is gone, the start.
        blamed = [cell for cell in job.launch.cells if cell.index == job.cell]
        if job.slot.node not in self._pool.nodes():
            self._progress.say(f"lost node {job.slot.node.name}")
        elif job.state in ("pending", "starting"):
            blamed = list(job.launch.cells)
        failure = Failure(Cause.WORKER_LOST, ended.error)
        for cell in blamed:
            self._record(failed_outcome(job.launch, cell, failure, is_transient=True))
        job.state = "occupied"  # nothing may follow on this slot

    def _record(self, outcome: Outcome) -> None:
        status = self._ledger.record(outcome)
        if status:
            self._progress.measured(outcome.measurement, status, self._ledger.cells_done)
