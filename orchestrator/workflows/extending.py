"""Lets `resume` add values to a sweep's axes."""

from collections import defaultdict, deque
from collections.abc import Hashable

from msgspec.structs import replace

from orchestrator.analysis.identity import AXES, position_on
from orchestrator.analysis.naming import full_names
from orchestrator.analysis.planned import planned_result
from orchestrator.errors import UsageError
from orchestrator.plan.reordering import with_first
from orchestrator.records.plan import Plan
from orchestrator.store.journal import Header, Journal, as_journaled
from orchestrator.terminal import say
from orchestrator.text import counted


def in_stored_order(plan: Plan, header: Header) -> Plan:
    if len(plan.cells) <= len(header.cells) and not header.is_extended:
        return plan
    position_of = position_on(AXES)
    indices_at: dict[Hashable, deque[int]] = defaultdict(deque)
    for index, result in enumerate(as_journaled([planned_result(cell) for cell in plan.cells])):
        indices_at[position_of(result), result.compression].append(index)
    first = []
    for number, result in enumerate(header.cells):
        found = indices_at[position_of(result), result.compression]
        if not found:
            raise UsageError(
                f"sweep {header.sweep_id} can only be extended, but this grid lacks its cell "
                f"{full_names(header.cells)[number]}; give each axis its old values too"
            )
        first.append(found.popleft())
    return with_first(plan, first)


def extend(journal: Journal, stored: Header, now: Header) -> None:
    cells = [
        replace(
            cell, earlier_noise=before.earlier_noise, serve_command=before.serve_command or cell.serve_command
        )
        for cell, before in zip(now.cells, stored.cells, strict=False)
    ]
    cells += now.cells[len(cells) :]
    journal.mark_done(False)
    journal.create(
        replace(
            now, cells=cells, purpose=journal.purpose(), started_ms=journal.started_ms(), is_extended=True
        )
    )
    say(f"Sweep {journal.sweep_id} gets {counted(len(cells) - len(stored.cells), 'more cell')}.")


def take_back_extension(journal: Journal, before: Header, was_done: bool) -> None:
    """If the further cells were refused before any of them ran."""
    count = len(before.cells)
    has_run = any(entry.measurement and entry.measurement.cell >= count for entry in journal.entries())
    if len(journal.header().cells) > count and not has_run:
        journal.create(before)
        journal.mark_done(was_done)
