"""The chart of conversations, turn by turn."""

from collections.abc import Iterator

from orchestrator.analysis.naming import label
from orchestrator.records.result import EXPECTED_HITS, HITS, CellResult
from orchestrator.report.chart import Chart
from orchestrator.report.contents import Contents
from orchestrator.report.palette import COLOURS
from orchestrator.report.panels import GREY, Row, axis, hover, layer, lines, number, panel
from orchestrator.report.speed_charts import left_out
from orchestrator.text import as_text

_TTFT = "mean_ttft_ms"


def by_turn(contents: Contents) -> Iterator[Chart]:
    found = [result for result in contents.measured if result.by_turn]
    results = found[: len(COLOURS)]
    if not results:
        return
    legend = contents.palette.legend_of_lines(results, contents.palette.all_axes, along=[])
    x = number("turn") | {"title": "Turn", "scale": {"zero": False, "padding": 12, "nice": False}}
    x["axis"] = {"tickMinStep": 1, "format": "d"}
    panels = []
    ttfts = _rows(contents, results, _TTFT, 1, "ms")
    if ttfts:
        y = axis("y", None, [row["y"] for row in ttfts])
        panels.append(panel("Mean TTFT, ms", ttfts, lines(x, y, legend)))
    hits = _rows(contents, results, HITS.name, 100, "%")
    if hits:
        y = number("y") | {"title": None, "scale": {"domain": [0, 100]}}
        dashed = {"type": "line", "color": GREY, "strokeDash": [4, 3], "strokeWidth": 1}
        expected = layer(dashed, x=x, y=y, detail={"field": "series"})
        expected["data"] = {"values": _rows(contents, results, EXPECTED_HITS.name, 100, "%")}
        panels.append(panel("Prefix cache hits, %", hits, [expected, *lines(x, y, legend)]))
    caption = "Dashed grey lines are the hits that a cache which kept all history would give." if hits else ""
    if panels:
        yield Chart("Conversations by turn", panels, caption + left_out(len(found) - len(results)), legend)


def _rows(contents: Contents, results: list[CellResult], figure: str, factor: int, unit: str) -> list[Row]:
    rows = []
    for result in results:
        name = as_text(label(result, contents.palette.all_axes))
        for turn, value in enumerate(result.by_turn.get(figure, []), 1):
            said = hover(name, f"Turn {turn}: {as_text(factor * value)} {unit}")
            rows.append({"series": name, "place": turn, "turn": turn, "y": factor * value, "hover": said})
    return rows
