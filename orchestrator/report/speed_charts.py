"""Charts of speed, goodput and cost."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

from orchestrator.analysis.identity import lines_along, varying
from orchestrator.analysis.naming import label
from orchestrator.records.field import Field
from orchestrator.records.result import (
    INPUT_LEN,
    MEAN_E2EL,
    OUTPUT_THROUGHPUT,
    CellResult,
    fields_of,
    fields_with_a_value,
)
from orchestrator.report.cell_rows import COST, cell_row, interval, shown, title_of
from orchestrator.report.chart import Chart, Legend, Spec
from orchestrator.report.columns import FOLLOW_THE_LOAD
from orchestrator.report.contents import Contents
from orchestrator.report.palette import COLOURS
from orchestrator.report.panels import (
    HOVER,
    INK,
    Row,
    axis,
    by_series,
    layer,
    lines,
    listing,
    number,
    only,
    panel,
)
from orchestrator.report.summary import speed_fields
from orchestrator.text import as_text

MOST_GROUPS, MOST_LATENCY_GROUPS, MOST_BARS, MOST_NUMERALS = 4, 2, 16, 6
LOADS = fields_of(CellResult.concurrency, CellResult.rate)
_X_NAMES = {INPUT_LEN: "input length", **{load: load.name for load in LOADS}}
_WITHIN_LIMITS = fields_of(CellResult.request_goodput, CellResult.attainment)
_UNREALISTIC = (
    " Cells with a finding of unrealistic acceptance or routing show no gain or loss on real traffic."
)
Line = list[CellResult]


def speed(contents: Contents) -> Iterator[Chart]:
    fields = list(dict.fromkeys(field for result in contents.measured for field in speed_fields(result)))
    yield from _charts(contents, "Speed", fields, _about_intervals(contents))


def goodput(contents: Contents) -> Iterator[Chart]:
    if any(result.searched_for for result in contents.measured):
        return  # a search ends at the load where the limits are just met
    yield from _charts(contents, "Goodput", _WITHIN_LIMITS, "Goodput counts only requests within the limits.")


def cost(contents: Contents) -> Iterator[Chart]:
    results = sorted(filter(COST.of, contents.measured), key=COST.of)
    if not results:
        return
    price = contents.stored.gpu_hour_price
    if isinstance(price, dict):
        prices = ", ".join(f"{amount:g} ({name})" for name, amount in price.items())
    else:
        prices = f"{price:g}"
    caption = f"At {prices} per GPU-hour, in that currency, with the GPUs under this load all the time."
    yield _bar_chart(contents, "Cost", results, [COST], caption, order="cheapest")


def against_latency(contents: Contents) -> Iterator[Chart]:
    fields = [OUTPUT_THROUGHPUT, MEAN_E2EL]
    loads = varying(contents.measured, LOADS)
    along = [*loads, *FOLLOW_THE_LOAD] if loads else [INPUT_LEN]
    if len(fields_with_a_value(fields, contents.measured)) < len(fields) or len(contents.measured) < 2:
        return

    def place_on_line(result: CellResult) -> list[float]:
        values = [field.of(result) for field in along]
        return [value if isinstance(value, int | float) else 0 for value in values]

    groups, named_by = _groups(contents, along)
    if len(groups) > 1 and all(len(line) == 1 for group in groups.values() for line in group):
        return  # single points spread over several charts cannot be compared
    for name, group in list(groups.items())[:MOST_LATENCY_GROUPS]:
        legend = contents.palette.legend_of_lines([line[0] for line in group], named_by, along)
        numbered = max(group, key=lambda line: max(result.output_throughput or 0 for result in line))
        rows: list[Row] = [
            cell_row(contents, result, fields)
            | {"series": as_text(label(line[0], named_by)), "place": place}
            | {"x": result.mean_e2el_ms, "y": result.output_throughput}
            | {
                "numeral": line is numbered
                and 1 < len(line) <= MOST_NUMERALS
                and as_text(along[0].of(result))
            }
            for line in group
            for place, result in enumerate(sorted(line, key=place_on_line))
        ]
        x = axis("x", "Mean end-to-end latency, ms", [row["x"] for row in rows])
        y = axis("y", None, [row["y"] for row in rows])
        caption = "Up and to the left is better."
        if len(rows) > len(group):
            caption += f" A line follows `{along[0].name}`."
        caption += about_marks(rows, "Hollow points") + left_out(len(groups) - MOST_LATENCY_GROUPS)
        numerals = layer(
            {"type": "text", "align": "right", "dx": -6, "dy": -9}, x=x, y=y, text={"field": "numeral"}
        )
        layers = [*lines(x, y, legend), only("numeral", numerals)]
        drawn = panel(OUTPUT_THROUGHPUT.title, rows, layers, height_px=280)
        yield Chart(_titled("Throughput against latency", name), [drawn], caption, legend)


def about_marks(rows: Sequence[Row], marks: str) -> str:
    misses = f" {marks} miss the limits." if any(row["misses"] for row in rows) else ""
    has_caveat = any(row["caveat"] for row in rows)
    return misses + (_UNREALISTIC if has_caveat else "")


def left_out(count: int) -> str:
    return f" {count} more like this are left out; choose with `report --where`." if count > 0 else ""


def _about_intervals(contents: Contents) -> str:
    if all(result.launches == 1 for result in contents.measured):
        return "With one launch, the 95% whiskers show an assumed noise, or that of its rounds if it is more."
    return "Whiskers are 95% intervals over launches. With one or two, they rest on an assumed noise."


def _groups(contents: Contents, along: Sequence[Field]) -> tuple[dict[str, list[Line]], list[Field]]:
    """Lines in groups of few enough to tell apart, and the axes that name a line within its group."""
    all_lines = lines_along([result for result in contents.tried if not contents.is_apart(result)], *along)
    drawn = [line for line in all_lines if any(result.status == "ok" for result in line)]
    axes = [field for field in contents.palette.all_axes if field not in along]
    axes.sort(key=lambda field: field in contents.palette.axes)  # the colours are best seen together
    for outer in range(len(axes) + 1):
        groups = defaultdict(list)
        for line in drawn:
            groups[label(line[0], axes[:outer])].append(line)
        if max(map(len, groups.values()), default=0) <= len(COLOURS) or outer >= len(axes) - 1:
            break
    parts = {}
    for name, group in groups.items():  # one axis alone may have more values than there are colours
        count = math.ceil(len(group) / len(COLOURS))
        for part in range(count):
            title = f"{name} (part {part + 1} of {count})".strip() if count > 1 else name
            parts[title] = group[part * len(group) // count : (part + 1) * len(group) // count]
    return parts, axes[outer:]


def _charts(contents: Contents, title: str, fields: Sequence[Field], caption: str) -> Iterator[Chart]:
    """Lines by input length, or else by load, or else bars."""
    results = contents.measured
    fields = fields_with_a_value(fields, results)
    if not fields:
        return
    along = _along(results)
    if not along:
        if len(results) > MOST_BARS:
            results.sort(key=lambda result: -(fields[0].of(result) or 0))
        yield _bar_chart(contents, title, results, fields, caption, order="highest")
        return
    groups, named_by = _groups(contents, along)
    for place, (name, group) in enumerate(list(groups.items())[:MOST_GROUPS], 1):
        legend = contents.palette.legend_of_lines([line[0] for line in group], named_by, along)
        cells = [result for line in group for result in line if _is_number(along[0].of(result))]
        known = fields_with_a_value(fields, cells)
        if not known:
            continue
        panels = [_curves(contents, field, along[0], cells, named_by, legend) for field in known]
        text = caption if place == 1 else ""
        text += about_marks(panels[0]["data"]["values"], "Hollow points")
        if any(result.is_broken for result in cells):
            text += " A gap is a cell that failed or was invalid."
        if place == MOST_GROUPS:
            text += left_out(len(groups) - MOST_GROUPS)
        yield Chart(_titled(f"{title} by {_X_NAMES[along[0]]}", name), panels, text, legend)


def _along(results: list[CellResult]) -> list[Field]:
    """The axis that lines can follow, and those that change with it."""
    for along in ([INPUT_LEN], *([load, *FOLLOW_THE_LOAD] for load in LOADS)):
        values = list(map(along[0].of, results))
        are_numbers = all(map(_is_number, values)) and len(set(values)) > 1
        if are_numbers and len(lines_along(results, *along)) < len(results):
            return along
    return []


def _is_number(value: object) -> bool:
    """A load may also be `search`, or unlimited."""
    return isinstance(value, int | float) and 0 < value < math.inf


def _row(contents: Contents, field: Field, result: CellResult) -> Row:
    row = cell_row(contents, result, [field])
    # A search measures each cell at a load of its own.
    is_comparable = not result.searched_for or field in (result.searched_for, COST)
    row["value"] = field.of(result) if result.status == "ok" and is_comparable else None
    ends = interval(contents, field, result) if row["value"] else None
    row["low"], row["high"] = ends or (None, None)
    return row


def _value_axis(field: Field, rows: Sequence[Row]) -> Spec:
    if field.about.unit == "share":
        return number("value") | {"title": None, "scale": {"domain": [0, 1]}, "axis": {"format": "%"}}
    return axis("value", None, [row[key] for row in rows for key in ("value", "low", "high")])


def _curves(
    contents: Contents,
    field: Field,
    along: Field,
    cells: list[CellResult],
    named_by: list[Field],
    legend: Legend,
) -> Spec:
    rows = [
        _row(contents, field, result)
        | {"series": as_text(label(result, named_by)), "place": along.of(result)}
        for result in cells
    ]
    x = number("place") | {
        "title": along.title,
        "scale": {"type": "log", "nice": False, "padding": 14},
        "axis": {"values": sorted({row["place"] for row in rows}), "format": ",.7~r", "labelFlush": False},
    }
    whiskers = layer(
        {"type": "rule"}, x=x, y=number("low"), y2={"field": "high"}, **by_series(legend, "color")
    )
    return panel(title_of(field), rows, [*lines(x, _value_axis(field, rows), legend), whiskers])


def _bar_chart(
    contents: Contents,
    title: str,
    results: list[CellResult],
    fields: Sequence[Field],
    caption: str,
    order: str,
) -> Chart:
    recommended = [result for result in results[MOST_BARS:] if result.best]
    drawn = [*results[:MOST_BARS], *recommended[:MOST_BARS]]
    panels = [_bars(contents, field, drawn) for field in fields]
    caption += about_marks(panels[0]["data"]["values"], "Pale bars")
    if len(drawn) < len(results):
        caption += f" These are the {MOST_BARS} {order} of {len(results):,}"
        caption += ", and the best. The table has all." if recommended else ". The table has all."
    return Chart(title, panels, caption)


def _bars(contents: Contents, field: Field, results: list[CellResult]) -> Spec:
    rows = []
    for result in results:
        row = _row(contents, field, result)
        row["end"] = row["high"] or row["value"] or 0
        row["figure"] = shown(field, row["value"]) + (" best" if result.best else "")
        rows.append(row)
    room_for_figures = 1.3
    domain = [0, room_for_figures * (max(row["end"] for row in rows) or 1)]
    x = number("value") | {"axis": None, "scale": {"domain": domain, "nice": False}, "stack": None}
    colour = by_series(contents.palette.legend(results), "color")["color"] | {"legend": None}
    paleness = {"condition": {"test": "datum.misses", "value": 0.3}, "value": 1}
    layers = [
        layer(
            {"type": "bar", "orient": "horizontal", "size": 13}, x=x, color=colour, opacity=paleness, **HOVER
        ),
        layer({"type": "rule", "color": INK}, x=number("low"), x2={"field": "high"}),
        layer(
            {"type": "text", "align": "left", "dx": 5, "fontWeight": 600},
            x=number("end"),
            text={"field": "figure"},
        ),
    ]
    return listing(title_of(field), rows, layers)


def _titled(title: str, group: str) -> str:
    return f"{title}: {group}" if group else title
