"""What Ray runs on the nodes: tasks and a host that hold no GPU, and the worker, which does."""

import os
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping

from msgspec import Struct

from orchestrator.checks.node import check_node
from orchestrator.checks.records import Assignment, Check, problems_by_group
from orchestrator.cluster.node_gate import leaving_the_node
from orchestrator.known_secrets import remember_backend_secrets, remember_secrets
from orchestrator.records.config import Config
from orchestrator.records.failure import LaunchError
from orchestrator.records.measurement import Event, Occupied
from orchestrator.records.plan import Launch, Setup
from orchestrator.worker.alternation import alternate
from orchestrator.worker.claims import DeviceClaim
from orchestrator.worker.environments import prune_engines
from orchestrator.worker.fork_servers import ForkServers
from orchestrator.worker.gpus import Card, visible_gpus
from orchestrator.worker.launch import LaunchRun
from orchestrator.worker.provenance import cpu_name
from orchestrator.worker.server import prepare

SETTLE_S = 2  # NVML goes on showing an engine that has just stopped
CLAIM_POLL_S = 0.25


class Context(Struct, frozen=True):
    config: Config
    cwd: str
    users_variables: dict[str, str | None]
    fork_servers: str  # their name

    def enter(self) -> None:
        restore_environment({**self.users_variables, "HF_HUB_DISABLE_TELEMETRY": "1"})
        remember_secrets(self.config)


def restore_environment(variables: Mapping[str, str | None]) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def survey() -> tuple[list[Card], str]:
    """The node's GPUs, and its CPU. Ray has one name for several cards, such as every A100."""
    return visible_gpus().cards(), cpu_name()


def check_on_node(context: Context, assignments: list[Assignment], asks_index: bool) -> list[Check]:
    context.enter()
    for assignment in assignments:
        remember_backend_secrets(assignment.launch.setup.backend)
    return leaving_the_node(check_node(assignments, context.config, asks_index))


class Prepared(Struct, frozen=True):
    problems: dict[int, str] = {}  # by group
    why_no_forks: str | None = None
    has_fork_servers: bool = False


class Host:
    """Prepares a node, and then keeps its fork servers alive."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._fork_servers = ForkServers(context.fork_servers, context.config, context.cwd)

    def prepare(self, assignments: list[Assignment]) -> Prepared:
        """Installs, downloads and imports for those that the node can run."""
        config = self._context.config
        problems = problems_by_group(check_on_node(self._context, assignments, asks_index=False))
        launches = [assignment.launch for assignment in assignments]
        for launch in launches:
            if launch.group in problems:
                continue
            try:
                prepare(launch.setup, config)
            except (LaunchError, OSError) as error:
                problems[launch.group] = str(error)
        prune_engines(config.prune, config.cache_path)
        forking = [launch for launch in launches if launch.forks and launch.group not in problems]
        why_no_forks = self._fork_servers.start_and_wait(forking)
        if why_no_forks:
            forking = [launch for launch in forking if launch.setup.backend.start]
        return leaving_the_node(Prepared(problems, why_no_forks, bool(forking)))


class Worker:
    """Holds its GPUs and cores from one launch to the next."""

    def __init__(self, context: Context) -> None:
        context.enter()
        self._context, self._claim = context, DeviceClaim(context.config.ray)
        self._withdrawn: dict[int, set[int]] = defaultdict(set)

    def run(self, job: int, launch: Launch, device: str | None) -> Iterator[Event]:
        problem = self._wait_for_devices(launch.setup, device, SETTLE_S)
        if problem:
            yield Occupied(problem)
            self._wait_for_devices(launch.setup, device, float("inf"))
            return
        context = self._context
        context.enter()  # some releases of Ray set their thread limit again for each call

        def new_run(side: Launch) -> LaunchRun:
            remember_backend_secrets(side.setup.backend)
            return LaunchRun(
                side, device, self._withdrawn[job], context.config, context.cwd, context.fork_servers
            )

        for event in alternate(launch.sides, new_run) if launch.sides else new_run(launch).run():
            yield leaving_the_node(event)

    def answer(self) -> None:
        """Shows, while `run` runs, that the process does too."""

    def withdraw(self, job: int, cells: set[int]) -> None:
        """Called while `run` runs."""
        self._withdrawn[job].update(cells)

    def _wait_for_devices(self, setup: Setup, device: str | None, limit_s: float) -> str | None:
        deadline_s = time.monotonic() + limit_s
        while True:
            problem = self._claim.why_refused(setup, device)
            if not problem or time.monotonic() >= deadline_s:
                return problem
            time.sleep(CLAIM_POLL_S)
