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
    able = [group for group in groups if engine_for(group.setup.backend.kind).imports(group.setup)]
    able_groups = {group.group for group in able}
    unable_families = {group.family for group in groups if group.group not in able_groups}
    is_worth_it = (
        not is_startup_compared and len({import_key(group.setup) for group in able}) <= MOST_FORK_SERVERS
    )

    def forks(group: Launch) -> bool:
        setup = group.setup
        if setup.backend.start:
            return setup.backend.start == "fork"
        if group.family in unable_families:
            return False
        if config.start == "auto":
            return is_worth_it and not setup.gpus  # on a GPU, equal speed has not been shown
        return config.start == "fork"

    return tuple(replace(group, forks=forks(group)) for group in groups)


def import_key(setup: Setup) -> bytes:
    """Launches with the same key can share an import."""
    engine = engine_for(setup.backend.kind)
    backend = replace(setup.backend, args={}, tensor_parallel=None, gpus=None, start=None)
    return msgspec.json.encode([backend, bool(setup.gpus), engine.added_files(setup)], order="sorted")
