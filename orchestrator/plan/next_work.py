"""The one decision of a sweep: given the plan and the results so far, what is left to launch."""

from collections import defaultdict
from collections.abc import Collection, Container
from itertools import count

from msgspec.structs import replace

from orchestrator.engines import engine_for
from orchestrator.plan.estimates import Estimates
from orchestrator.plan.measured import Measured
from orchestrator.plan.open_verdicts import launches_wanted, open_recall_pairs
from orchestrator.plan.search import chosen_groups
from orchestrator.records.plan import PROFILE_REPEAT, Cell, Launch, Plan


def missing_repeats(
    plan: Plan, measured: Measured, under_way: Collection[tuple[int, int]] = ()
) -> dict[int, list[int]]:
    """The cells that are not final, each with the repeats that it can run now."""
    cells = plan.cells
    if plan.config.search.budget_s:
        cells = tuple(cell for group in chosen_groups(plan, measured, under_way) for cell in group.cells)
    missing = {}
    for cell in cells:
        if cell.skip or cell.index in measured.broken:
            continue
        done = measured.figures.get(cell.index, {})
        repeats = [repeat for repeat in range(plan.repeats if cell.is_timed else 1) if repeat not in done]
        if repeats:
            missing[cell.index] = repeats
    if not plan.is_sequential:
        return missing

    for index, launches in launches_wanted(plan, measured, set(missing)).items():
        done = measured.figures.get(index, {})
        if len(done) < launches:
            missing[index] = [next(repeat for repeat in count() if repeat not in done)]
        else:
            missing[index] = []  # it waits for the other side
    return missing


def _missing_profiles(plan: Plan, measured: Measured) -> dict[int, list[int]]:
    missing: dict[int, list[int]] = {}
    for pair in plan.pairs:
        can_profile = engine_for(plan.cells[pair[0]].setup.backend.kind).installable
        if can_profile and measured.broken.keys().isdisjoint(pair):
            missing |= {index: [PROFILE_REPEAT] for index in pair if index not in measured.profiled}
    return missing


def next_work(
    plan: Plan, measured: Measured, missing: dict[int, list[int]], under_way: Container[tuple[int, int]] = ()
) -> list[Launch]:
    """`under_way` holds each (cell, repeat) that a worker has already."""
    if not missing and plan.config.compare.profile:
        missing = _missing_profiles(plan, measured)
    to_ask = {index for pair in open_recall_pairs(plan, measured) for index in pair}
    work = []
    for group in plan.groups:
        by_repeat = defaultdict(list)
        for cell in group.cells:
            for repeat in missing.get(cell.index, ()):
                if (cell.index, repeat) not in under_way:
                    by_repeat[repeat].append(_in_repeat(plan, cell, repeat, cell.index in to_ask))
        for repeat, cells in by_repeat.items():
            # A cell that took its engine down goes last: if it does so again, that costs no further launch.
            cells.sort(key=lambda cell: (cell.index, repeat) in measured.retried)
            work.append(replace(group, repeat=repeat, cells=tuple(cells)))
    return work


def _in_repeat(plan: Plan, cell: Cell, repeat: int, needs_more_items: bool) -> Cell:
    """A further launch does only what an open question needs."""
    if repeat <= 0:
        return cell
    is_for_recall_alone = plan.is_sequential and engine_for(cell.setup.backend.kind).is_reference
    return replace(
        cell, probed=cell.probed and needs_more_items, is_timed=cell.is_timed and not is_for_recall_alone
    )


def in_order(work: list[Launch], estimates: Estimates) -> list[Launch]:
    """Widest first, then longest, so that no GPU is left with a long launch at the end.

    Compared backends alternate as A B B A, which cancels a steady drift of the machine.
    """
    together_s: dict[tuple[int, int], float] = defaultdict(float)
    for launch in work:
        together_s[launch.family, launch.repeat] += estimates.launch_s(launch)

    def order(launch: Launch) -> tuple[float, ...]:
        within_family = -launch.group if launch.repeat % 2 else launch.group
        length_s = together_s[launch.family, launch.repeat]
        return -launch.setup.gpus, launch.repeat, -length_s, launch.family, within_family

    return sorted(work, key=order)
