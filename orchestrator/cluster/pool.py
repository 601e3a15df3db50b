"""The sweep's Ray tasks and actors."""

import gc
import math
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from msgspec.structs import replace

from orchestrator.checks.records import Assignment, Check
from orchestrator.cluster.actor import (
    Context,
    Host,
    Prepared,
    Worker,
    check_on_node,
    survey,
)
from orchestrator.cluster.devices import Node
from orchestrator.cluster.job import Ended, Job
from orchestrator.cluster.placement import Slot, cores_for
from orchestrator.records.measurement import CannotFork, Event
from orchestrator.records.plan import Launch
from orchestrator.text import one_line

FIRST_SURVEY_S, CHECK_S = 120, 300
FETCH_S = 10  # for a result that is ready
DEMAND_EVERY_S = 5
Demand = tuple[int, str | None]  # GPUs, and their device or gpu_type if not any will do


class Pool:
    def __init__(self, ray: Any, context: Context) -> None:
        self._ray, self._context = ray, context
        self._worker_class = ray.remote(max_concurrency=2)(Worker)
        as_task = ray.remote(num_cpus=0, max_retries=1)
        self._survey, self._check = as_task(survey), as_task(check_on_node)
        self._nothing = as_task(lambda: None)
        self._host_class = ray.remote(num_cpus=0, max_restarts=1, max_task_retries=1)(Host)
        self._hosts: dict[str, Any] = {}  # by node
        self._surveys: dict[str, Any] = {}
        self._nodes: dict[str, Node] = {}
        self._preparations: dict[str, Any] = {}  # by node; None once it is done
        self._prepare_by_s: dict[str, float] = {}
        self._workers: dict[Job, tuple[Any, Any]] = {}  # its actor, and the stream of its events
        self._idle: list[tuple[Slot, Any]] = []
        self._demands: dict[Any, Demand] = {}
        self._rays_names: dict[str, str] = {}  # by device
        self._infeasible: set[int] = set()
        self._demanded_s = -math.inf
        self.jobs: list[Job] = []
        self.can_fork = True
        self.unusable: dict[str, str] = {}  # a node's id -> why
        self.unfit: dict[tuple[str, int], str] = {}  # (a node's id, a group) -> why
        self.too_wide: set[int] = set()  # GPU counts that the autoscaler has no node type for
        # An autoscaler, or KubeRay, says which of its groups a node belongs to.
        grouped = any("ray.io/node-group" in node["Labels"] for node in ray.nodes())
        settings = context.config.ray
        self.can_grow = not settings.embedded and (
            grouped if settings.autoscaling == "auto" else settings.autoscaling
        )
        self.nodes(FIRST_SURVEY_S)

    def close(self) -> None:
        """Ray ends the process if any thread drops one of its handles while it shuts down."""
        for handles in (
            self._surveys,
            self._hosts,
            self._preparations,
            self._workers,
            self._idle,
            self._demands,
        ):
            handles.clear()
        gc.collect()

    def nodes(self, wait_s: float = 0) -> list[Node]:
        """Those that are alive and have told us their devices. A head without cores is not meant to work."""
        alive = {n["NodeID"]: n for n in self._ray.nodes() if n["Alive"] and n["Resources"].get("CPU")}
        for new in alive.keys() - self._surveys.keys():
            self._surveys[new] = self._survey.options(scheduling_strategy=self._on(new)).remote()
        asked = {self._surveys[n]: n for n in alive.keys() - self._nodes.keys() - self.unusable.keys()}
        if asked:
            answers, _ = self._ray.wait(list(asked), num_returns=len(asked), timeout=wait_s)
            for answer in answers:
                self._add_node(alive[asked[answer]], answer)
        return [node for node in self._nodes.values() if node.id in alive]

    def _add_node(self, found: dict[str, Any], answer: Any) -> None:
        """`found` is what Ray knows of it, and `answer` is its survey."""
        node_id, name, resources = found["NodeID"], found["NodeManagerHostname"], found["Resources"]
        try:
            cards, cpu_name = self._ray.get(answer)
        except self._ray.exceptions.RayError as error:
            self.unusable[node_id] = f"node {name} cannot run this package: {_cause(error)}"
            return
        rays_name = found["Labels"].get("ray.io/accelerator-type") or "GPU"
        gpu_names = tuple(dict.fromkeys(card.name for card in cards)) or (rays_name,)
        self._rays_names |= dict.fromkeys(gpu_names, rays_name)
        gpus = int(resources.get("GPU", 0))
        self._nodes[node_id] = Node(node_id, name, resources["CPU"], gpus, gpu_names, cpu_name, tuple(cards))

    def check(self, by_node: Mapping[Node, list[Assignment]], asks_index: bool) -> dict[Node, list[Check]]:
        tasks = {
            node: self._check.options(scheduling_strategy=self._on(node.id)).remote(
                self._context, assignments, asks_index
            )
            for node, assignments in by_node.items()
            if assignments
        }
        deadline_s, answers = time.monotonic() + CHECK_S, {}
        for node, task in tasks.items():
            try:
                answers[node] = self._ray.get(task, timeout=max(0, deadline_s - time.monotonic()))
            except self._ray.exceptions.RayError as error:
                groups = tuple(assignment.launch.group for assignment in by_node[node])
                found = f"the node did not answer: {_cause(error)}"
                answers[node] = [
                    Check("node", found, "restart Ray there, or take it out of the cluster", groups)
                ]
        return answers

    def others_gpus(self, nodes: list[Node]) -> dict[str, int]:
        """For each node on which another job holds anything, its GPUs. Ray's figures lag by a moment."""
        if self._context.config.ray.embedded:
            return {}
        available = self._ray._private.state.available_resources_per_node()
        gpus, cores = Counter[str](), dict.fromkeys((node.id for node in nodes), 0.0)
        working = [job.slot for job in self._workers if job.state != "pending"]
        for slot in working + [slot for slot, _ in self._idle]:
            gpus[slot.node.id] += slot.gpus
            cores[slot.node.id] = cores.get(slot.node.id, 0) + slot.cores
        others = {}
        for node in nodes:
            free = available.get(node.id, {})
            their_gpus = math.ceil(node.gpus - gpus[node.id] - free.get("GPU", 0))
            their_cores = round(node.cores - cores[node.id] - free.get("CPU", 0), 2)
            if their_gpus > 0 or their_cores > 0:
                # A GPU whose cores are taken is of no use either.
                each = cores_for(node, 1, self._context.config.ray.cores_per_gpu) if node.gpus else 1
                others[node.id] = max(
                    0, their_gpus, node.gpus - int((node.cores - their_cores) / each + 0.01)
                )
        return others

    def start(self, job: Job, assignments_for: Callable[[Node], list[Assignment]]) -> None:
        """A node first fetches all it may need: later, that would disturb a measurement or idle a GPU."""
        node = job.slot.node
        if node.id not in self._preparations:
            assignments = assignments_for(node)
            self._preparations[node.id] = None
            if assignments:
                host = self._host_class.options(scheduling_strategy=self._on(node.id)).remote(self._context)
                self._hosts[node.id], self._preparations[node.id] = host, host.prepare.remote(assignments)
            self._prepare_by_s[node.id] = time.monotonic() + self._context.config.timeouts.prepare_s
        self.jobs.append(job)
        if self._preparations[node.id] is None:
            self._run(job)
        else:
            job.state = "preparing"

    def withdraw(self, job: Job, cells: set[int]) -> None:
        job.launch = replace(job.launch, cells=tuple(c for c in job.launch.cells if c.index not in cells))
        if job in self._workers:
            self._workers[job][0].withdraw.remote(job.number, cells)

    def cancel(self, job: Job) -> None:
        self.jobs.remove(job)
        self._ray.kill(self._workers.pop(job)[0])

    def answers(self, job: Job, within_s: float) -> bool:
        """A worker that has died counts as answering, since its events tell of that."""
        return bool(self._ray.wait([self._workers[job][0].answer.remote()], timeout=within_s)[0])

    def release_idle(self) -> None:
        while self._idle:
            self._ray.kill(self._idle.pop()[1])

    def demand(self, waiting: Counter[Demand]) -> None:
        """Shows an autoscaler the launches that wait. Unlike a request for resources, tasks end with us."""
        wanted, tasks = waiting.copy(), list(self._demands)
        ran = set(self._ray.wait(tasks, num_returns=len(tasks), timeout=0)[0]) if tasks else set()
        for task in tasks:
            if task not in ran and wanted[self._demands[task]] > 0:
                wanted[self._demands[task]] -= 1
            else:
                self._ray.cancel(task)
                del self._demands[task]
        if waiting and time.monotonic() - self._demanded_s > DEMAND_EVERY_S:
            self._demanded_s = time.monotonic()
            for gpus, device in wanted.elements():
                name = device and self._rays_names.get(device, device.partition("-")[0].upper())
                task = self._nothing.options(num_gpus=gpus, num_cpus=1, accelerator_type=name).remote()
                self._demands[task] = gpus, device
            # Twice in a row, since its view lags ours.
            before, self._infeasible = self._infeasible, self._infeasible_gpus()
            self.too_wide |= before & self._infeasible

    def _infeasible_gpus(self) -> set[int]:
        """Only version 2 of the autoscaler says what it cannot supply. It says the same when it is full."""
        from ray.core.generated import autoscaler_pb2

        status: Any = autoscaler_pb2.GetClusterStatusReply()  # type: ignore[attr-defined]
        status.ParseFromString(self._ray._private.worker.global_worker.gcs_client.get_cluster_status(10))
        state = status.autoscaling_state
        if state.pending_instances or state.pending_instance_requests:
            return set()
        widest_ever = max(node["Resources"].get("GPU", 0) for node in self._ray.nodes())
        bundles = (request.resources_bundle for request in state.infeasible_resource_requests)
        return {int(b["GPU"]) for b in bundles if set(b) == {"CPU", "GPU"} and b["GPU"] > widest_ever}

    def next_events(self, timeout_s: float) -> Iterator[tuple[Job, Event | Ended]]:
        """Waits for one, and then takes all that are there."""
        for node, task in list(self._preparations.items()):
            if task is not None and time.monotonic() > self._prepare_by_s[node]:
                yield from self._prepared(node)
        awaited: dict[Any, Job | str] = {events: job for job, (_, events) in self._workers.items()}
        awaited |= {task: node for node, task in self._preparations.items() if task is not None}
        if not awaited:
            time.sleep(timeout_s)
        elif self._ray.wait(list(awaited), timeout=timeout_s)[0]:
            for ready in self._ray.wait(list(awaited), num_returns=len(awaited), timeout=0)[0]:
                source = awaited[ready]
                if isinstance(source, str):
                    yield from self._prepared(source)
                else:
                    yield source, self._next(source)

    def _next(self, job: Job) -> Event | Ended:
        actor, events = self._workers[job]
        try:
            event: Event = self._ray.get(next(events))
            return event
        except StopIteration:
            self._idle.append((job.slot, actor))
            ended = Ended()
        except self._ray.exceptions.RayError as error:
            self._ray.kill(actor)
            ended = Ended(f"the worker failed: {_cause(error)}")
        self.jobs.remove(job)
        del self._workers[job]
        return ended

    def _prepared(self, node: str) -> Iterator[tuple[Job, CannotFork | Ended]]:
        prepared = Prepared()
        try:
            prepared = self._ray.get(self._preparations[node], timeout=FETCH_S)
        except self._ray.exceptions.GetTimeoutError:
            self.unusable[node] = (
                f"node {self._nodes.pop(node).name} did not install within timeouts.prepare_s"
            )
        except self._ray.exceptions.RayError as error:
            name = self._nodes.pop(node).name
            self.unusable[node] = f"node {name} was lost while it installed: {_cause(error)}"
        self._preparations[node] = None
        if not prepared.has_fork_servers:
            self._ray.kill(self._hosts.pop(node))
        self.unfit |= {(node, group): problem for group, problem in prepared.problems.items()}
        for job in [job for job in self.jobs if job.slot.node.id == node]:
            if prepared.why_no_forks:
                yield job, CannotFork(prepared.why_no_forks)
            if node in self.unusable or not prepared.problems.keys().isdisjoint(job.launch.groups):
                self.jobs.remove(job)
                yield job, Ended()
            else:
                self._run(job)

    def _run(self, job: Job) -> None:
        slot = job.slot
        position = next((n for n, (held, _) in enumerate(self._idle) if held == slot), None)
        if position is None:
            options = {
                "num_gpus": slot.gpus,
                "num_cpus": slot.cores,
                "scheduling_strategy": self._on(slot.node.id),
            }
            actor = self._worker_class.options(**options).remote(self._context)
        else:
            actor = self._idle.pop(position)[1]
        job.state, job.since_s = "pending", time.monotonic()
        launch = job.launch if self.can_fork else _started_plainly(job.launch)
        self._workers[job] = actor, actor.run.remote(job.number, launch, slot.device)

    def _on(self, node: str) -> Any:
        return self._ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(node, soft=False)


def _started_plainly(launch: Launch) -> Launch:
    """Unless its backend has a `start` of its own."""
    forks = launch.forks and bool(launch.setup.backend.start)
    return replace(launch, forks=forks, sides=tuple(map(_started_plainly, launch.sides)))


def _cause(error: Exception) -> str:
    cause = getattr(error, "cause", None)
    return one_line(repr(cause) if cause else error, 400)
