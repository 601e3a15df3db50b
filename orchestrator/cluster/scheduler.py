"""Keeps the launches that wait, and starts each where there is room for it."""

import math
from collections.abc import Callable, Iterator

from orchestrator.checks.records import Assignment
from orchestrator.cluster.devices import Devices, Node
from orchestrator.cluster.job import Job
from orchestrator.cluster.placement import Placer, Slot
from orchestrator.cluster.pool import Pool
from orchestrator.cluster.progress import Progress
from orchestrator.engines import engine_for
from orchestrator.records.plan import Launch, Plan
from orchestrator.store.ledger import Ledger


class Scheduler:
    def __init__(
        self,
        plan: Plan,
        ledger: Ledger,
        pool: Pool,
        devices: Devices,
        progress: Progress,
        now_s: Callable[[], float],
    ) -> None:
        self._plan, self._ledger, self._pool, self._devices = plan, ledger, pool, devices
        self._progress, self._now_s = progress, now_s
        self.waiting: list[Launch] = []  # in the order in which they should start
        self._occupied_width: dict[str, int] = {}  # by node

    def choose_devices(self, nodes: list[Node]) -> None:
        possible = [launch for launch in self.waiting if launch.setup.gpus not in self._pool.too_wide]
        self._devices.choose(possible, nodes)

    def without_a_fit_node(self, nodes: list[Node]) -> Iterator[tuple[Launch, str]]:
        """The launches that every node which could hold them has failed to install, each with a reason."""
        unfit = self._pool.unfit
        doubtful_groups = {group for _, group in unfit}
        for launch in self.waiting:
            if launch.group in doubtful_groups:
                places = [
                    (node.id, launch.group) for node in nodes if self._devices.can_hold(node, launch.setup)
                ]
                if places and all(place in unfit for place in places):
                    yield launch, unfit[places[0]]

    def start_waiting(self, nodes: list[Node]) -> Placer:
        """Returns the cluster as it is afterwards."""
        pool = self._pool
        unfit = pool.unfit.keys() | self._make_way_for_narrow_launches()
        placer = Placer(self._plan, self._devices, nodes, pool.others_gpus(nodes), unfit)
        for job in pool.jobs:
            placer.take(None if job.state == "occupied" else job.launch, job.slot)
        started = set()
        for launch, slot in placer.place(self.waiting):
            self.start(launch, slot)
            started.add(id(launch))
        self.waiting = [launch for launch in self.waiting if id(launch) not in started]
        return placer

    def hand_over(self, ended: list[Job]) -> None:
        """The other side of a comparison takes over the same worker, and so the same GPUs."""
        for job in ended:
            successor = self._successor(job) if job.is_running else None
            if successor:
                self.waiting.remove(successor)
                self.start(successor, job.slot)

    def start(self, launch: Launch, slot: Slot) -> None:
        job = Job(launch, slot, self._now_s())
        self._pool.start(job, self._assignments_for)
        self._progress.started(job)

    def cancel(self, job: Job) -> None:
        self._pool.cancel(job)
        self._progress.ended(job)

    def _successor(self, job: Job) -> Launch | None:
        key = self._plan.worker_key(job.launch)
        for launch in self.waiting if key else ():
            if (
                self._plan.worker_key(launch) == key
                and (job.slot.node.id, launch.group) not in self._pool.unfit
            ):
                return launch
        return None

    def _make_way_for_narrow_launches(self) -> set[tuple[str, int]]:
        """A wide worker that waits for one busy GPU holds free ones too. Returns the places to avoid."""
        narrowest = min((launch.setup.gpus for launch in self.waiting if launch.setup.gpus), default=math.inf)
        for job in list(self._pool.jobs):
            if job.state == "occupied" and job.slot.gpus > narrowest:
                self.cancel(job)
                self._occupied_width[job.slot.node.id] = job.slot.gpus
        return {
            (node, launch.group)
            for node, width in self._occupied_width.items()
            for launch in self.waiting
            if launch.setup.gpus >= width > narrowest
        }

    def _assignments_for(self, node: Node) -> list[Assignment]:
        return [
            Assignment.of(group, self._devices.of(group.setup))
            for group in self._ledger.open_groups()
            if engine_for(group.setup.backend.kind).installable and self._devices.can_hold(node, group.setup)
        ]
