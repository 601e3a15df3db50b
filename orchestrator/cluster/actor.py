"""What Ray runs on the nodes: two tasks that hold no GPU, and the worker, which does."""

import os
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping

from msgspec import Struct

from orchestrator.config.schema import Config
from orchestrator.errors import LaunchError
from orchestrator.plan.records import Launch, Setup
from orchestrator.results.records import Event, Occupied
from orchestrator.worker.claims import DeviceClaim
from orchestrator.worker.environments import prune_engines
from orchestrator.worker.gpus import visible_gpus
from orchestrator.worker.launch import LaunchRun
from orchestrator.worker.provenance import cpu_name
from orchestrator.worker.server import cache_dir_of, prepare

SETTLE_S = 2  # NVML goes on showing an engine that has just stopped
CLAIM_POLL_S = 0.25


class Context(Struct, frozen=True):
    config: Config
    sweep_id: str
    cwd: str
    users_variables: dict[str, str | None]

    def enter(self) -> None:
        restore_environment({**self.users_variables, "HF_HUB_DISABLE_TELEMETRY": "1"})


def restore_environment(variables: Mapping[str, str | None]) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def survey() -> tuple[tuple[str, ...], str]:
    """The node's kinds of GPU, and its CPU. Ray has one name for several cards, such as every A100."""
    return tuple(dict.fromkeys(card["name"] for card in visible_gpus().describe())), cpu_name()


def prepare_node(context: Context, setups: dict[int, Setup]) -> dict[int, str]:
    """Installs and downloads for these groups. Returns what went wrong, by group."""
    context.enter()
    problems = {}
    for group, setup in setups.items():
        try:
            prepare(setup, context.config)
        except (LaunchError, OSError) as error:
            problems[group] = str(error)
    prune_engines(context.config.prune, cache_dir_of(context.config))
    return problems


class Worker:
    """Holds its GPUs and cores from one launch to the next."""

    def __init__(self, context: Context) -> None:
        context.enter()
        self._context, self._claim = context, DeviceClaim(context.config.ray)
        self._withdrawn: dict[int, set[int]] = defaultdict(set)

    def run(self, job: int, launch: Launch, device: str | None) -> Iterator[Event]:
        if problem := self._wait_for_devices(launch.setup, device, SETTLE_S):
            yield Occupied(problem)
            self._wait_for_devices(launch.setup, device, float("inf"))
            return
        context = self._context
        yield from LaunchRun(
            launch, device, self._withdrawn[job], context.config, context.sweep_id, context.cwd
        ).run()

    def withdraw(self, job: int, cells: set[int]) -> None:
        """Called while `run` runs."""
        self._withdrawn[job].update(cells)

    def _wait_for_devices(self, setup: Setup, device: str | None, limit_s: float) -> str | None:
        deadline_s = time.monotonic() + limit_s
        while (problem := self._claim.why_refused(setup, device)) and time.monotonic() < deadline_s:
            time.sleep(CLAIM_POLL_S)
        return problem
