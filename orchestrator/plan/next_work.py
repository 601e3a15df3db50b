"""The one decision of a sweep: given the plan and the results so far, what is left to launch."""

from collections import defaultdict
from collections.abc import Container
from itertools import count

from msgspec import Struct
from msgspec.structs import replace

from orchestrator.analysis.policy import policy_for
from orchestrator.analysis.stopping import Figures, is_decided
from orchestrator.engines import engine_for
from orchestrator.plan.estimates import Estimates
from orchestrator.records.plan import PROFILE_REPEAT, Launch, Plan


class Measured(Struct):
    """What a sweep has so far."""

    figures: dict[int, dict[int, Figures]] = {}  # cell -> repeat -> figures
    broken: dict[int, int] = {}  # cell -> the repeat that failed or was invalid. More would waste GPU time
    retried: set[tuple[int, int]] = set()  # (cell, repeat), whose first attempt was lost
    profiled: set[int] = set()


def missing_repeats(plan: Plan, measured: Measured) -> dict[int, list[int]]:
    """The cells that are not final, each with the repeats that it can run now."""
    missing = {}
    for cell in plan.cells:
        if cell.skip or cell.index in measured.broken:
            continue
        done = measured.figures.get(cell.index, {})
        repeats = [repeat for repeat in range(plan.repeats) if repeat not in done]
        if repeats:
            missing[cell.index] = repeats
    if not plan.is_sequential:
        return missing

    for index, launches in _launches_for_open_verdicts(plan, measured).items():
        done = measured.figures.get(index, {})
        if len(done) < launches:
            missing[index] = [next(repeat for repeat in count() if repeat not in done)]
        else:
            missing[index] = []  # it waits for the other side
    return missing


def _launches_for_open_verdicts(plan: Plan, measured: Measured) -> dict[int, int]:
    """By cell: one more than both sides of its pair have."""
    policy = policy_for(plan.config.compare)
    tests = len(plan.pairs) * len(policy.metrics) * plan.interim_checks
    wanted: dict[int, int] = defaultdict(int)
    for pair in plan.pairs:
        base, new = (list(measured.figures.get(index, {}).values()) for index in pair)
        both = min(len(base), len(new))
        if not measured.broken.keys().isdisjoint(pair) or both >= plan.config.compare.max_launches:
            continue
        if not is_decided(base[:both], new[:both], policy, plan.cells[pair[0]].workload.rate, tests):
            for index in pair:
                wanted[index] = max(wanted[index], both + 1)
    return wanted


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
    work = []
    for group in plan.groups:
        by_repeat = defaultdict(list)
        for cell in group.cells:
            for repeat in missing.get(cell.index, ()):
                if (cell.index, repeat) not in under_way:
                    by_repeat[repeat].append(cell)
        for repeat, cells in by_repeat.items():
            # A cell that took its engine down goes last: if it does so again, that costs no further launch.
            cells.sort(key=lambda cell: (cell.index, repeat) in measured.retried)
            work.append(replace(group, repeat=repeat, cells=tuple(cells)))
    return work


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

    return sorted(
        work,
        key=order,
    )
