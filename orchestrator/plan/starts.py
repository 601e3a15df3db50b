"""Decides which launches are forked from an imported engine, and which start plainly."""

from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from orchestrator.analysis.policy import policy_for
from orchestrator.engines import engine_for
from orchestrator.errors import UsageError
from orchestrator.records.config import Config
from orchestrator.records.plan import Launch, Setup
from orchestrator.records.result import STARTUP

MOST_FORK_SERVERS = 8  # each holds about 1 GB, and all are imported before the first launch


def with_starts(groups: Sequence[Launch], config: Config) -> tuple[Launch, ...]:
    """What is compared starts alike, unless a backend has a `start` of its own."""
    is_startup_compared = STARTUP.name in policy_for(config.compare).metrics
    asked = {config.start, *(group.setup.backend.start for group in groups)}
    if is_startup_compared and "fork" in asked:
        raise UsageError("startup_s is measured only by a plain start; set start=plain to compare it")
    if config.start == "auto":
        wanted = [group for group in groups if _is_shown_equal(group.setup)]
        fork_servers = len({import_key(group.setup) for group in wanted})
        if is_startup_compared or fork_servers > MOST_FORK_SERVERS:
            wanted = []
    else:
        wanted = list(groups) if config.start == "fork" else []
    forkable = {group.group for group in wanted if _can_fork(group.setup)}
    plain_families = {group.family for group in groups if group.group not in forkable}
    return tuple(
        replace(group, forks=_forks(group.setup, group.family not in plain_families)) for group in groups
    )


def _forks(setup: Setup, by_default: bool) -> bool:
    if setup.backend.start == "fork" and not _can_fork(setup):
        raise UsageError(f"backend '{setup.backend_name}' cannot be forked on a GPU; remove its `start`")
    return setup.backend.start == "fork" if setup.backend.start else by_default


def _can_fork(setup: Setup) -> bool:
    return not setup.backend.launcher and bool(engine_for(setup.backend.kind).imports(setup))


def _is_shown_equal(setup: Setup) -> bool:
    return engine_for(setup.backend.kind).is_equal_when_forked and has_fixed_cache(setup) and not setup.gpus


def has_fixed_cache(setup: Setup) -> bool:
    """Or else an engine on a CPU sizes its cache by the free memory, which forks and neighbours change."""
    size_args = engine_for(setup.backend.kind).kv_size_args
    return bool(setup.kv_budget_bytes) or any(name in setup.backend.args for name in size_args)


def import_key(setup: Setup) -> bytes:
    """Launches with the same key can share an import."""
    engine = engine_for(setup.backend.kind)
    backend = replace(setup.backend, args={}, tensor_parallel=None, gpus=None, start=None)
    return msgspec.json.encode([backend, bool(setup.gpus), engine.added_files(setup)], order="sorted")
