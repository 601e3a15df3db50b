"""Charts of what compression buys, and of the cache that it frees."""

import math
from collections.abc import Callable, Iterator
from functools import partial

from msgspec.structs import replace

from orchestrator.analysis.curves import Curve, Point, compression_curves
from orchestrator.analysis.kv_findings import compression_not_applied, kv_bound
from orchestrator.analysis.naming import label, short_names
from orchestrator.analysis.subject import has_finding
from orchestrator.records.measurement import Sample
from orchestrator.records.result import (
    COMPRESSION_METHOD,
    INPUT_LEN,
    CellResult,
    fields_of,
    fields_with_a_value,
)
from orchestrator.report.cell_rows import cell_row
from orchestrator.report.chart import Chart, Spec, Style
from orchestrator.report.contents import Contents
from orchestrator.report.panels import (
    GREY,
    HOVER,
    INK,
    TEXT_LINE_PX,
    Row,
    axis,
    by_series,
    hover,
    layer,
    number,
    only,
    panel,
    points,
    wrapped,
)
from orchestrator.report.speed_charts import left_out
from orchestrator.text import as_text

MOST_ROWS, MOST_TASKS = 60, 4
CHAR_PX, COLUMN_PX, COLUMNS_ON_A_PHONE = 7, 52, 4  # of the heat map
FULL_COLOUR = 1.0  # doublings of speed
_USAGE, _WAITING = "KV cache in use, % (left)", "Requests waiting (right)"
_CACHE_LEGEND = {_USAGE: Style(INK, ""), _WAITING: Style(GREY, "", (4, 3))}
ScoreOf = Callable[[CellResult], float | None]


def _curves(contents: Contents) -> list[Curve]:
    """The answer's own, with the selected cells, and without those where the method was not applied."""
    shown = {id(result) for result in contents.results if not has_finding(result, compression_not_applied)}
    curves = []
    for curve in compression_curves(contents.stored.cells, contents.policy):
        points = [point for point in curve.points if id(point.base) in shown and id(point.new) in shown]
        if points and not curve.new.is_bound:
            curves.append(replace(curve, points=points))
    return curves


def speedup_map(contents: Contents) -> Iterator[Chart]:
    found = _curves(contents)
    curves = found[:MOST_ROWS]
    if not curves:
        return
    named_by = [field for field in contents.palette.all_axes if field not in (INPUT_LEN, COMPRESSION_METHOD)]
    groups = list(dict.fromkeys(label(curve.new, named_by) for curve in curves))
    curves.sort(key=lambda curve: (groups.index(label(curve.new, named_by)), curve.new.compression_rate or 0))
    rows = [
        _speedup_row(f"{label(curve.new, named_by)} {_method(curve)}".strip(), point)
        for curve in curves
        for point in curve.points
    ]
    measures = " or ".join(dict.fromkeys(curve.measure for curve in curves))
    caption = (
        f"By {measures}; purple is faster, orange slower. A frame marks where the uncompressed cell was "
        "KV-bound, which is where compression can help. A ? means that the launches do not settle it."
    )
    yield Chart("Where compression pays", [_heat_map(rows)], caption + left_out(len(found) - len(curves)))


def _speedup_row(name: str, point: Point) -> Row:
    verdict, figure = point.judgement.verdict, f"{point.speedup:.2f}x"
    is_kv_bound = has_finding(point.base, kv_bound)
    return {
        "name": as_text(name).replace("(rate ", "(rate\N{NO-BREAK SPACE}"),
        "length": point.length or 0,
        "doublings": math.log2(point.speedup),
        "figure": f"{figure} ?" if verdict == "inconclusive" else figure,
        "kv_bound": is_kv_bound,
        "hover": hover(name, label(point.new, [INPUT_LEN]), f"{figure}, {verdict}"),
    }


def _heat_map(rows: list[Row]) -> Spec:
    columns = len({row["length"] for row in rows})
    name_chars = 18 if columns <= COLUMNS_ON_A_PHONE else 32  # a wider one scrolls there anyway
    rows = [row | {"name": wrapped(row["name"], name_chars)} for row in rows]
    names = list(dict.fromkeys(row["name"] for row in rows))
    x = {"field": "length", "type": "ordinal", "title": INPUT_LEN.title, "scale": {"paddingInner": 0.06}}
    x["axis"] = {
        "orient": "top",
        "labelAngle": 0,
        "labelExpr": "datum.value ? format(datum.value, ',') : 'from a file'",
    }
    y = {"field": "name", "type": "nominal", "title": None, "scale": {"domain": names, "paddingInner": 0.1}}
    y["axis"] = {
        "labelExpr": "split(datum.value, '\\n')",
        "labelOffset": {"expr": f"-{TEXT_LINE_PX / 2} * (length(split(datum.value, '\\n')) - 1)"},
        "labelOverlap": False,
    }
    colours = {"domain": [-FULL_COLOUR, 0, FULL_COLOUR], "range": ["#e08214", "#f7f7f7", "#9e8fd0"]}
    fill = number("doublings") | {"scale": colours | {"clamp": True, "interpolate": "rgb"}, "legend": None}
    layers = [
        layer({"type": "rect"}, x=x, y=y, fill=fill, **HOVER),
        only("kv_bound", layer({"type": "rect", "filled": False, "stroke": INK}, x=x, y=y)),
        layer({"type": "text"}, x=x, y=y, text={"field": "figure"}, **HOVER),
    ]
    row_px = 12 + TEXT_LINE_PX * (1 + max(name.count("\n") for name in names))
    least_width_px = CHAR_PX * name_chars + COLUMN_PX * columns
    drawn = panel("Speed against no compression", rows, layers, row_px * len(names))
    return drawn | {"usermeta": {"least_width_px": least_width_px}}


