"""Decides which running launches should hand cells to idle GPUs. Each piece costs another start."""

import heapq
from collections import Counter
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from orchestrator.plan.estimates import Estimates
from orchestrator.plan.records import Cell, Launch

WORTH_A_START = 0.5  # the sweep must end sooner by this share of a start


class Backlog(Struct, frozen=True):
    launch: Launch  # with the cells that it has not begun
    busy_s: float  # until it can begin the first of them
    device: str | None


def split(
    backlogs: Sequence[Backlog], idle_gpus: Counter[str | None], estimates: Estimates
) -> dict[int, list[Launch]]:
    """A position in `backlogs` -> the new launches that take cells from it.

    Whichever launch would end last gets one more worker, until the idle GPUs or the gains run out.
    """
    ends = [(-(b.busy_s + estimates.cells_s(b.launch.cells)), n) for n, b in enumerate(backlogs)]
    heapq.heapify(ends)
    idle_gpus, helpers = idle_gpus.copy(), Counter[int]()
    steps: list[tuple[int, float, list[Launch]]] = []
    while ends:
        end_s, position = -ends[0][0], ends[0][1]
        launch, device = backlogs[position].launch, backlogs[position].device
        # Both sides of a comparison must stay on one card.
        if launch.has_rival or not 0 < launch.setup.gpus <= idle_gpus[device]:
            break
        pieces, new_end_s = _deal(backlogs[position], helpers[position] + 1, estimates)
        if min(estimates.cells_s(piece.cells) for piece in pieces) < estimates.startup_s(launch):
            break
        helpers[position] += 1
        idle_gpus[device] -= launch.setup.gpus
        steps.append((position, end_s, pieces))
        heapq.heapreplace(ends, (-new_end_s, position))
    # A step is of no use if the sweep has to wait as long for another launch.
    return {
        position: pieces
        for position, end_s, pieces in steps
        if end_s + ends[0][0] >= WORTH_A_START * estimates.startup_s(pieces[0])
    }


def _deal(backlog: Backlog, helpers: int, estimates: Estimates) -> tuple[list[Launch], float]:
    """Longest cell first, to whoever is free first. Returns the helpers' launches, and the last end."""
    launch = backlog.launch
    hands: list[list[Cell]] = [[] for _ in range(helpers + 1)]
    free_s = sorted((estimates.startup_s(launch) if n else backlog.busy_s, n) for n in range(helpers + 1))
    for cell in sorted(launch.cells, key=estimates.cell_s, reverse=True):
        at_s, hand = free_s[0]
        hands[hand].append(cell)
        heapq.heapreplace(free_s, (at_s + estimates.cell_s(cell), hand))
    return [replace(launch, cells=tuple(cells)) for cells in hands[1:]], max(free_s)[0]
