"""Decides which launch goes to which node, and with how many cores."""

import math
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence

from msgspec import Struct

from orchestrator.cluster.devices import Devices, Node
from orchestrator.records.plan import Launch, Plan


class Slot(Struct, frozen=True):
    """What one worker holds."""

    node: Node
    gpus: int
    cores: float
    device: str | None


class Placer:
    """The cluster at one moment."""

    def __init__(
        self,
        plan: Plan,
        devices: Devices,
        nodes: Sequence[Node],
        others_gpus: Mapping[str, int],
        unfit: Container[tuple[str, int]],
    ) -> None:
        """`others_gpus` are those that other jobs hold, by node. A group cannot run on a node in `unfit`."""
        self._plan, self._devices, self._nodes, self._unfit = plan, devices, nodes, unfit
        self._free_gpus = Counter({node.id: node.gpus - others_gpus.get(node.id, 0) for node in nodes})
        self._held: dict[str, list[int]] = defaultdict(list)
        self._others = others_gpus
        self._kept_for: dict[str, int] = {}  # node -> the GPUs of a launch that waits for it
        self._exclusive: set[object] = set()  # the worker keys and the endpoints that are in use

    def take(self, launch: Launch | None, slot: Slot) -> None:
        """Without a launch, the slot is merely out of use."""
        # Without a GPU, the engine competes for the cores, so it gets the node to itself.
        self._free_gpus[slot.node.id] -= slot.gpus or slot.node.gpus
        self._held[slot.node.id].append(slot.gpus)
        if launch:
            self._exclusive |= self._needs_alone(launch)

    def place(self, work: Iterable[Launch]) -> Iterator[tuple[Launch, Slot]]:
        """The launches that can start now, in the order of `work`."""
        no_room: set[tuple[int, str | None]] = set()
        for launch in work:
            setup = launch.setup
            shape = setup.gpus, self._devices.of(setup)
            if shape in no_room or self._needs_alone(launch) & self._exclusive:
                continue
            holders = [node for node in self._nodes if self._devices.can_hold(node, setup)]
            fit = [node for node in holders if (node.id, launch.group) not in self._unfit]
            with_room = [node for node in fit if self._has_room(node, setup.gpus)]
            if with_room:
                # The fullest, which leaves whole nodes for wide launches.
                node = min(with_room, key=lambda n: self._free_gpus[n.id])
                cores = cores_for(node, setup.gpus, self._plan.config.ray.cores_per_gpu)
                slot = Slot(node, setup.gpus, cores, shape[1])
                self.take(launch, slot)
                yield launch, slot
                continue
            if len(fit) == len(holders):
                no_room.add(shape)
            if fit and setup.gpus > 1:  # or else narrow launches would take each GPU as it comes free
                self._kept_for.setdefault(max(fit, key=lambda n: self._free_gpus[n.id]).id, setup.gpus)

    def idle_gpus(self) -> Counter[str | None]:
        idle = Counter[str | None]()
        for node in self._nodes:
            idle.update(dict.fromkeys(node.gpu_names, max(0, self._free_gpus[node.id])))
        return +idle

    def _needs_alone(self, launch: Launch) -> set[object]:
        return set(filter(None, [self._plan.worker_key(launch), launch.setup.backend.url]))

    def _has_room(self, node: Node, gpus: int) -> bool:
        if not gpus:
            return not self._held[node.id] and node.id not in self._others
        kept = self._kept_for.get(node.id, 0)
        narrower = sum(held for held in self._held[node.id] if held < kept)
        return self._free_gpus[node.id] >= gpus and (gpus >= kept or narrower + gpus <= node.gpus - kept)


def cores_for(node: Node, gpus: int, cores_per_gpu: int) -> float:
    """Never more than the GPUs' share of the node, or some GPUs would stand idle for want of cores."""
    share = min(node.cores / node.gpus, cores_per_gpu) * gpus if gpus else node.cores
    return math.floor(share) if share >= 1 else math.floor(share * 1000) / 1000  # Ray: no fractions above 1
