"""Asks each node whether it can run a sweep, and decides whether any launch is left without one."""

import os
import platform
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Protocol

from msgspec import Struct

from orchestrator.checks.node import check_node
from orchestrator.checks.records import Assignment, Check, merged, problems_by_group
from orchestrator.cluster.devices import Devices, Node
from orchestrator.cluster.pool import Pool
from orchestrator.cluster.session import open_pool
from orchestrator.errors import UsageError
from orchestrator.records.config import Config
from orchestrator.records.plan import Launch
from orchestrator.worker.gpus import visible_gpus
from orchestrator.worker.provenance import cpu_name

WHOLE_CLUSTER = "all"
SHOWN_OBSTACLES = 3


class Machines(Protocol):
    can_grow: bool
    unusable: dict[str, str]

    def nodes(self) -> list[Node]: ...

    def check(
        self, by_node: Mapping[Node, list[Assignment]], asks_index: bool
    ) -> dict[Node, list[Check]]: ...


class ThisMachine:
    """The one node of an embedded Ray, without starting Ray."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self.can_grow = False
        self.unusable: dict[str, str] = {}

    def nodes(self) -> list[Node]:
        cards, given = visible_gpus().cards(), self._config.ray.gpus
        names = tuple(dict.fromkeys(card.name for card in cards)) or ("GPU",)
        gpus = len(cards) if given is None else given
        return [
            Node("", platform.node(), len(os.sched_getaffinity(0)), gpus, names, cpu_name(), tuple(cards))
        ]

    def check(self, by_node: Mapping[Node, list[Assignment]], asks_index: bool) -> dict[Node, list[Check]]:
        return {node: check_node(given, self._config, asks_index) for node, given in by_node.items()}


class Inspection(Struct, frozen=True):
    checks: list[tuple[str, Check]]  # each with its node's name
    obstacles: list[str]  # the problems that leave a launch with no node. With others, a node is passed over


@contextmanager
def checked_pool(work: Sequence[Launch], config: Config, devices: Devices) -> Iterator[Pool]:
    """Raises UsageError, before anything is downloaded, if a launch can run nowhere."""

    def refuse_obstacles(machines: Machines) -> None:
        obstacles = inspect(work, machines, devices, asks_index=False).obstacles
        if obstacles:
            shown = ". ".join(obstacles[:SHOWN_OBSTACLES])
            raise UsageError(
                f"{shown}. To see every problem, run `check` with the same arguments. "
                "If a check is mistaken, turn it off with skip_checks"
            )

    if config.ray.embedded:
        refuse_obstacles(ThisMachine(config))
    with open_pool(config) as pool:
        if not config.ray.embedded:
            refuse_obstacles(pool)
        yield pool


def inspect(work: Iterable[Launch], machines: Machines, devices: Devices, asks_index: bool) -> Inspection:
    launches = list({launch.group: launch for launch in work}.values())
    nodes = machines.nodes()
    devices.choose(launches, nodes)
    holders = {w.group: [node for node in nodes if devices.can_hold(node, w.setup)] for w in launches}
    # A launch that no node can hold is checked on all, so that the user hears of every problem at once.
    by_node = {
        node: [Assignment.of(w, devices.of(w.setup)) for w in launches if node in (holders[w.group] or nodes)]
        for node in nodes
    }
    answers = machines.check(by_node, asks_index)
    of_cluster = [] if machines.can_grow else _placement_checks(launches, nodes, machines, devices)
    checks = [(node.name, _gpus_of(node)) for node in nodes]
    checks += [(WHOLE_CLUSTER if len(nodes) != 1 else nodes[0].name, check) for check in of_cluster]
    checks += [(node.name, check) for node, found in answers.items() for check in found]

    problems = {node: problems_by_group(found) for node, found in answers.items()}
    without_a_node = {
        group
        for group, held_by in holders.items()
        if (held_by or not machines.can_grow) and all(group in problems.get(node, ()) for node in held_by)
    }
    obstacles = [
        str(check) if len(nodes) == 1 or name == WHOLE_CLUSTER else f"on {name}: {check}"
        for name, check in checks
        if check.remedy and without_a_node.intersection(check.groups)
    ]
    return Inspection(checks, obstacles)


def _placement_checks(
    launches: Sequence[Launch], nodes: Sequence[Node], machines: Machines, devices: Devices
) -> list[Check]:
    """Ray would wait for ever on a request that no node can meet."""
    remedy = next(
        iter(machines.unusable.values()), "use other hardware, or change tensor_parallel or gpu_type"
    )
    problems = {launch.group: devices.why_nowhere(launch, nodes) for launch in launches}
    return merged(Check("gpus", why, remedy, (group,)) for group, why in problems.items() if why)


def _gpus_of(node: Node) -> Check:
    return Check(
        "gpus", f"{node.gpus} x {' or '.join(node.gpu_names)}" if node.gpus else f"none; {node.cpu_name}"
    )
