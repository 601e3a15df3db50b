"""A cluster whose time is made up, for the real driver. The journal, Ray and MLflow are left out."""

import heapq
import itertools
import math
from types import SimpleNamespace

from msgspec.structs import replace

from orchestrator.cluster.devices import Devices
from orchestrator.cluster.driver import Driver
from orchestrator.cluster.job import Ended
from orchestrator.plan.estimates import Estimates
from orchestrator.records.measurement import Activity, Measurement, Outcome
from orchestrator.records.sweep import GpuTime
from orchestrator.store.ledger import Ledger


class SimulatedPool:
    """`startup_s` takes a launch, and `cell_s` a cell. `is_lost_at` picks the cells that kill a worker."""

    def __init__(self, nodes, startup_s, cell_s, is_lost_at=lambda cell: False):
        self.present, self.now_s = nodes, 0.0
        self.jobs, self.started, self.demands = [], [], []
        self.can_grow, self.too_wide, self.unusable, self.unfit = False, set(), {}, {}
        self._startup_s, self._cell_s, self._is_lost_at = startup_s, cell_s, is_lost_at
        self._due, self._order = [], itertools.count()

    def nodes(self):
        return self.present

    def others_gpus(self, _):
        return {}

    def release_idle(self):
        pass

    def answers(self, *_):
        return True

    def cancel(self, job):
        self.jobs.remove(job)
        self._due = [entry for entry in self._due if entry[2] is not job]
        heapq.heapify(self._due)

    def demand(self, waiting):
        self.demands.append(waiting)

    def start(self, job, _):
        self.jobs.append(job)
        self.started.append(job)
        self._advance(job, self._life(job))

    def withdraw(self, job, cells):
        job.launch = replace(
            job.launch, cells=tuple(cell for cell in job.launch.cells if cell.index not in cells)
        )

    def next_events(self, timeout_s):
        next_due_s = self._due[0][0] if self._due else math.inf
        self.now_s = min(self.now_s + timeout_s + 1e-9, next_due_s)
        while self._due and self._due[0][0] <= self.now_s:
            _, _, job, event, life = heapq.heappop(self._due)
            if isinstance(event, Ended):
                self.jobs.remove(job)
            else:
                self._advance(job, life)
            yield job, event

    def _advance(self, job, life):
        after_s, event = next(life)
        heapq.heappush(self._due, (self.now_s + after_s, next(self._order), job, event, life))

    def _life(self, job):
        """Each event, with the seconds since the one before."""
        yield 0, Activity("starting")
        yield self._startup_s(job.launch), Activity("ready")
        for cell in job.launch.cells:
            if not any(cell is kept for kept in job.launch.cells):
                continue
            yield 0, Activity("measuring", cell.index)
            if self._is_lost_at(cell):
                yield 0, Ended("lost")
            taken_s = self._cell_s(cell)
            yield (
                taken_s,
                Outcome(
                    Measurement(cell=cell.index, repeat=job.launch.repeat, status="ok", measuring_s=taken_s)
                ),
            )
        yield 0, Ended()


class Silent:
    def __getattr__(self, _):
        return lambda *_: None


class Simulation:
    def __init__(self, plan, pool, earlier=()):
        self.recorded, self.gpu_time = [], None  # (measurement, whether the attempt was lost)
        journal = SimpleNamespace(
            entries=list,
            gpu_time=GpuTime,
            record=lambda outcome, is_lost: self.recorded.append((outcome.measurement, is_lost)),
            record_gpu_time=lambda spent: setattr(self, "gpu_time", spent),
        )
        self.ledger = Ledger(plan, journal)
        self.ledger.publish_to(lambda *_: None)
        estimates = Estimates(plan, earlier)
        self._driver = Driver(
            plan, self.ledger, pool, Devices({}, {}), estimates, Silent(), lambda: pool.now_s
        )

    def run(self, deadline_s=math.inf):
        self._driver.run(deadline_s)
        return self
