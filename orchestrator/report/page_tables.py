"""The report's tables, as text."""

from collections.abc import Sequence
from typing import NamedTuple

from orchestrator.analysis.identity import BASIC_AXES
from orchestrator.records.field import Field
from orchestrator.records.result import CellResult, fields_of
from orchestrator.report.cell_rows import shown, title_of
from orchestrator.report.columns import LEADING_FIGURES, THIN_PERCENTILE_NOTE, telling_figures
from orchestrator.report.contents import Contents
from orchestrator.report.palette import Palette
from orchestrator.report.verdicts import HEADINGS, VerdictLine, worst_first
from orchestrator.text import as_text

MOST_ROWS = 2_000
_FURTHER_FIGURES = fields_of(
    CellResult.request_throughput,
    CellResult.mean_ttft_ms,
    CellResult.p99_ttft_ms,
    CellResult.mean_tpot_ms,
    CellResult.mean_e2el_ms,
    CellResult.acceptance_rate,
    CellResult.acceptance_length,
    CellResult.joules_per_output_token,
    CellResult.image_tokens,
    CellResult.kv_capacity_tokens,
    CellResult.compression_rate_observed,
    CellResult.retrieval_accuracy,
    CellResult.retrieval_accuracy_question_unknown,
    CellResult.recall_items,
    CellResult.probability_drift,
    CellResult.launches,
)


class Column(NamedTuple):
    name: str  # by which it is filtered
    title: str


class TableRow(NamedTuple):
    kind: str  # its class in the style sheet
    texts: list[str]
    reason: str = ""  # in place of the remaining columns


class Table(NamedTuple):
    columns: list[Column]
    rows: list[TableRow]
    total: int  # of rows, with those that are left out
    notes: list[str]


def cell_table(contents: Contents) -> Table:
    results = contents.tried
    axes = contents.palette.all_axes or list(BASIC_AXES)
    figures = telling_figures([*LEADING_FIGURES, *_FURTHER_FIGURES], results)
    columns = [Column(axis.name, axis.name) for axis in axes]
    columns += [Column("status", "Status"), *(Column(field.name, title_of(field)) for field in figures)]
    rows = []
    for result in results[:MOST_ROWS]:
        texts = [as_text(axis.of(result)) for axis in axes]
        texts.append(_status(result))
        if not result.reason:
            texts += [_figure(field, result) for field in figures]
        rows.append(TableRow("best" if result.best else result.status, texts, result.reason or ""))

    notes = []
    if any(field.name in result.thin_percentiles for result in results for field in figures):
        notes.append(THIN_PERCENTILE_NOTE)
    if len(results) < len(contents.results):
        notes.append(f"Left out: {len(contents.results) - len(results):,} that the search did not try.")
    notes.append(
        f"`python -m orchestrator export {contents.sweep.id} --format csv` gives every cell and field."
    )
    return Table(columns, rows, len(results), notes)


def verdict_table(lines: Sequence[VerdictLine], palette: Palette) -> Table:
    rows = []
    for line in worst_first(lines)[:MOST_ROWS]:
        _, *judged = line.columns()
        texts = [as_text(value) for value in (palette.name(line.pair.cell), *judged)]
        rows.append(TableRow(line.judgement.verdict, texts))
    note = (
        "Base and new are geometric means of each launch's own figure. Under Cells, a percentile is of all "
        "launches' requests together, so the two can differ."
    )
    return Table([Column(heading, heading.capitalize()) for heading in HEADINGS], rows, len(lines), [note])


def _status(result: CellResult) -> str:
    if result.best:
        return "best"
    return "misses limits" if result.status == "ok" and not result.meets_limits else result.status


def _figure(field: Field, result: CellResult) -> str:
    text = shown(field, field.of(result))
    return f"{text}*" if field.name in result.thin_percentiles else text
