"""Runs a command behind a backend's launcher, which may pass on neither variables nor signals."""

import fcntl
import json
import os
import shutil
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from orchestrator.engines.base import Site
from orchestrator.engines.command import fill
from orchestrator.engines.containers import is_contained, with_options
from orchestrator.records.config import BackendConfig
from orchestrator.records.failure import LaunchError
from orchestrator.worker import tether
from orchestrator.worker.environments import LIST_PACKAGES, parse_packages
from orchestrator.worker.gpus import visible_gpus
from orchestrator.worker.process import GuardedProcess

STOP_GRACE_S = 60  # a profiler writes its report after the engine has gone
ENDING_S, POLL_S = 30, 0.05


@contextmanager
def behind_launcher(
    backend: BackendConfig,
    command: Sequence[str],
    variables: Mapping[str, str],
    site: Site,
    mounts: Mapping[str, str],
    has_gpus: bool,
) -> Iterator[list[str]]:
    """The command line to start. Whatever that starts is ended on the way out."""
    gpu_ids = _gpu_ids() if has_gpus else []
    words = [fill(str(word), site).replace("{gpus}", ",".join(gpu_ids)) for word in backend.launcher]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        script = shutil.copy(tether.__file__, folder)
        # In a private file: on the command line, anyone could read a secret among them.
        (folder / tether.SETTINGS).write_text(json.dumps(_settings(backend, variables, gpu_ids)))
        (folder / tether.ENGINE_LOCK).touch()
        launcher = with_options(words, {**mounts, name: "ro"}, gpu_ids)
        try:
            with (folder / tether.WORKER_LOCK).open("w") as worker_lock:
                fcntl.flock(worker_lock, fcntl.LOCK_EX)
                yield [*launcher, site.python, str(script), *command]
        finally:
            _wait_until_unlocked(folder / tether.ENGINE_LOCK)


def packages_in_image(
    backend: BackendConfig, variables: Mapping[str, str], cache_dir: Path
) -> dict[str, str]:
    """The first call also makes the runtime fetch the image."""
    python = str(backend.python)
    site = Site(
        python=python,
        packages={},
        model_path=str(cache_dir),  # there is no model yet, but a mount of it needs a folder
        port=0,
        served_model="",
        version=backend.version or "",
    )
    listing = [python, "-c", LIST_PACKAGES]
    with (
        behind_launcher(backend, listing, variables, site, plugin_mounts(cache_dir), False) as command,
        GuardedProcess(command, os.environ, None, grace_s=0) as process,
    ):
        failed = process.wait(None)
        listed = [line for line in process.log().splitlines() if line.startswith('[["')]
        packages = parse_packages(listed[-1]) if listed else {}
        if failed:
            raise LaunchError(
                f"the launcher, asked to run {python}, {process.how_it_ended()}; check its image, and name "
                "the interpreter in that as the backend's `python`"
            )
    if backend.kind not in packages:
        raise LaunchError(f"{python} in the launcher's image has no {backend.kind}; name another in `python`")
    return packages


def plugin_mounts(cache_dir: Path) -> dict[str, str]:
    plugins = cache_dir / "plugins"
    return {str(plugins): "ro"} if plugins.is_dir() else {}


def model_mounts(model_path: str) -> dict[str, str]:
    """With the folders that its links lead through, as those of the hub's cache do."""
    folders = {Path(model_path)}
    for file in Path(model_path).iterdir():
        while file.is_symlink() and file.exists():
            file = Path(os.path.normpath(file.parent.resolve() / file.readlink()))
            folders.add(file.parent)
    return dict.fromkeys(map(str, sorted(folders)), "ro")


def _gpu_ids() -> list[str]:
    """UUIDs, since a container numbers its GPUs anew."""
    uuids = [gpu.uuid for gpu in visible_gpus().describe() if gpu.uuid]
    return uuids or os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")


def _settings(backend: BackendConfig, variables: Mapping[str, str], gpu_ids: list[str]) -> dict[str, object]:
    gpus = {"CUDA_VISIBLE_DEVICES": ",".join(gpu_ids)}
    if is_contained(backend):
        cores = sorted(os.sched_getaffinity(0))
        return {"variables": {**variables, **gpus}, "is_contained": True, "cores": cores}
    # What is merely inherited is the launcher's to change, as a profiler does LD_PRELOAD.
    ours = {
        name: value
        for name, value in variables.items()
        if name in backend.env or value != os.environ.get(name)
    }
    return {"variables": ours | gpus, "is_contained": False}


def _wait_until_unlocked(file: Path) -> None:
    """So that the next launch finds the GPUs free."""
    deadline_s = time.monotonic() + ENDING_S
    with file.open("r+") as lock:
        while time.monotonic() < deadline_s:
            with suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return
            time.sleep(POLL_S)
