"""Decides which launches of a comparison are up together, and take their rounds in turn."""

from collections.abc import Container
from itertools import groupby

from msgspec.structs import replace

from orchestrator.engines import engine_for
from orchestrator.engines.containers import runtime_position
from orchestrator.plan.starts import has_fixed_cache
from orchestrator.records.config import BackendConfig
from orchestrator.records.plan import PROFILE_REPEAT, Launch, Plan


def with_sides_joined(plan: Plan, work: list[Launch], kept_apart: Container[int]) -> list[Launch]:
    """`work` is in order, so the launches of one family and repeat stand together."""
    if not plan.config.alternate_rounds:
        return work
    joined = []
    for _, found in groupby(work, key=lambda launch: (launch.family, launch.repeat)):
        sides = tuple(found)
        if len(sides) > 1 and all(_can_share(side) and side.group not in kept_apart for side in sides):
            cells = tuple(cell for side in sides for cell in side.cells)
            joined.append(replace(sides[0], cells=cells, sides=sides))
        else:
            joined += sides
    return joined


def _can_be_paused(backend: BackendConfig) -> bool:
    """A container's processes may be its daemon's, and a profiler would record the pauses."""
    words = backend.command.split() if isinstance(backend.command, str) else backend.command
    return not backend.launcher and runtime_position(words) is None


def _can_share(launch: Launch) -> bool:
    """On a GPU, engines claim a share of the free memory, and a launch's own noise outweighs the card's."""
    setup = launch.setup
    if setup.gpus or launch.repeat == PROFILE_REPEAT:
        return False
    if not _can_be_paused(setup.backend):
        return False
    return has_fixed_cache(setup) or not engine_for(setup.backend.kind).installable
