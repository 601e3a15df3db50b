"""Finds the backends of a grid that are to be compared, and their pairs of cells."""

from collections.abc import Sequence

from orchestrator.config.schema import BackendConfig
from orchestrator.errors import unknown
from orchestrator.plan.records import Cell


def bases_of(backends: dict[str, BackendConfig], base: str | None) -> dict[str, str]:
    """Each compared backend -> its base, a base included. By default that is the first of its kind."""
    if base is None:
        return {}
    if base != "auto" and base not in backends:
        raise unknown("compare.base", base, backends)
    first_of_kind = {backend.kind: label for label, backend in reversed(backends.items())}
    bases = {
        label: first_of_kind[backend.kind] if base == "auto" else base for label, backend in backends.items()
    }
    return {label: its for label, its in bases.items() if list(bases.values()).count(its) > 1}


def cell_pairs(cells: Sequence[Cell], bases: dict[str, str], comparable: bool) -> tuple[tuple[int, int], ...]:
    """(base, new) by index, that can or cannot be compared. Not those where both are skipped."""

    def point(cell: Cell) -> tuple[object, ...]:
        return cell.model.name, cell.method_name, cell.setup.gpu_type, id(cell.load)

    # Of two cells with one method the later is skipped, so the earlier must win here.
    at = {
        (cell.setup.backend_name, point(cell)): cell
        for cell in reversed(cells)
        if cell.setup.backend_name in bases
    }
    pairs = [
        (at.get((bases[label], where)), new)
        for (label, where), new in reversed(at.items())
        if bases[label] != label
    ]
    return tuple(
        (base.index, new.index)
        for base, new in pairs
        if base and not (base.skip_reason and new.skip_reason) and _is_comparable(base, new) == comparable
    )


def _is_comparable(base: Cell, new: Cell) -> bool:
    alike = all(getattr(base.setup, key) == getattr(new.setup, key) for key in ("gpus", "dummy_weights"))
    return alike and not (base.skip_reason or new.skip_reason)
