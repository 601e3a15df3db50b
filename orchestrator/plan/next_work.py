"""The one decision of a sweep: given the plan and the results so far, what is left to launch."""

from collections import defaultdict
from collections.abc import Container
from itertools import count

from msgspec import Struct
from msgspec.structs import replace

from orchestrator.analysis.policy import Figures, policy_for
from orchestrator.engines import engine_for
from orchestrator.plan.estimates import Estimates
from orchestrator.plan.records import PROFILE_REPEAT, Launch, Plan


class Results(Struct):
    figures: dict[int, dict[int, Figures]] = {}  # cell -> repeat -> figures
    spoiled: dict[int, int] = {}  # cell -> repeat. It cannot be `ok` now, so more would waste GPU time
    retried: set[tuple[int, int]] = set()  # (cell, repeat), whose first attempt was lost
    profiled: set[int] = set()


def missing_repeats(plan: Plan, results: Results) -> dict[int, list[int]]:
    """The cells that are not final, each with the repeats that it can run now."""
    usable = [cell.index for cell in plan.cells if not cell.skip_reason and cell.index not in results.spoiled]
    missing = {
        index: repeats
        for index in usable
        if (repeats := [n for n in range(plan.repeats) if n not in results.figures.get(index, ())])
    }
    if plan.looks == 1:
        return missing
    policy = policy_for(plan.config.compare)
    tests = len(plan.pairs) * len(policy.metrics) * plan.looks
    wanted: dict[int, int] = defaultdict(int)
    for pair in plan.pairs:
        base, new = (list(results.figures.get(index, {}).values()) for index in pair)
        both = min(len(base), len(new))
        is_open = results.spoiled.keys().isdisjoint(pair) and both < plan.config.compare.max_launches
        if is_open and not policy.is_decided(
            base[:both], new[:both], plan.cells[pair[0]].workload.rate, tests
        ):
            for index in pair:
                wanted[index] = max(wanted[index], both + 1)
    for index, launches in wanted.items():
        done = results.figures.get(index, {})
        # With enough launches of its own, it waits for the other side.
        missing[index] = [next(n for n in count() if n not in done)] if len(done) < launches else []
    return missing


def next_work(
    plan: Plan, results: Results, missing: dict[int, list[int]], under_way: Container[tuple[int, int]] = ()
) -> list[Launch]:
    """`under_way` holds each (cell, repeat) that a worker has already."""
    if not missing and plan.config.compare.profile:
        pairs = (
            pair
            for pair in plan.pairs
            if results.spoiled.keys().isdisjoint(pair)
            and engine_for(plan.cells[pair[0]].setup.backend.kind).installable
        )
        missing = {i: [PROFILE_REPEAT] for pair in pairs for i in pair if i not in results.profiled}
    work = []
    for group in plan.groups:
        by_repeat = defaultdict(list)
        for cell in group.cells:
            for repeat in missing.get(cell.index, ()):
                if (cell.index, repeat) not in under_way:
                    by_repeat[repeat].append(cell)
        for repeat, cells in by_repeat.items():
            # A cell that took its engine down goes last: if it does so again, that costs no further launch.
            cells.sort(key=lambda cell: (cell.index, repeat) in results.retried)
            work.append(replace(group, repeat=repeat, cells=tuple(cells)))
    return work


def in_order(work: list[Launch], estimates: Estimates) -> list[Launch]:
    """Widest first, then longest, so that no GPU is left with a long launch at the end.

    Compared backends take turns as A B B A, which cancels a steady drift of the machine.
    """
    turn_s: dict[tuple[int, int], float] = defaultdict(float)
    for launch in work:
        turn_s[launch.family, launch.repeat] += estimates.launch_s(launch)
    return sorted(
        work,
        key=lambda w: (
            -w.setup.gpus,
            w.repeat,
            -turn_s[w.family, w.repeat],
            w.family,
            -w.group if w.repeat % 2 else w.group,
        ),
    )
