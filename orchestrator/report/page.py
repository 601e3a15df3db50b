"""A sweep as one HTML page that needs no other file, no network and no script."""

from collections import defaultdict
from importlib.resources import files

from jinja2 import Environment, StrictUndefined

from orchestrator.analysis.naming import short_names
from orchestrator.records.result import CellResult, fields_of, fields_with_a_value
from orchestrator.report import change_charts, kv_charts, speed_charts
from orchestrator.report.contents import Contents
from orchestrator.report.drawing import Chart, styled
from orchestrator.report.summary import headline, troubles
from orchestrator.report.verdicts import HEADINGS, notes_by_cell, verdict_lines, worst_first
from orchestrator.text import as_text

MOST_TABLE_ROWS = 2_000
COLUMNS = fields_of(
    CellResult.output_throughput,
    CellResult.request_throughput,
    CellResult.max_rate,
    CellResult.mean_ttft_ms,
    CellResult.p99_ttft_ms,
    CellResult.mean_tpot_ms,
    CellResult.kv_capacity_tokens,
    CellResult.compression_rate_observed,
    CellResult.retrieval_accuracy,
    CellResult.launches,
)
CHARTS = (
    change_charts.changes,
    kv_charts.speedup_map,
    speed_charts.by_length,
    speed_charts.against_latency,
    kv_charts.speed_against_quality,
    kv_charts.cache_over_time,
    speed_charts.cost,
    change_charts.history,
)


def charts(contents: Contents) -> list[Chart]:
    with styled():
        return [chart for draw in CHARTS for chart in draw(contents)]


def page(contents: Contents) -> str:
    results = contents.results
    cells = list(zip(short_names(results, contents.stored.cells), results, strict=True))
    findings = defaultdict(list)
    for name, result in cells:
        for finding, text in result.finding_details.items():
            findings[finding].append((name, text))
    verdicts = verdict_lines(contents.compared, contents.setups)
    column_names = {field.name for field in COLUMNS}
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["text"] = as_text
    return environment.from_string(files(__package__).joinpath("page.html").read_text("utf-8")).render(
        sweep=contents.sweep,
        stored=contents.stored,
        selected=contents.is_a_selection,
        headline=headline(contents),
        regressed=any(pair.regressed for pair in contents.compared),
        models=list(dict.fromkeys(result.model for result in results if result.model)),
        hardware=sorted({result.hardware for result in results if result.hardware}),
        versions=sorted(
            {(result.backend_family, result.backend_version or "") for result in contents.measured}
        ),
        dummy_weights=any(result.dummy_weights for result in results),
        findings=findings,
        troubles=troubles(results),
        causes=list(notes_by_cell(verdicts).items()),
        verdict_headings=HEADINGS,
        verdicts=worst_first(verdicts)[:MOST_TABLE_ROWS],
        verdict_count=len(verdicts),
        charts=charts(contents),
        columns=fields_with_a_value(COLUMNS, results),
        cells=cells[:MOST_TABLE_ROWS],
        cell_count=len(results),
        starred=any(column_names.intersection(result.thin_percentiles) for result in results),
    )
