"""Gives each series one colour, which it keeps in every chart of a report."""

from collections.abc import Sequence

from orchestrator.analysis.identity import BASIC_AXES, varying
from orchestrator.analysis.naming import further_axes, label
from orchestrator.records.field import Field
from orchestrator.records.result import BACKEND, COMPRESSION_METHOD, MODEL, CellResult, fields_of
from orchestrator.report.chart import Legend, Style
from orchestrator.report.columns import telling_axes
from orchestrator.text import as_text

# The first six are Okabe and Ito's, which colour-blind readers can tell apart. Markers differ too.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#5d3a9b", "#8c6d31")
NO_SERIES = "#555555"
CIRCLE = "M-1,0A1,1 0 1,0 1,0A1,1 0 1,0 -1,0Z"
SQUARE = "M-.85,-.85H.85V.85H-.85Z"
DIAMOND = "M0,-1.2L1.2,0L0,1.2L-1.2,0Z"
UP, DOWN = "M0,-1.1L1.1,.9H-1.1Z", "M0,1.1L1.1,-.9H-1.1Z"
LEFT, RIGHT = "M-1.1,0L.9,1.1V-1.1Z", "M1.1,0L-.9,1.1V-1.1Z"
PLUS = "M-.4,-1.1H.4V-.4H1.1V.4H.4V1.1H-.4V.4H-1.1V-.4H-.4Z"
MARKERS = (CIRCLE, SQUARE, DIAMOND, UP, DOWN, PLUS, LEFT, RIGHT)
DASHES = ((1, 0), (6, 3), (2, 2), (10, 3))


class Palette:
    def __init__(self, results: Sequence[CellResult]) -> None:
        self.all_axes = telling_axes([*varying(results, BASIC_AXES), *further_axes(results)], results)
        self.axes = _coloured_axes(results, self.all_axes)
        names = dict.fromkeys(map(self.series, results))
        self._numbers = {name: number for number, name in enumerate(names)}

    def name(self, result: CellResult) -> str:
        return label(result, self.all_axes or BASIC_AXES)

    def series(self, result: CellResult) -> str:
        return as_text(label(result, self.axes))

    def style(self, result: CellResult) -> Style:
        turn, number = divmod(self._numbers[self.series(result)], len(COLOURS))
        return Style(COLOURS[number], MARKERS[(number + turn) % len(MARKERS)])

    def legend(self, results: Sequence[CellResult]) -> Legend:
        return {self.series(result): self.style(result) for result in results}

    def legend_of_lines(
        self, firsts: Sequence[CellResult], named_by: Sequence[Field], along: Sequence[Field]
    ) -> Legend:
        """Lines of one colour differ in their markers and dashes."""
        others = [axis for axis in named_by if axis not in self.axes]
        variants = list(dict.fromkeys(label(first, others) for first in firsts))
        legend = {}
        for first in firsts:
            style = self.style(first)
            if set(along) & set(self.axes):  # the line passes through all colours
                style = Style(NO_SERIES, CIRCLE)
            if len(variants) > 1:
                number = variants.index(label(first, others))
                style = Style(style.colour, MARKERS[number % len(MARKERS)], DASHES[number % len(DASHES)])
            legend[as_text(label(first, named_by))] = style
        return legend


def _coloured_axes(results: Sequence[CellResult], axes: Sequence[Field]) -> list[Field]:
    """As many as there are colours for. Those of the server come first; a load only if it is all there is."""
    settings = [axis for axis in axes if axis.key]
    of_the_server = (COMPRESSION_METHOD, BACKEND, *settings, *fields_of(CellResult.gpu_type), MODEL)
    candidates = [axis for axis in of_the_server if axis in axes]
    chosen = candidates[:1]
    further = candidates[1:] if candidates else [axis for axis in axes if axis not in BASIC_AXES]
    for axis in further:
        if len({label(result, [*chosen, axis]) for result in results}) <= len(COLOURS):
            chosen.append(axis)
    return [axis for axis in axes if axis in chosen]
