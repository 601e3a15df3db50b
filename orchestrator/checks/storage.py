"""Whether a node can get a model's weights, and has room for them and for its engines."""

import os
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec import Struct

from orchestrator.checks.records import Check
from orchestrator.engines import engine_for
from orchestrator.records.failure import LaunchError
from orchestrator.records.plan import Setup
from orchestrator.text import gibibytes
from orchestrator.worker import hub
from orchestrator.worker.environments import cached_environment, ours_to_install
from orchestrator.worker.weights import cached_weights

ENVIRONMENT_BYTES = 5 * 2**30  # the least that an engine takes. Its versions share most files
OTHER_WEIGHT_SUFFIXES = (".pt", ".pth", ".gguf")
SHARED_MEMORY = Path("/dev/shm")
MULTI_GPU_SHARED_BYTES = 2**29  # for NCCL and the queues between workers. Docker gives 64 MiB


class Weights(Struct, frozen=True):
    check: Check
    size_bytes: int | None = None
    missing_bytes: int = 0


def find_weights(path: str, cache_dir: Path) -> Weights:
    """`path` is a hub id or a folder."""
    if Path(path).is_absolute():
        if not Path(path).is_dir():
            remedy = "put it on every node, or give a hub id"
            return Weights(Check("weights", f"the model's folder is not on this node: {path}", remedy))
        return Weights(Check("weights", f"{path} is there"), hub.whole_weights_bytes(Path(path)))
    folder = cached_weights(path, cache_dir)
    if folder:
        return Weights(Check("weights", f"{path} is downloaded"), hub.whole_weights_bytes(folder))
    snapshot = hub.cached_snapshot(path)
    try:
        files = hub.list_weights(path).weights_bytes
    except LaunchError as error:
        cached_bytes = snapshot and hub.whole_weights_bytes(snapshot)
        if cached_bytes:
            return Weights(Check("weights", f"{path} is in the hub's cache"), cached_bytes)
        remedy = (
            "if it is gated, accept its licence and set HF_TOKEN; for a node without a network, run "
            "`prepare` on one that has it; or set dummy_weights=true"
        )
        return Weights(Check("weights", str(error), remedy))
    missing_bytes = sum(size for name, size in files.items() if not (snapshot and (snapshot / name).exists()))
    found = f"{path} may be read, with {gibibytes(missing_bytes)} to download"
    return Weights(Check("weights", found), sum(files.values()), missing_bytes)


def lack_of_weights(setup: Setup) -> Check | None:
    """In a model's own folder. With a `load_format`, the engine may find them in a form that is not known."""
    folder = Path(setup.model.path)
    if setup.dummy_weights or "load_format" in setup.backend.args:
        return None
    if not (folder.is_absolute() and folder.is_dir()) or hub.whole_weights_bytes(folder):
        return None
    if any(file.suffix in OTHER_WEIGHT_SUFFIXES for file in folder.glob("*")):
        return None
    remedy = "copy all of its .safetensors files there, or set dummy_weights=true"
    return Check("weights", f"{folder} has no weights, or only some of their shards", remedy)


def environments_bytes(setups: Sequence[Setup], cache_dir: Path) -> int:
    """The least that the engines which are not installed yet will take."""
    versioned = ours_to_install(setups)
    installed = {setup.backend.kind for setup in versioned if cached_environment(setup, cache_dir)}
    return ENVIRONMENT_BYTES * len({setup.backend.kind for setup in versioned} - installed)


def disk_checks(needs: Sequence[tuple[str, Path, int]]) -> Iterator[Check]:
    """A need is the setting that names a folder, the folder, and the bytes that will go there."""
    bytes_by_disk = Counter[int]()
    for setting, folder, size_bytes in needs:
        existing = _nearest_existing(folder)
        if not existing.is_dir() or not os.access(existing, os.W_OK | os.X_OK):
            yield Check("disk", f"cannot write to {folder}", f"set {setting} to a folder that can be written")
            continue
        disk = existing.stat().st_dev
        bytes_by_disk[disk] += size_bytes
        free_bytes = shutil.disk_usage(existing).free
        found = f"{folder} has {gibibytes(free_bytes)} free"
        if size_bytes:
            found += f", and at least {gibibytes(bytes_by_disk[disk])} will go onto its disk"
        is_short = bytes_by_disk[disk] > free_bytes
        yield Check("disk", found, f"make room, or set {setting} to a larger disk" if is_short else None)


def _nearest_existing(folder: Path) -> Path:
    return next(path for path in (folder, *folder.parents) if os.path.exists(path))  # noqa: PTH110


def shared_memory_check(setup: Setup) -> Check | None:
    on_one_device = 0 if setup.gpus else engine_for(setup.backend.kind).cpu_shared_memory_bytes
    needed_bytes = MULTI_GPU_SHARED_BYTES if setup.gpus > 1 else on_one_device
    if not SHARED_MEMORY.is_dir():
        return None
    free_bytes = shutil.disk_usage(SHARED_MEMORY).free
    found = f"{SHARED_MEMORY} has {free_bytes // 2**20:,} MiB free"
    if free_bytes >= needed_bytes:
        return Check("shared_memory", found)
    return Check(
        "shared_memory",
        f"{found}, and the processes of {setup.backend_name} need {needed_bytes // 2**20} MiB",
        "enlarge it, as with `docker run --shm-size=8g`, or on Kubernetes an emptyDir of medium Memory",
    )
