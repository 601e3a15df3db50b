"""Prints a comparison."""

from collections.abc import Mapping, Sequence

from orchestrator.records.sweep import SetupDescription
from orchestrator.records.verdict import Compared
from orchestrator.report.formats import verdict_rows
from orchestrator.report.verdicts import (
    HEADINGS,
    VerdictLine,
    as_markdown,
    count_verdicts,
    notes_by_cell,
    verdict_lines,
    worth_showing,
)
from orchestrator.terminal import show
from orchestrator.terminal.tables import show_csv, show_json, show_table
from orchestrator.text import as_text

FORMATS = ("table", "json", "markdown", "csv")


def print_comparison(compared: Sequence[Compared], setups: Mapping[str, SetupDescription], form: str) -> None:
    if form == "markdown":
        show(as_markdown(compared, setups, "Benchmark comparison"))
        return
    lines = verdict_lines(compared, setups)
    if form == "json":
        show_json(verdict_rows(lines))
    elif form == "csv":
        show_csv(verdict_rows(lines))
    else:
        _print_table(lines)


def _print_table(lines: list[VerdictLine]) -> None:
    rows = [line.columns() for line in worth_showing(lines)]
    show_table({heading: [row[column] for row in rows] for column, heading in enumerate(HEADINGS)})
    for cell_name, notes in notes_by_cell(lines).items():
        show("\n  ".join([f"\n{as_text(cell_name)}:", *map(as_text, notes)]))
    show(f"\n{count_verdicts(lines)}")
