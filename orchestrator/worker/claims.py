"""Keeps a worker off devices that something else is using."""

import hashlib
import os
import socket

from orchestrator.records.config import RayConfig
from orchestrator.records.plan import Setup
from orchestrator.worker.gpus import visible_gpus


def take(claim: socket.socket, name: str) -> bool:
    """One socket on a machine can have this name, whoever's it is, and it goes when its process dies."""
    try:
        claim.bind(f"\0orchestrator-{name}")
    except OSError:
        return False
    return True


class DeviceClaim:
    """Ray shares out the GPUs of one cluster. It knows nothing of another sweep's Ray, or other programs."""

    def __init__(self, settings: RayConfig) -> None:
        self._settings = settings
        self._held: dict[str, socket.socket] = {}

    def why_refused(self, setup: Setup, device: str | None) -> str | None:
        """Claims this worker's devices, all or none."""
        if setup.backend.url:
            return None
        if not setup.gpus:
            cores = hashlib.sha256(repr(sorted(os.sched_getaffinity(0))).encode()).hexdigest()[:12]
            is_taken = self._settings.embedded and not self._take([f"cpu-{cores}"])
            return "another sweep has the CPU" if is_taken else None
        gpus, ids = visible_gpus(), os.environ.get("CUDA_VISIBLE_DEVICES", "")
        cards = gpus.describe()
        other = next((card.name for card in cards if card.name != device), None)
        if other:
            return f"GPU {ids} is a {other}, and these cells run on a {device}"
        logical = ids.split(",") if self._settings.embedded else []
        if not self._take([f"gpu-{name}" for name in [str(card.uuid) for card in cards] or logical]):
            return f"another sweep has GPU {ids}"
        sign = None if self._settings.allow_busy_gpus else gpus.sign_of_use()
        return sign and f"something else uses GPU {ids}: {sign} (to measure anyway: ray.allow_busy_gpus=true)"

    def _take(self, names: list[str]) -> bool:
        claims = {name: socket.socket(socket.AF_UNIX) for name in names if name not in self._held}
        if all(take(claim, name) for name, claim in claims.items()):
            self._held |= claims
            return True
        for claim in claims.values():
            claim.close()
        return False


def other_process_among(on_gpus: set[int], ours: set[int], when_ready: set[int]) -> int | None:
    """In a container, or under `docker run`, we cannot tell our own processes, so any newcomer counts."""
    return min(on_gpus - (ours if ours & on_gpus else when_ready), default=None)
