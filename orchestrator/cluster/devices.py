"""Keeps cells that may be compared on one kind of device."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from msgspec import Struct

from orchestrator.records.plan import Launch, Setup, device_request
from orchestrator.text import counted
from orchestrator.worker.gpus import Card


class Node(Struct, frozen=True):
    id: str
    name: str
    cores: float
    gpus: int
    gpu_names: tuple[str, ...] = ("GPU",)
    cpu_name: str = "CPU"
    cards: tuple[Card, ...] = ()


class Devices:
    """Any two cells of a sweep may be compared, so all that request the same get the same card."""

    def __init__(self, chosen: dict[str, str], preferred: dict[str, str]) -> None:
        """By device request: the device of this sweep's results so far, and that of the last sweep."""
        self._chosen, self._preferred = dict(chosen), preferred

    def choose(self, work: Iterable[Launch], nodes: Sequence[Node]) -> None:
        """Of the devices that can hold a request's widest launch, the last sweep's, or else the commonest."""
        setups = [launch.setup for launch in work if not launch.setup.backend.url]
        widest = {_request(setup): setup for setup in sorted(setups, key=lambda setup: setup.gpus)}
        for request in widest.keys() - self._chosen.keys():
            offered = Counter[str]()
            for node in nodes:
                for device in _offers(node, widest[request]):
                    offered[device] += node.gpus if widest[request].gpus else 1
            preferred = self._preferred.get(request)
            if preferred and preferred in offered:
                self._chosen[request] = preferred
            elif offered:
                self._chosen[request] = max(sorted(offered, reverse=True), key=offered.__getitem__)

    def of(self, setup: Setup) -> str | None:
        return None if setup.backend.url else self._chosen.get(_request(setup))

    def can_hold(self, node: Node, setup: Setup) -> bool:
        return bool(setup.backend.url) or self.of(setup) in _offers(node, setup)

    def why_nowhere(self, launch: Launch, nodes: Sequence[Node]) -> str | None:
        setup, device = launch.setup, self.of(launch.setup)
        if not nodes:
            return "the cluster has no node with cores"
        if setup.backend.url or any(self.can_hold(n, setup) if device else _offers(n, setup) for n in nodes):
            return None
        most = max(node.gpus for node in nodes)
        if setup.gpus > most:
            found = f"the largest node has {most}" if most else "Ray has no GPU"
            return f"{launch.name} needs {counted(setup.gpus, 'GPU')} on one node, but {found}"
        kinds = {
            f"{n.gpus} x {' or '.join(n.gpu_names)}" if setup.gpus and n.gpus else n.cpu_name for n in nodes
        }
        wanted = f"{device}, as in the rest of the sweep" if device else setup.gpu_type
        return (
            f"{launch.name} needs {setup.gpus or 1} x {wanted}, but the nodes have {'; '.join(sorted(kinds))}"
        )


def _request(setup: Setup) -> str:
    return device_request(setup.gpus, setup.gpu_type)


def _offers(node: Node, setup: Setup) -> Sequence[str]:
    if not setup.gpus:
        return [node.cpu_name]
    if node.gpus < setup.gpus:
        return []
    return [name for name in node.gpu_names if not setup.gpu_type or is_a(name, setup.gpu_type)]


def is_a(name: str, gpu_type: str) -> bool:
    """By whole words, so that l4 is no L40S. rtx4090 is two of them."""
    words = re.findall(r"[a-z0-9]+", name.lower())
    words += map(str.__add__, words[:-1], words[1:])
    return set(re.findall(r"[a-z0-9]+", gpu_type)) <= set(words)
