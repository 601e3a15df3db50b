"""The kinds of panel that several charts use, in Vega-Lite. Each reads at the width of a phone.

A user's text goes only into data, titles and domains. In a field's name or an expression it would be code.
"""

import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

from orchestrator.report.chart import Legend, Spec
from orchestrator.text import as_text

Row = dict[str, Any]
HEIGHT_PX, TEXT_LINE_PX, PHONE_CHARS, TITLE_CHARS = 220, 14, 48, 36
INK, GREY = "#1b1b1b", "#767676"
HOVER = {"tooltip": {"field": "hover"}}


def panel(title: str, rows: Sequence[Row], layers: Sequence[Spec], height_px: int = HEIGHT_PX) -> Spec:
    heading = {"title": wrapped(title, TITLE_CHARS).split("\n")} if title else {}
    return {**heading, "data": {"values": rows}, "height": height_px, "layer": layers}


def layer(mark: Spec, **encoding: Spec) -> Spec:
    return {"mark": mark, "encoding": encoding}


def only(flag: str, drawn: Spec) -> Spec:
    """The layer, for the rows that have this flag."""
    return drawn | {"transform": [{"filter": f"datum.{flag}"}]}


def number(name: str) -> Spec:
    return {"field": name, "type": "quantitative"}


def axis(name: str, title: str | None, values: Iterable[float | None]) -> Spec:
    """Logarithmic for values that lie far apart, or else from zero."""
    known = [value for value in values if value is not None]
    ticks: Spec = {"format": ",.6~r", "tickCount": 5}
    scale: Spec = {"zero": True}
    if known and 0 < 30 * min(known) < max(known):
        scale = {"type": "log", "nice": False, "padding": 10}
        ticks["values"] = [step * 10.0**power for power in range(-6, 10) for step in (1, 3)]
        del ticks["tickCount"]
    return number(name) | {"title": title, "scale": scale, "axis": ticks}


def by_series(legend: Legend, *channels: str) -> dict[str, Spec]:
    ranges = {
        "color": [style.colour for style in legend.values()],
        "shape": [style.marker for style in legend.values()],
        "strokeDash": [style.dash for style in legend.values()],
    }
    hidden = {} if any(legend) else {"legend": None}
    return {
        channel: {"field": "series", "title": None, **hidden}
        | {"scale": {"domain": list(legend), "range": ranges[channel]}}
        for channel in channels
    }


def points(x: Spec, y: Spec, legend: Legend) -> list[Spec]:
    """Hollow where a row `misses` the limits."""
    encoding = {"x": x, "y": y, **by_series(legend, "color", "shape"), **HOVER}
    filled = layer({"type": "point", "filled": True, "size": 80, "opacity": 1}, **encoding)
    hollow = layer(
        {"type": "point", "fill": "white", "size": 70, "strokeWidth": 1.5, "opacity": 1}, **encoding
    )
    return [only("misses", hollow), filled | {"transform": [{"filter": "!datum.misses"}]}]


def lines(x: Spec, y: Spec, legend: Legend) -> list[Spec]:
    """In the order of the rows' `place`. A row without a value leaves a gap."""
    mark = {"type": "line", "strokeWidth": 1.5, "invalid": "break-paths-filter-domains"}
    styles = by_series(legend, "color", "strokeDash")
    return [layer(mark, x=x, y=y, order=number("place"), **styles), *points(x, y, legend)]


def listing(title: str, rows: Sequence[Row], layers: Sequence[Spec]) -> Spec:
    """One row under another. Its `name` stands above it: beside it, a phone would have no room to draw."""
    rows = [row | {"name": wrapped(row["name"]), "place": place} for place, row in enumerate(rows)]
    name_lines = 1 + max(row["name"].count("\n") for row in rows)
    step_px = 24 + TEXT_LINE_PX * name_lines
    # Vega hangs further lines below the first.
    lift = {"expr": f"-9 - {TEXT_LINE_PX} * (length(split(datum.name, '\\n')) - 1)"}
    mark = {"type": "text", "align": "left", "baseline": "bottom", "dx": 2, "dy": lift, "color": INK}
    names = layer(mark, x={"value": 0}, text={"field": "name"}, **HOVER)
    domain = [len(rows) - 1 + 12 / step_px, 12 / step_px - 1]
    y = number("place") | {"axis": None, "scale": {"domain": domain, "nice": False, "zero": False}}
    return panel(title, rows, [*layers, names], step_px * len(rows)) | {"encoding": {"y": y}}


def wrapped(text: str, most_chars: int = PHONE_CHARS) -> str:
    return textwrap.fill(text, most_chars, break_on_hyphens=False)


def hover(*said: str) -> str:
    return "\n".join(as_text(line) for line in said if line)
