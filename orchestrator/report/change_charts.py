"""Charts of what changed: between two versions, and across sweeps."""

import json
from collections.abc import Iterator

from orchestrator.analysis.naming import short_names
from orchestrator.analysis.policy import Policy
from orchestrator.records.result import FIELDS, OUTPUT_THROUGHPUT
from orchestrator.records.series import Series
from orchestrator.report.chart import Chart, Spec, Style
from orchestrator.report.contents import Contents
from orchestrator.report.palette import CIRCLE, DOWN, SQUARE, UP
from orchestrator.report.panels import (
    GREY,
    HOVER,
    INK,
    Row,
    by_series,
    hover,
    layer,
    listing,
    number,
    panel,
    points,
)
from orchestrator.report.verdicts import VerdictLine, worst_first
from orchestrator.text import as_text

MOST_CHANGES, MOST_SERIES = 20, 6
LEAST_RATIO = 0.01  # a score may fall to zero, which a logarithmic axis lacks
_TICKS_PCT = (-99, -90, -75, -50, -25, -10, 0, 10, 25, 50, 100, 300, 900, 9900)
_STYLES = {
    "regressed": Style("#b2182b", DOWN),
    "improved": Style("#1b5e20", UP),
    "inconclusive": Style(GREY, CIRCLE),
    "unchanged": Style(INK, SQUARE),
}


def changes(contents: Contents) -> Iterator[Chart]:
    cells = [pair.cell for pair in contents.compared]
    names = short_names(cells, cells if len(cells) > 1 else contents.stored.cells)
    found = [
        VerdictLine(name, pair, judgement, why=[])
        for name, pair in zip(names, contents.compared, strict=True)
        for judgement in pair.judgements
        if judgement.change_pct is not None
    ]
    if not found:
        return
    found.sort(key=lambda line: -abs(line.judgement.change_pct or 0))
    rows = [_change_row(line, contents.policy) for line in worst_first(found)[:MOST_CHANGES]]
    legend = {row["series"]: _STYLES[row["series"]] for row in rows}
    x = _ratio_axis(rows)
    threshold = {"type": "rule", "strokeWidth": 14, "color": "#dddddd"}
    interval = {"type": "rule", "strokeWidth": 2}
    layers = [
        layer(threshold, x=x | {"field": "least"}, x2={"field": "most"}),
        layer(interval, x=number("low"), x2={"field": "high"}, **by_series(legend, "color"), **HOVER),
        *points(x, number("place"), legend),
    ]
    caption = (
        f"{contents.compared_with}. A line is the interval behind the verdict, and may go on past the edge. "
        "The grey band is within the metric's threshold."
    )
    if len(found) > len(rows):
        caption += f" These are the worst {len(rows)} of {len(found):,}."
    yield Chart("What changed", [listing("", rows, layers)], caption, legend)


def _ratio(change_pct: float | None) -> float:
    return max(LEAST_RATIO, 1 + (change_pct or 0) / 100)


def _change_row(line: VerdictLine, policy: Policy) -> Row:
    judgement = line.judgement
    rule = policy.rules.get(judgement.metric) or policy.rule_for_score(judgement.metric)
    return {
        "name": as_text(f"{line.cell_name} {judgement.metric} {line.change}"),
        "series": judgement.verdict,
        "ratio": _ratio(judgement.change_pct),
        "low": _ratio(judgement.low_pct),
        "high": _ratio(judgement.high_pct),
        "least": _ratio(-rule.threshold_pct),
        "most": _ratio(rule.threshold_pct),
        "hover": hover(
            line.cell_name,
            f"{judgement.metric}: {as_text(judgement.base)} to {as_text(judgement.new)}",
            f"{line.change} ({line.interval}), {judgement.verdict}",
            f"Threshold: {rule.threshold_pct:g}%",
        ),
    }


def _ratio_axis(rows: list[Row]) -> Spec:
    """It reaches at most twice as far as the points, so that one wide interval cannot hide them."""
    ratios = [row[key] for row in rows for key in ("ratio", "least", "most")]
    low = max(min(*ratios, *(row["low"] for row in rows)), min(ratios) / 2)
    high = min(max(*ratios, *(row["high"] for row in rows)), max(ratios) * 2)
    return number("ratio") | {
        "title": "Change against the base (logarithmic)",
        "scale": {"type": "log", "domain": [low / 1.05, high * 1.05], "nice": False, "clamp": True},
        "axis": {
            "values": [ratio for ratio in map(_ratio, _TICKS_PCT) if low <= ratio <= high],
            "labelExpr": "datum.value == 1 ? '0' : format(datum.value - 1, '+,.0%')",
            "gridColor": {"condition": {"test": "datum.value == 1", "value": "#aaaaaa"}, "value": "#f2f2f2"},
        },
    }


def history(contents: Contents) -> Iterator[Chart]:
    def is_throughput(series: Series) -> bool:
        return series.metric == OUTPUT_THROUGHPUT.name

    # With two sweeps, the chart of changes says it all.
    telling = [
        series
        for series in contents.history
        if len(series.runs) > 2 and (series.changes or is_throughput(series))
    ]
    telling.sort(key=lambda series: (not series.has_regressed, not series.changes, not is_throughput(series)))
    shown = telling[:MOST_SERIES]
    if not shown:
        return
    names = short_names(
        [series.newest.result for series in shown], [series.newest.result for series in contents.history]
    )
    yield Chart(
        "History",
        list(map(_series_panel, shown, names)),
        f"{len(shown)} of {len(contents.history):,} series over the recent sweeps of this name, those that "
        "changed first. A band marks a step or a drift.",
    )


def _series_panel(series: Series, name: str) -> Spec:
    sweeps, title = [run.sweep for run in series.runs], FIELDS[series.metric].title
    rows = [
        {"place": place, "value": value}
        | {"hover": hover(run.sweep.id, run.result.backend, f"{title}: {as_text(value)}")}
        for place, (run, value) in enumerate(zip(series.runs, series.values, strict=True))
    ]
    bands = []
    for change in series.changes:
        first, last = sweeps.index(change.first.sweep), sweeps.index(change.last.sweep)
        bands.append(
            {
                "place": first - 0.55,
                "end": last - 0.45 if change.kind == "step" else last,
                "colour": GREY if change.is_accepted else _STYLES[change.verdict].colour,
                "text": f"{change.kind} {change.change_pct:+.0f}%",
            }
        )
    starts = [sweep.started[5:16].replace("T", " ") for sweep in sweeps]
    x = number("place") | {
        "title": "Sweep, by its start",
        "scale": {"nice": False, "padding": 10},
        "axis": {"values": list(range(len(sweeps))), "labelExpr": f"{json.dumps(starts)}[datum.value]"},
    }
    y = number("value") | {"title": title, "axis": {"tickCount": 4}}
    colour, of_bands = {"field": "colour", "scale": None}, {"data": {"values": bands}}
    band = layer({"type": "rect", "opacity": 0.3}, x=x, x2={"field": "end"}, color=colour)
    words = layer(
        {"type": "text", "dy": -10}, x=x, y={"value": "height"}, text={"field": "text"}, color=colour
    )
    line = layer({"type": "line", "color": INK, "strokeWidth": 1.5}, x=x, y=y)
    dots = layer({"type": "circle", "color": INK, "size": 50, "opacity": 1}, x=x, y=y, **HOVER)
    return panel(as_text(name), rows, [band | of_bands, line, dots, words | of_bands], height_px=160)
