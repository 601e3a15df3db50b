"""A chart is Vega-Lite panels under one title and legend. A browser lays them out, or vl-convert does."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import vl_convert

from orchestrator.errors import UsageError

Spec = dict[str, Any]
FIGURE_WIDTH_PX, MOST_COLUMNS, SCREEN_DPI = 960, 3, 96
THEME: Spec = {
    "font": "system-ui, sans-serif",
    "aria": False,  # the tables have the same figures
    "view": {"stroke": None},
    "title": {"anchor": "start", "frame": "bounds", "offset": 8, "fontSize": 13, "fontWeight": 600},
    "axis": {
        "labelFontSize": 12,
        "titleFontSize": 12,
        "titleFontWeight": "normal",
        "gridColor": "#ececec",
        "labelOverlap": "greedy",
        "labelSeparation": 6,
        "labelLimit": 0,
    },
    "legend": {"labelFontSize": 12, "labelLimit": 0, "orient": "bottom", "direction": "vertical"},
    "text": {"fontSize": 12, "lineBreak": "\n"},
}


class Style(NamedTuple):
    colour: str
    marker: str  # an SVG path, from -1 to 1
    dash: tuple[int, int] = (1, 0)


Legend = dict[str, Style]  # by the rows' `series`


@dataclass(frozen=True)
class Chart:
    title: str
    panels: list[Spec] = field(repr=False)
    caption: str = ""
    legend: Legend = field(default_factory=dict, repr=False)

    @property
    def spec(self) -> Spec:
        """The whole chart in Vega-Lite, with its data."""
        columns = min(len(self.panels), MOST_COLUMNS)
        return {
            "$schema": "https://vega.github.io/schema/vega-lite/v6.json",
            "concat": [panel | {"width": FIGURE_WIDTH_PX // columns} for panel in self.panels],
            "columns": columns,
            "config": THEME,
        }

    def savefig(self, path: str | Path, dpi: float = 2 * SCREEN_DPI) -> None:
        """As PNG, SVG or PDF, by its suffix."""
        path = Path(path)
        match path.suffix.lower():
            case ".png":
                path.write_bytes(vl_convert.vegalite_to_png(self.spec, scale=dpi / SCREEN_DPI))
            case ".svg":
                path.write_text(vl_convert.vegalite_to_svg(self.spec), encoding="utf-8")
            case ".pdf":
                path.write_bytes(vl_convert.vegalite_to_pdf(self.spec))
            case _:
                raise UsageError(f"cannot save a chart as {path.name}; end the name in .png, .svg or .pdf")

    def _repr_png_(self) -> bytes:
        """How a notebook shows it."""
        return vl_convert.vegalite_to_png(self.spec)
