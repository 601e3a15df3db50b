"""Checks the machine that it runs on against the launches that it may be given. Downloads nothing."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from orchestrator.checks import gpu, software, storage, toolkit
from orchestrator.checks.records import Assignment, Check, merged
from orchestrator.engines import engine_for
from orchestrator.engines.builds import Build
from orchestrator.engines.containers import is_contained
from orchestrator.records.config import Config
from orchestrator.records.failure import LaunchError
from orchestrator.records.plan import Setup
from orchestrator.worker import hub
from orchestrator.worker.gpus import Card, driver_fault, visible_gpus
from orchestrator.worker.weights import needs_download


def check_node(assignments: Sequence[Assignment], config: Config, asks_index: bool) -> list[Check]:
    """A sweep need not ask the package index: it installs next, and before it holds a GPU."""
    ours = [one for one in assignments if engine_for(one.launch.setup.backend.kind).installable]
    node = _Node(config.cache_path, asks_index)
    checks = []
    for assignment in ours:
        found = filter(None, node.launch_checks(assignment))
        checks += [replace(check, groups=(assignment.launch.group,)) for check in found]
    if ours:
        groups = tuple(assignment.launch.group for assignment in ours)
        found_on_disks = node.disk_checks([assignment.launch.setup for assignment in ours])
        checks += [replace(check, groups=groups) for check in found_on_disks]
    return [check for check in merged(checks) if check.name not in config.skip_checks]


class _Node:
    """Many launches share an engine or a model, so each is looked at once."""

    def __init__(self, cache_dir: Path, asks_index: bool) -> None:
        self._cache_dir, self._asks_index = cache_dir, asks_index
        self._cards = visible_gpus().cards()
        self._weights: dict[str, storage.Weights] = {}
        self._engines: dict[tuple[str, str, Card | None], list[Check | None]] = {}

    def launch_checks(self, assignment: Assignment) -> Iterator[Check | None]:
        setup, card = assignment.launch.setup, self._card_for(assignment)
        # Without a GPU, the sweep would go on at its CPU size, and a night would look fine.
        fault = driver_fault() if not self._cards and setup.backend.gpus is None else None
        if fault:
            remedy = "after an upgrade of the driver, restart the machine; `nvidia-smi` must work"
            yield Check("driver", f"NVIDIA's driver does not answer: {fault}", remedy)
        engine_key = setup.backend_name, repr(setup.compression_args.get("kv_cache_dtype")), card
        if engine_key not in self._engines:
            self._engines[engine_key] = list(self._engine_checks(setup, card))
        yield from self._engines[engine_key]
        yield storage.shared_memory_check(setup)

        path, checkpoint_bytes = setup.model.path, None
        if needs_download(setup) or Path(path).is_absolute():
            if path not in self._weights:
                self._weights[path] = storage.find_weights(path, self._cache_dir)
            yield storage.lack_of_weights(setup) or self._weights[path].check
            checkpoint_bytes = self._weights[path].size_bytes
        if card:
            yield gpu.fit_check(assignment.launch, card, checkpoint_bytes)

    def disk_checks(self, setups: Sequence[Setup]) -> Iterator[Check]:
        """Call it after `launch_checks`, which finds what is to be downloaded."""
        needs = [("cache_dir", self._cache_dir, storage.environments_bytes(setups, self._cache_dir))]
        download_bytes = sum(weights.missing_bytes for weights in self._weights.values())
        if download_bytes:
            needs.append(("HF_HOME", hub.cache_folder(), download_bytes))
        return storage.disk_checks(needs)

    def _card_for(self, assignment: Assignment) -> Card | None:
        """None on the CPU, and on GPUs that are Ray's alone."""
        if not assignment.launch.setup.gpus:
            return None
        named = [card for card in self._cards if card.name == assignment.device]
        return next(iter(named or self._cards), None)

    def _engine_checks(self, setup: Setup, card: Card | None) -> Iterator[Check | None]:
        backend = setup.backend
        name = f"{backend.kind} {backend.version}" if backend.version else f"backend '{setup.backend_name}'"
        yield software.launcher_check(backend, name)
        if is_contained(backend):  # what it needs is in its image
            return
        check, python = software.interpreter_check(setup, name, self._cache_dir)
        yield check
        if self._asks_index and backend.is_ours_to_install:
            yield software.engine_check(setup, name, self._cache_dir)

        build = software.standard_build(backend)
        if card and python and not backend.is_ours_to_install:
            try:
                build = software.installed_build(backend, python)
            except LaunchError as error:
                yield Check("python", str(error), "correct the backend's `python`")
        if not build:
            return
        yield software.glibc_check(name, build)
        if card:
            yield gpu.driver_check(setup, name, build, card)
            yield from _toolkit_checks(setup, name, build, card, python)


def _toolkit_checks(setup: Setup, name: str, build: Build, card: Card, python: str | None) -> Iterator[Check]:
    engine = engine_for(setup.backend.kind)
    env = os.environ | {variable: str(value) for variable, value in setup.backend.env.items()}
    yield toolkit.compiler_check(python, env)
    if build.needs_cpp20:
        yield toolkit.cpp20_check(name, env)
    for library, package in engine.system_libraries:
        yield toolkit.library_check(name, library, package, env)
    if engine.needs_toolkit(setup, build, card.capability):
        yield toolkit.nvcc_check(name, build, card, env)
