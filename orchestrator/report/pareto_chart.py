"""The trade between what a GPU gives and what each user gets."""

from collections.abc import Iterator

from orchestrator.analysis.choice import choice_axes, choices, pareto_front, per_device
from orchestrator.analysis.identity import lines_along, varying
from orchestrator.analysis.naming import label
from orchestrator.records.result import OUTPUT_THROUGHPUT, CellResult, fields_of
from orchestrator.report.cell_rows import COST, cell_row
from orchestrator.report.chart import Chart, Legend, Spec
from orchestrator.report.contents import Contents
from orchestrator.report.panels import GREY, INK, axis, layer, only, panel, points
from orchestrator.report.speed_charts import LOADS, about_marks, left_out
from orchestrator.text import as_text

MOST_PANELS = 6
_PER_GPU, _PER_USER, _ATTAINMENT = fields_of(
    CellResult.output_throughput_per_gpu, CellResult.output_throughput_per_user, CellResult.attainment
)


def pareto(contents: Contents) -> Iterator[Chart]:
    results = [result for result in contents.measured if result.output_throughput and _PER_USER.of(result)]
    if not (choices(results, contents.policy) or varying(results, LOADS)):
        return
    found = [line for line in lines_along(results, *choice_axes(contents.policy, True)) if len(line) > 1]
    if not found:
        return
    drawn = found[:MOST_PANELS]
    legend = contents.palette.legend([result for alternatives in drawn for result in alternatives])
    panels = [_panel(contents, alternatives, legend) for alternatives in drawn]
    caption = "Up and to the right is better. The line joins the cells that no other beats on both."
    caption += about_marks([row for one in panels for row in one["data"]["values"]], "Hollow points")
    yield Chart("Pareto front", panels, caption + left_out(len(found) - MOST_PANELS), legend)


def _panel(contents: Contents, alternatives: list[CellResult], legend: Legend) -> Spec:
    has_gpus = all(result.gpus for result in alternatives)
    fields = [_PER_GPU if has_gpus else OUTPUT_THROUGHPUT, _PER_USER, _ATTAINMENT, COST]
    front = set(map(id, pareto_front(alternatives)))
    rows = [
        cell_row(contents, result, fields)
        | {"x": _PER_USER.of(result), "y": per_device(result), "on_front": id(result) in front}
        for result in alternatives
    ]
    x = axis("x", _PER_USER.title, [row["x"] for row in rows])
    y = axis("y", f"Output per {'GPU' if has_gpus else 'device'}, tokens/s", [row["y"] for row in rows])
    ring = {"type": "point", "size": 420, "color": INK, "strokeWidth": 1.5, "opacity": 1}
    word = {"type": "text", "text": "best", "align": "left", "dx": 12, "dy": -12, "fontWeight": 600}
    layers = [
        only("on_front", layer({"type": "line", "color": GREY, "strokeWidth": 1}, x=x, y=y)),
        only("best", layer(ring, x=x, y=y)),
        *points(x, y, legend),
        only("best", layer(word, x=x, y=y)),
    ]
    differing = varying(alternatives, contents.palette.all_axes)
    common = [field for field in contents.palette.all_axes if field not in differing]
    return panel(as_text(label(alternatives[0], common)), rows, layers, height_px=280)
