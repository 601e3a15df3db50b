"""The loop of a sweep: ask what is left, start what fits, write down what comes back."""

import math
import time
from collections import Counter

from orchestrator.checks.records import Assignment
from orchestrator.cluster.devices import Devices, Node
from orchestrator.cluster.gpu_clock import GpuClock
from orchestrator.cluster.job import Ended, Job
from orchestrator.cluster.placement import Placer, Slot
from orchestrator.cluster.pool import Demand, Pool
from orchestrator.cluster.progress import Progress
from orchestrator.engines import engine_for
from orchestrator.errors import Stopped
from orchestrator.plan.estimates import Estimates
from orchestrator.plan.next_work import in_order
from orchestrator.plan.records import PROFILE_REPEAT, Launch, Plan
from orchestrator.plan.splitting import split
from orchestrator.results.ledger import Ledger
from orchestrator.results.records import Activity, Event, Identified, Occupied, Outcome, failures

TICK_S, SAVE_CLOCK_EVERY_S = 1.0, 10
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
    ) -> None:
        self._plan, self._ledger, self._pool, self._devices = plan, ledger, pool, devices
        self._estimates, self._progress = estimates, progress
        self._clock = GpuClock(ledger.journal.gpu_time())
        self._waiting: list[Launch] = []
        self._stuck_since_s: float | None = None
        self._split_at_s = self._save_clock_at_s = 0.0
        self._occupied_width: dict[str, int] = {}  # by node

    def run(self, deadline_s: float) -> None:
        """Raises Stopped if it cannot finish."""
        try:
            self._look_ahead([])
            while self._start_what_fits():
                if time.monotonic() > deadline_s:
                    raise Stopped("the time budget, timeouts.sweep_s, is used up")
                self._follow()
        finally:
            self._ledger.journal.record_gpu_time(self._clock.read())

    def _follow(self) -> None:
        """Until a launch ends, or for one tick."""
        jobs, tick_ends_s = self._pool.jobs, time.monotonic() + TICK_S
        ended: list[Job] = []
        while not ended and (left_s := tick_ends_s - time.monotonic()) > 0:
            ended = [job for job, event in self._pool.next_events(left_s) if self._handle(job, event)]
            self._clock.observe([*jobs, *ended], time.monotonic())
        for job in [j for j in jobs if j.state == "pending" and time.monotonic() - j.since_s > PENDING_S]:
            self._cancel(job)
            ended.append(job)
        if ended:
            self._look_ahead(ended)
        if time.monotonic() > self._save_clock_at_s:  # as kill -9 gives no later chance
            self._save_clock_at_s = time.monotonic() + SAVE_CLOCK_EVERY_S
            self._ledger.journal.record_gpu_time(self._clock.read())

    def _handle(self, job: Job, event: Event | Ended) -> bool:
        """Returns whether the job has given back what it did not measure."""
        now_s = time.monotonic()
        if isinstance(event, Activity):
            if event.cell is not None and job.state == "starting":
                self._clock.started(job, now_s - job.since_s)
                self._estimates.learn_startup(job.launch, now_s - job.since_s)
            if job.state == "pending" or event.cell != job.cell:
                job.state = "starting" if event.cell is None else "measuring"
                job.cell, job.since_s = event.cell, now_s
                job.begun.update([] if event.cell is None else [event.cell])
            self._progress.activity(job, event)
        elif isinstance(event, Identified):
            self._ledger.refuse_changes(job.launch.setup, event)
        elif isinstance(event, Outcome):
            measurement, job.cell = event.measurement, None
            self._clock.measured(job, measurement)
            if measurement.status == "ok" and measurement.repeat != PROFILE_REPEAT:
                self._estimates.learn_cell(measurement.cell, measurement.cell_s)
            self._record(event)
        elif isinstance(event, Occupied):
            job.state = "occupied"
            self._progress.activity(job, Activity(f"waiting, as {event.reason}"))
        else:
            self._end(job, event, now_s)
        return isinstance(event, Occupied | Ended)

    def _end(self, job: Job, ended: Ended, now_s: float) -> None:
        if job.state == "starting":
            self._clock.started(job, now_s - job.since_s)
        self._progress.ended(job)
        if not ended.error:
            return
        # The cause may be the cell that it was on or, unless its whole node is gone, the start.
        blamed = [cell for cell in job.launch.cells if cell.index == job.cell]
        if job.slot.node not in self._pool.nodes():
            self._progress.say(f"lost node {job.slot.node.name}")
        elif job.state in ("pending", "starting"):
            blamed = list(job.launch.cells)
        for outcome in failures(job.launch, blamed, ended.error, may_pass=True):
            self._record(outcome)
        job.state = "occupied"  # nothing may follow on this slot

    def _record(self, outcome: Outcome) -> None:
        if status := self._ledger.record(outcome):
            self._progress.measured(outcome.measurement, status, self._ledger.cells_settled)

    def _look_ahead(self, ended: list[Job]) -> None:
        plan = self._plan
        under_way = {(c.index, job.launch.repeat) for job in self._working() for c in job.launch.cells}
        self._waiting = in_order(self._ledger.work(under_way), self._estimates)
        # The other side of a comparison takes over the same worker, and so the same GPUs.
        for job in ended:
            if job.state in ("starting", "measuring") and (turn := plan.turn(job.launch)):
                fit = (w for w in self._waiting if (job.slot.node.id, w.group) not in self._pool.unfit)
                if rival := next((w for w in fit if plan.turn(w) == turn), None):
                    self._waiting.remove(rival)
                    self._start(rival, job.slot)

    def _start_what_fits(self) -> bool:
        """Returns whether anything is left to do."""
        pool, now_s = self._pool, time.monotonic()
        nodes = pool.nodes()
        self._devices.choose([w for w in self._waiting if w.setup.gpus not in pool.too_wide], nodes)
        self._fail_what_no_node_installs(nodes)
        unfit = pool.unfit.keys() | self._make_way_for_narrow_launches()
        placer = Placer(self._plan, self._devices, nodes, pool.others_gpus(nodes), unfit)
        for job in pool.jobs:
            placer.take(None if job.state == "occupied" else job.launch, job.slot)
        placed = {id(launch): (launch, slot) for launch, slot in placer.place(self._waiting)}
        self._waiting = [launch for launch in self._waiting if id(launch) not in placed]
        for launch, slot in placed.values():
            self._start(launch, slot)
        if self._estimates.are_informed and now_s >= self._split_at_s:
            self._split_at_s = now_s + TICK_S / 2
            self._share_out(placer, now_s)
        pool.release_idle()
        if pool.can_grow:
            self._demand(nodes)
        self._give_up_if_stuck(nodes, now_s)
        return bool(self._waiting or self._working())

    def _make_way_for_narrow_launches(self) -> set[tuple[str, int]]:
        """A wide worker that waits for one busy GPU holds free ones too. Returns the places to avoid."""
        narrowest = min((w.setup.gpus for w in self._waiting if w.setup.gpus), default=math.inf)
        for job in [j for j in self._pool.jobs if j.state == "occupied" and j.slot.gpus > narrowest]:
            self._cancel(job)
            self._occupied_width[job.slot.node.id] = job.slot.gpus
        return {
            (node, launch.group)
            for node, width in self._occupied_width.items()
            for launch in self._waiting
            if launch.setup.gpus >= width > narrowest
        }

    def _cancel(self, job: Job) -> None:
        self._pool.cancel(job)
        self._progress.ended(job)

    def _demand(self, nodes: list[Node]) -> None:
        busy = {self._plan.turn(job.launch) for job in self._working()}
        turns = {self._plan.turn(w) or id(w): w.setup for w in self._waiting}
        # A type is named only where it must be, since many clusters do not tell their autoscaler of types.
        devices = {device for node in nodes if node.gpus for device in node.gpu_names}
        demands = Counter[Demand]()
        for setup in (setup for turn, setup in turns.items() if turn not in busy):
            device = self._devices.of(setup)
            named = (device or setup.gpu_type) if setup.gpus and devices - {device} else None
            demands[setup.gpus, named] += 1
        self._pool.demand(demands)

    def _share_out(self, placer: Placer, now_s: float) -> None:
        jobs = self._working()
        backlogs = [job.backlog(now_s, self._estimates) for job in jobs]
        ends_s = [b.busy_s + self._estimates.cells_s(b.launch.cells) for b in backlogs]
        queued_s = sum(map(self._estimates.launch_s, self._waiting))
        self._progress.expect(max([(sum(ends_s) + queued_s) / max(1, len(jobs)), *ends_s]))
        if idle_gpus := placer.idle_gpus():
            for position, pieces in split(backlogs, idle_gpus, self._estimates).items():
                for piece, slot in placer.place(pieces):
                    self._pool.withdraw(jobs[position], {cell.index for cell in piece.cells})
                    self._start(piece, slot)

    def _start(self, launch: Launch, slot: Slot) -> None:
        job = Job(launch, slot, time.monotonic())
        self._pool.start(job, self._assignments_for)
        self._progress.started(job)

    def _assignments_for(self, node: Node) -> list[Assignment]:
        return [
            Assignment.of(group, self._devices.of(group.setup))
            for group in self._ledger.open_groups()
            if engine_for(group.setup.backend.kind).installable and self._devices.can_hold(node, group.setup)
        ]

    def _fail_what_no_node_installs(self, nodes: list[Node]) -> None:
        unfit = self._pool.unfit
        doubtful, failed = {group for _, group in unfit}, False
        for launch in (launch for launch in self._waiting if launch.group in doubtful):
            problems = [
                unfit.get((n.id, launch.group)) for n in nodes if self._devices.can_hold(n, launch.setup)
            ]
            if problems and all(problems):
                failed = True
                for outcome in failures(launch, launch.cells, str(problems[0])):
                    self._record(outcome)
        if failed:
            self._look_ahead([])

    def _give_up_if_stuck(self, nodes: list[Node], now_s: float) -> None:
        pool, unstarted = self._pool, self._waiting or [job.launch for job in self._working()]
        if not unstarted or any(job.state != "pending" for job in self._working()):
            self._stuck_since_s = None
            return
        if not self._working() and all(launch.setup.gpus in pool.too_wide for launch in unstarted):
            raise Stopped(
                f"no node type of the autoscaler has the {unstarted[0].setup.gpus} GPU(s) of "
                f"{unstarted[0].name}"
            )
        why = self._devices.why_nowhere(unstarted[0], nodes) or "what it needs is in use"
        why = "; ".join([why, *pool.unusable.values()][:2])
        if self._stuck_since_s is None:
            self._stuck_since_s = now_s
            if not pool.jobs:
                self._progress.say(f"waiting up to timeouts.wait_s: {why}")
        elif now_s - self._stuck_since_s > self._plan.config.timeouts.wait_s:
            raise Stopped(f"nothing could start within timeouts.wait_s: {why}")

    def _working(self) -> list[Job]:
        return [job for job in self._pool.jobs if job.state != "occupied"]
