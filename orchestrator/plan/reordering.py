"""Puts a plan's cells in another order, so that those of a sweep that is extended keep their numbers."""

from collections.abc import Sequence

from msgspec.structs import replace

from orchestrator.records.plan import Plan


def with_first(plan: Plan, first: Sequence[int]) -> Plan:
    """These cells come first, and the others follow as they were."""
    taken = set(first)
    order = [*first, *(cell.index for cell in plan.cells if cell.index not in taken)]
    place_of = {index: place for place, index in enumerate(order)}
    cells = tuple(replace(plan.cells[index], index=place) for place, index in enumerate(order))

    def moved(pairs: Sequence[tuple[int, int]]) -> tuple[tuple[int, int], ...]:
        return tuple((place_of[base], place_of[new]) for base, new in pairs)

    groups = [
        replace(group, cells=tuple(cells[place_of[cell.index]] for cell in group.cells))
        for group in plan.groups
    ]
    return replace(
        plan,
        cells=cells,
        groups=tuple(groups),
        pairs=moved(plan.pairs),
        unlike_pairs=moved(plan.unlike_pairs),
        compression_pairs=moved(plan.compression_pairs),
        choices=tuple(tuple(place_of[index] for index in choice) for choice in plan.choices),
    )
