"""Prints a comparison."""

from collections.abc import Mapping, Sequence

from orchestrator.analysis.comparison import Compared
from orchestrator.cli.output import print_csv, print_json, print_table
from orchestrator.report.verdicts import HEADINGS, as_markdown, digest, displayed, records_of
from orchestrator.results.setups import Described
from orchestrator.text import as_text

FORMATS = ("table", "json", "markdown", "csv")


def print_comparison(compared: Sequence[Compared], setups: Mapping[str, Described], form: str) -> None:
    if form == "markdown":
        print(as_markdown(compared, setups, "Benchmark comparison"))
        return
    records = records_of(compared, setups)
    if form in ("json", "csv"):
        (print_json if form == "json" else print_csv)(
            [{k: v for k, v in r.items() if k != "cell"} for r in records]
        )
        return
    summary, shown, notes = digest(records)
    print_table({name: name for name in HEADINGS}, [displayed(record) for record in shown])
    for cell, lines in notes.items():
        print(f"\n{as_text(cell)}:", *map(as_text, lines), sep="\n  ")
    print(f"\n{summary}")
