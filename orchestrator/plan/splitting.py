"""Decides which running launches should hand cells to idle GPUs. Each piece costs another start."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from orchestrator.plan.estimates import Estimates
from orchestrator.records.plan import Cell, Launch

# In starts: the least work in a piece, and how much sooner the sweep must end.
LEAST_PIECE, LEAST_GAIN = 0.5, 0.25


class Backlog(Struct, frozen=True):
    launch: Launch  # with the cells that it has not begun
    busy_s: float  # until it can begin the first of them
    device: str | None


def split(
    backlogs: Sequence[Backlog], idle_gpus: Counter[str | None], estimates: Estimates
) -> dict[int, list[Launch]]:
    """A position in `backlogs` -> the launches that should take cells from it now.

    Whichever launch would end last gets the next GPUs to come free, until that gains nothing.
    """
    # Negated, so that the heap gives the launch that ends last.
    ends = [(-(b.busy_s + estimates.cells_s(b.launch.cells)), n) for n, b in enumerate(backlogs)]
    free_at_s = defaultdict(list, {device: [0.0] * count for device, count in idle_gpus.items()})
    for end_s, position in sorted(ends, reverse=True):
        free_at_s[backlogs[position].device] += [-end_s] * backlogs[position].launch.setup.gpus
    heapq.heapify(ends)
    helpers_at_s: dict[int, list[float]] = defaultdict(list)
    steps: list[tuple[int, float, list[Launch]]] = []
    while ends:
        end_s, position = -ends[0][0], ends[0][1]
        launch, free = backlogs[position].launch, free_at_s[backlogs[position].device]
        # Both sides of a comparison must stay on one card.
        if launch.is_compared or not 0 < launch.setup.gpus <= len(free):
            break
        at_s = helpers_at_s[position]
        at_s.append(free[launch.setup.gpus - 1])
        del free[: launch.setup.gpus]
        pieces, new_end_s = _deal(backlogs[position], at_s, estimates)
        shortest_s = min(estimates.cells_s(piece.cells) for piece in pieces)
        if shortest_s < LEAST_PIECE * estimates.startup_s(launch):
            break
        steps.append((position, end_s, pieces[: at_s.count(0)]))
        heapq.heapreplace(ends, (-new_end_s, position))
    last_end_s = -ends[0][0] if ends else 0.0
    # A step is of no use if the sweep has to wait as long for another launch.
    return {
        position: pieces
        for position, end_s, pieces in steps
        if pieces and end_s - last_end_s >= LEAST_GAIN * estimates.startup_s(pieces[0])
    }


def _deal(backlog: Backlog, helpers_at_s: list[float], estimates: Estimates) -> tuple[list[Launch], float]:
    """Longest cell first, to whoever is free first. Returns the helpers' launches, and the last end."""
    launch = backlog.launch
    ready_s = [backlog.busy_s, *(at_s + estimates.startup_s(launch) for at_s in helpers_at_s)]
    pieces: list[list[Cell]] = [[] for _ in ready_s]
    free_s = sorted((at_s, piece) for piece, at_s in enumerate(ready_s))
    for cell in sorted(launch.cells, key=estimates.cell_s, reverse=True):
        at_s, piece = free_s[0]
        pieces[piece].append(cell)
        heapq.heapreplace(free_s, (at_s + estimates.cell_s(cell), piece))
    return [replace(launch, cells=tuple(cells)) for cells in pieces[1:]], max(free_s)[0]
