"""Charts by compression rate: the recall of each press, its cache's real size, and the serving bound."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from orchestrator.analysis.curves import Point, compression_curves
from orchestrator.analysis.ladders import Ladder, Rung, ladders, serving_bounds
from orchestrator.analysis.naming import label
from orchestrator.analysis.recall import paired_marks
from orchestrator.records.field import Field
from orchestrator.records.result import BACKEND, COMPRESSION_METHOD, CellResult, RecallMode
from orchestrator.report.chart import Chart, Legend, Spec, Style
from orchestrator.report.contents import Contents
from orchestrator.report.palette import COLOURS, DASHES, MARKERS
from orchestrator.report.panels import GREY, Row, by_series, hover, layer, lines, number, only, panel
from orchestrator.report.speed_charts import left_out
from orchestrator.text import as_text

MOST_PANELS = 9
_MODE_TITLES: dict[RecallMode, str] = {
    "known": "Recall by rate, with the question known",
    "unknown": "Recall by rate, with the question unknown",
}


def recall_by_rate(contents: Contents) -> Iterator[Chart]:
    by_place = _ladders_by_place(contents)
    legend = _legend(ladder.press for found in by_place.values() for ladder in found)
    points = contents.policy.quality_threshold_pct
    caption = (
        f"Rate 1 is the uncompressed cache, and the dashed line lies {points:g} points below it. A press may "
        "have had fewer items. Its whisker is the 90% interval of the paired difference on those, and a "
        f"hollow point is shown to lose over {points:g} points."
    )
    for mode, title in _MODE_TITLES.items():
        panels = []
        for place, found in by_place.items():
            rows = [row for ladder in found for row in _recall_rows(ladder, mode, points)]
            if rows:
                panels.append(_recall_panel(place, rows, legend))
        if panels:
            yield Chart(title, panels[:MOST_PANELS], caption + left_out(len(panels) - MOST_PANELS), legend)


def _recall_rows(ladder: Ladder, mode: RecallMode, threshold_points: float) -> list[Row]:
    rungs = [rung for rung in ladder.rungs if mode in rung.recall]
    if not rungs:
        return []
    marks = paired_marks(ladder.base, ladder.base, mode)
    base_pct = 100 * sum(is_right for is_right, _ in marks) / len(marks)
    said = hover("No compression", f"Recall: {base_pct:.0f}% of {len(marks)} items")
    uncompressed: Row = {
        "rate": 1,
        "y": base_pct,
        "floor": max(0, base_pct - threshold_points),
        "hover": said,
    }
    rows = [uncompressed, *(_recall_row(ladder.base, rung, mode) for rung in rungs)]
    return [row | {"series": as_text(ladder.press), "place": place} for place, row in enumerate(rows)]


def _recall_row(base: CellResult, rung: Rung, mode: RecallMode) -> Row:
    judgement = rung.recall[mode]
    before, recall_pct = judgement.base or 0, 100 * (judgement.new or 0)
    low_pct, high_pct = (
        100 * before + before * (change_pct or 0)
        for change_pct in (judgement.plain_low_pct, judgement.plain_high_pct)
    )
    items = len(paired_marks(base, rung.result, mode))
    said = f"Recall: {recall_pct:.0f}% against {100 * before:.0f}%, on {items} items"
    return {
        "rate": rung.rate,
        "y": recall_pct,
        "low": max(0, low_pct),
        "high": min(100, high_pct),
        "misses": judgement.is_clearly_worse,
        "hover": hover(str(rung.result.compression_method), said),
    }


def _recall_panel(place: str, rows: list[Row], legend: Legend) -> Spec:
    x = _rate_axis(rows)
    y = number("y") | {"title": "Recall, %", "scale": {"domain": [0, 100]}}
    floor = layer({"type": "rule", "color": GREY, "strokeDash": [4, 3]}, y=number("floor"))
    return panel(as_text(place), rows, [only("floor", floor), _whiskers(x, legend), *lines(x, y, legend)])


def observed_rate(contents: Contents) -> Iterator[Chart]:
    by_place = _ladders_by_place(contents)
    legend = _legend(ladder.press for found in by_place.values() for ladder in found)
    panels = []
    for place, found in by_place.items():
        rows = [
            _observed_row(ladder.press, number_on_line, rung)
            for ladder in found
            for number_on_line, rung in enumerate(ladder.rungs)
            if rung.result.compression_rate_observed
        ]
        if rows:
            x = _rate_axis(rows)
            panels.append(
                panel(as_text(place), rows, lines(x, x | {"field": "y", "title": "Observed"}, legend))
            )
    if panels:
        caption = "The bytes of one prompt's cache without the press, over those with it."
        caption += left_out(len(panels) - MOST_PANELS)
        yield Chart("Observed rate", panels[:MOST_PANELS], caption, legend)


def _observed_row(press: str, place: int, rung: Rung) -> Row:
    observed = rung.result.compression_rate_observed
    said = hover(str(rung.result.compression_method), f"Observed: {observed:.3g}x")
    return {"series": as_text(press), "place": place, "rate": rung.rate, "y": observed, "hover": said}


def serving_bound(contents: Contents) -> Iterator[Chart]:
    shown = set(map(id, contents.results))
    found = serving_bounds(compression_curves(contents.stored.cells, contents.policy))
    named_by = _axes_apart_from(contents, COMPRESSION_METHOD)
    rows_by_line = {}
    for bounds in found:
        name = as_text(label(bounds.base, named_by) or bounds.base.backend)
        rows = [_bound_row(name, point) for point in bounds.points if id(point.new) in shown]
        if rows:
            rows_by_line[name] = [{"series": name, "rate": 1, "y": 1, "hover": "No compression"}, *rows]
    if not rows_by_line:
        return
    legend = _legend(list(rows_by_line)[: len(COLOURS)])
    rows = [row | {"place": place} for name in legend for place, row in enumerate(rows_by_line[name])]
    x = _rate_axis(rows)
    y = number("y") | {"title": "Speed against no compression, x", "scale": {"zero": False, "padding": 10}}
    measures = " or ".join(dict.fromkeys(bounds.measure for bounds in found))
    caption = (
        f"By {measures}. An upper bound: the engine prefills every token and decodes on the kept ones, and "
        "choosing those costs nothing. Whiskers are 90% intervals."
    )
    drawn = panel("", rows, [_whiskers(x, legend), *lines(x, y, legend)], height_px=260)
    title = "The most that a rate could buy in serving"
    yield Chart(title, [drawn], caption + left_out(len(rows_by_line) - len(legend)), legend)


def _bound_row(name: str, point: Point) -> Row:
    low, high = point.plain_interval
    said = hover(
        name, f"Rate {point.new.compression_rate or 1:.3g}: {point.speedup:.2f}x ({low:.2f} to {high:.2f})"
    )
    rate = point.new.compression_rate or 1
    return {"series": name, "rate": rate, "y": point.speedup, "low": low, "high": high, "hover": said}


def _ladders_by_place(contents: Contents) -> dict[str, list[Ladder]]:
    """By the name of their panel, with the selected cells."""
    shown = set(map(id, contents.results))
    found = ladders(contents.stored.cells, contents.policy)
    has_one_backend = len({ladder.base.backend for ladder in found}) == 1
    named_by = _axes_apart_from(contents, COMPRESSION_METHOD, *([BACKEND] if has_one_backend else []))
    by_place = defaultdict(list)
    for ladder in found:
        rungs = [rung for rung in ladder.rungs if id(rung.result) in shown]
        if rungs:
            by_place[label(ladder.base, named_by)].append(Ladder(ladder.base, rungs))
    return by_place


def _axes_apart_from(contents: Contents, *others: Field) -> list[Field]:
    return [axis for axis in contents.palette.all_axes if axis not in others]


def _legend(names: Iterable[str]) -> Legend:
    legend = {}
    for place, name in enumerate(dict.fromkeys(names)):
        turn, colour = divmod(place, len(COLOURS))
        legend[as_text(name)] = Style(COLOURS[colour], MARKERS[colour], DASHES[turn % len(DASHES)])
    return legend


def _rate_axis(rows: list[Row]) -> Spec:
    highest = max(row["rate"] for row in rows)
    ticks = [2**doublings for doublings in range(int(highest).bit_length())]
    scale = {"type": "log", "domain": [1, max(2, highest)], "nice": False, "padding": 12}
    return number("rate") | {"title": "Compression rate", "scale": scale, "axis": {"values": ticks}}


def _whiskers(x: Spec, legend: Legend) -> Spec:
    mark = {"type": "rule", "opacity": 0.5}
    return only("high", layer(mark, x=x, y=number("low"), y2={"field": "high"}, **by_series(legend, "color")))