def _method(curve: Curve) -> str:
    method = str(curve.new.compression_method)
    rates = [point.new.compression_rate for point in curve.points if point.new.compression_rate]
    if not rates:
        return method
    low, high = f"{min(rates):.2g}", f"{max(rates):.2g}"
    return f"{method} (rate {low})" if low == high else f"{method} (rate {low} to {high})"


def speed_against_quality(contents: Contents) -> Iterator[Chart]:
    pairs = [point for curve in _curves(contents) for point in curve.points]
    scores = _known_scores([point.new for point in pairs])
    if not scores:
        return
    bases = {id(point.base): point.base for point in pairs}.values()
    speedups = [*((base, 1.0) for base in bases), *((point.new, point.speedup) for point in pairs)]
    legend = contents.palette.legend([result for result, _ in speedups])
    x = number("speedup") | {
        "title": "Speed against no compression, x",
        "scale": {"zero": False, "padding": 14},
        "axis": {"tickCount": 5},
    }
    panels = []
    for title, score_of in scores.items():
        rows = []
        for result, speedup in speedups:
            row: Row = cell_row(contents, result, []) | {"speedup": speedup, "score": score_of(result)}
            row["hover"] += "\n" + hover(f"Speed: {speedup:.2f}x", f"{title}: {as_text(row['score'])}")
            rows.append(row)
        y = axis("score", None, [row["score"] for row in rows])
        panels.append(panel(title, rows, points(x, y, legend)))
    yield Chart("Speed against quality", panels, "One point for each cell.", legend)


def _known_scores(results: list[CellResult]) -> dict[str, ScoreOf]:
    """By their titles."""
    fields = fields_with_a_value(
        fields_of(CellResult.retrieval_accuracy, CellResult.greedy_agreement), results
    )
    scores: dict[str, ScoreOf] = {field.title: field.of for field in fields}
    tasks = sorted({task for result in results for task in result.eval_scores})
    for task in tasks[:MOST_TASKS]:
        scores[as_text(f"{task}, score")] = partial(_task_score, task)
    return scores


def _task_score(task: str, result: CellResult) -> float | None:
    return result.eval_scores[task].value if task in result.eval_scores else None


def cache_over_time(contents: Contents) -> Iterator[Chart]:
    cells, shown = contents.stored.cells, set(map(id, contents.results))
    timelines = {
        index: samples for index, samples in contents.stored.timelines.items() if id(cells[index]) in shown
    }
    if not timelines:
        return
    names = short_names(cells)
    most_waiting = max(
        1, *(sample.values.waiting or 0 for samples in timelines.values() for sample in samples)
    )
    panels = [_timeline(names[index], samples, most_waiting) for index, samples in timelines.items()]
    caption = (
        "The first launch of the cells with the fullest cache, and of their other methods. The warm-up "
        "is shaded."
    )
    yield Chart("KV usage and queue over time", panels, caption, _CACHE_LEGEND)


def _timeline(name: str, samples: list[Sample], most_waiting: float) -> Spec:
    rows: list[Row] = [
        {
            "at_s": round(sample.at_s - samples[0].at_s, 2),
            "usage": round(100 * (sample.values.kv_usage or 0), 1),
            "waiting": sample.values.waiting,
        }
        for sample in samples
    ]
    measured_at_s = [row["at_s"] for row, sample in zip(rows, samples, strict=True) if sample.round]
    warm_up = {"at_s": 0, "end": min(measured_at_s, default=rows[-1]["at_s"])}
    x = number("at_s") | {"title": "Time, s", "scale": {"nice": False}, "axis": {"tickCount": 5}}

    def steps(key: str, series: str, most: float, ticks: Spec) -> Spec:
        y = number(key) | {"title": series, "scale": {"domain": [0, most]}, "axis": ticks | {"title": None}}
        mark = {"type": "line", "interpolate": "step-after", "strokeWidth": 1.5}
        line = layer(mark, **by_series(_CACHE_LEGEND, "color", "strokeDash"))
        targets = layer({"type": "circle", "size": 150, "opacity": 0, "tooltip": True})
        named = [{"calculate": repr(series), "as": "series"}]
        return {"encoding": {"x": x, "y": y}, "transform": named, "layer": [line, targets]}

    shade = layer({"type": "rect", "color": GREY, "opacity": 0.12}, x=x, x2={"field": "end"})
    layers = [
        shade | {"data": {"values": [warm_up]}},
        steps("usage", _USAGE, 100, {"tickCount": 4}),
        steps(
            "waiting",
            _WAITING,
            most_waiting,
            {
                "orient": "right",
                "grid": False,
                "values": sorted({0, most_waiting // 2, most_waiting}),
                "format": "d",
            },
        ),
    ]
    return panel(as_text(name), rows, layers, height_px=160) | {"resolve": {"scale": {"y": "independent"}}}
