"""A sweep as one HTML page that needs no other file and no network. Only its charts need a script."""

import base64
import hashlib
from collections import defaultdict
from importlib.resources import files
from pathlib import Path

import msgspec
from jinja2 import Environment, StrictUndefined
from markupsafe import Markup, escape

from orchestrator.report import change_charts, kv_charts, pareto_chart, rate_charts, speed_charts, turn_charts
from orchestrator.report.chart import THEME, Chart
from orchestrator.report.contents import Contents
from orchestrator.report.page_tables import cell_table, verdict_table
from orchestrator.report.summary import answers, cells_by_reason, headline, limits
from orchestrator.report.vega_script import vega_script
from orchestrator.report.verdicts import notes_by_cell, verdict_lines
from orchestrator.text import as_text

CHARTS = (
    change_charts.changes,
    pareto_chart.pareto,
    speed_charts.goodput,
    rate_charts.recall_by_rate,
    rate_charts.serving_bound,
    rate_charts.observed_rate,
    kv_charts.speedup_map,
    speed_charts.speed,
    turn_charts.by_turn,
    speed_charts.against_latency,
    kv_charts.speed_against_quality,
    kv_charts.cache_over_time,
    speed_charts.cost,
    change_charts.history,
)


def charts(contents: Contents) -> list[Chart]:
    return [chart for draw in CHARTS for chart in draw(contents)]


def page(contents: Contents, cache_dir: Path) -> str:
    results = contents.tried
    names = list(map(contents.palette.name, results))
    findings = defaultdict(list)
    for name, result in zip(names, results, strict=True):
        for finding, text in result.finding_details.items():
            findings[finding].append((name, text))
    verdicts = verdict_lines(contents.compared, contents.setups)
    drawn = charts(contents)
    scripts = [vega_script(cache_dir)] if drawn else []
    scripts.append(_file("page.js"))
    style = _file("page.css")

    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"text": as_text, "prose": _prose, "json": _json, "breakable": _breakable}
    return environment.from_string(_file("page.html")).render(
        scripts=scripts,
        style=style,
        script_hashes=" ".join(map(_hash, scripts)),
        style_hash=_hash(style),
        sweep=contents.sweep,
        stored=contents.stored,
        selected=contents.is_a_selection,
        headline=[*headline(contents), *limits(contents.measured)],
        answers=answers(contents.stored),
        regressed=any(pair.regressed for pair in contents.compared),
        models=list(dict.fromkeys(result.model for result in results if result.model)),
        hardware=sorted({result.hardware for result in results if result.hardware}),
        versions=sorted(
            {
                (result.backend_family, result.backend_version or "")
                for result in results
                if result.status == "ok"
            }
        ),
        dummy_weights=any(result.dummy_weights for result in results),
        findings=findings,
        troubles=list(cells_by_reason(results, names).items()),
        causes=list(notes_by_cell(verdicts).items()),
        charts=drawn,
        theme=THEME,
        verdicts=verdict_table(verdicts, contents.palette),
        cells=cell_table(contents),
    )


def _file(name: str) -> str:
    return files(__package__).joinpath(name).read_text("utf-8")


def _hash(text: str) -> str:
    """How the Content-Security-Policy names what it allows."""
    digest = hashlib.sha256(text.encode()).digest()
    return f"'sha256-{base64.b64encode(digest).decode()}'"


def _prose(text: str) -> Markup:
    """Messages set commands and keys between backticks."""
    parts = text.split("`")
    if len(parts) % 2 == 0:
        return escape(text)
    return Markup().join(
        Markup("<code>{}</code>").format(part) if place % 2 else part for place, part in enumerate(parts)
    )


def _json(value: object) -> Markup:
    """Without a `<`, no text can end the element that holds it."""
    return Markup(msgspec.json.encode(value).decode().replace("<", "\\u003c"))


def _breakable(name: str) -> Markup:
    """Lets a heading such as args.max_num_batched_tokens wrap."""
    return Markup("_<wbr>").join(name.split("_"))
