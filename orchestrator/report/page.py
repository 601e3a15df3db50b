"""A sweep as one HTML page that needs no other file, no network and no script."""

from collections import defaultdict
from importlib.resources import files

from jinja2 import Environment, StrictUndefined

from orchestrator.analysis.naming import short_names
from orchestrator.report import change_charts, kv_charts, speed_charts
from orchestrator.report.contents import Contents
from orchestrator.report.drawing import Chart, styled
from orchestrator.report.summary import headline, troubles
from orchestrator.report.verdicts import HEADINGS, digest, displayed, records_of, worst_first
from orchestrator.results.fields import TITLES, title_of
from orchestrator.text import as_text

MOST_TABLE_ROWS = 2_000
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
    rows, names = contents.rows, short_names(contents.rows, contents.stored.cells)
    findings = defaultdict(list)
    for name, row in zip(names, rows, strict=True):
        for finding, text in row["finding_details"].items():
            findings[finding].append((name, text))
    verdicts = records_of(contents.compared, contents.setups)
    causes = digest(verdicts)[2]
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["text"] = as_text
    return environment.from_string(files(__package__).joinpath("page.html").read_text("utf-8")).render(
        sweep=contents.sweep,
        stored=contents.stored,
        selected=len(rows) < len(contents.stored.cells),
        headline=headline(contents),
        regressed=any(pair.regressed for pair in contents.compared),
        models=list(dict.fromkeys(row["model"] for row in rows if row["model"])),
        hardware=sorted({row["hardware"] for row in rows if row["hardware"]}),
        versions=sorted(
            {(row["backend"].partition("@")[0], row["backend_version"] or "") for row in contents.measured}
        ),
        dummy_weights=any(row.get("dummy_weights") for row in rows),
        findings=findings,
        troubles=troubles(rows),
        causes=list(causes.items()),
        verdict_headings=HEADINGS,
        verdicts=[displayed(record) for record in worst_first(verdicts)[:MOST_TABLE_ROWS]],
        verdict_count=len(verdicts),
        charts=charts(contents),
        columns={key: title_of(key) for key in TITLES if any(row[key] is not None for row in rows)},
        cells=list(zip(names, rows, strict=True))[:MOST_TABLE_ROWS],
        cell_count=len(rows),
        starred=any(TITLES.keys() & row["thin_percentiles"] for row in rows),
    )
