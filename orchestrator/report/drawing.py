"""What all charts share. Figures are made without pyplot, so they need no display and keep no state."""

import io
import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, FuncFormatter, LogLocator, MaxNLocator, NullLocator

from orchestrator.text import as_text

# Okabe and Ito's colours, which colour-blind readers can tell apart. Markers differ too.
GREY, BLUE, ORANGE, GREEN, RED, PURPLE, SKY, BLACK = (
    "#6b6b6b", "#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#000000"
)  # fmt: skip
COLOURS, MARKERS = (GREY, BLUE, ORANGE, GREEN, RED, PURPLE, SKY, BLACK), "osD^vP<X"
WIDTH_IN, CHAR_IN, LEGEND_ROW_IN, MOST_LABEL_CHARS = 10.5, 0.072, 0.2, 64
_STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.titlelocation": "left",
    "axes.titley": 1.0,  # or it is worked out from every tick, slowly
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e6e6e6",
    "lines.markersize": 4.5,
    "legend.frameon": False,
    "svg.fonttype": "none",
}


@dataclass(frozen=True)
class Chart:
    title: str
    figure: Figure
    caption: str = ""

    def svg(self) -> str:
        with styled(), io.StringIO() as text:
            self.figure.savefig(
                text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
            )
            return "<svg" + text.getvalue().partition("<svg")[2]


@contextmanager
def styled() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser draws the text, in its own fonts
        yield


def plain(text: str) -> str:
    """A user's text as a label: no formula, and not too long to fit."""
    text = as_text(text)
    if len(text) > MOST_LABEL_CHARS:
        half = MOST_LABEL_CHARS // 2
        text = f"{text[:half]}…{text[1 - half :]}"
    return text.replace("$", r"\$")


def room_for(labels: Iterable[str]) -> float:
    return 0.3 + CHAR_IN * max(map(len, labels))


def panels(
    count: int,
    height_in: float = 2.3,
    left_in: float = 0.75,
    legend: Sequence[str] = (),
    columns: int = 3,
    gap_in: float = 0.8,
) -> tuple[Figure, list[Axes]]:
    """With room above for a legend of these labels. Fixed margins draw in half the time of fitted ones."""
    columns = min(count, columns)
    top_in = 0.35 + LEGEND_ROW_IN * math.ceil(len(legend) / _legend_columns(legend))
    rows, width_in = (
        math.ceil(count / columns),
        (WIDTH_IN - left_in - 0.25 - gap_in * (columns - 1)) / columns,
    )
    whole_in = top_in + rows * (height_in + 0.85) - 0.3
    figure, all_axes = Figure((WIDTH_IN, whole_in)), []
    for number in range(count):
        row, column = divmod(number, columns)
        x_in, y_in = (
            left_in + column * (width_in + gap_in),
            whole_in - top_in - height_in - row * (height_in + 0.85),
        )
        all_axes.append(
            figure.add_axes((x_in / WIDTH_IN, y_in / whole_in, width_in / WIDTH_IN, height_in / whole_in))
        )
        for axis in (all_axes[-1].xaxis, all_axes[-1].yaxis):
            axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
            axis.set_major_formatter(FuncFormatter(_tick))
    return figure, all_axes


def add_legend(figure: Figure, handles: Sequence[Any], labels: Sequence[str]) -> None:
    if any(labels):
        figure.legend(handles, labels, loc="upper left", ncols=_legend_columns(labels), borderaxespad=0.1)


def _legend_columns(labels: Sequence[str]) -> int:
    return max(1, int(WIDTH_IN / (0.5 + room_for(labels)))) if labels else 1


def scale(axis: Axis, values: Sequence[float], at_values: bool = False) -> None:
    """Logarithmic for values that lie far apart, or else from zero. Call it after plotting."""
    positive = sorted({value for value in values if value > 0})
    if positive and positive[-1] > (3 if at_values else 30) * positive[0]:
        axis.axes.set(**{f"{axis.axis_name}scale": "log"})  # type: ignore[attr-defined]
        axis.set_major_locator(LogLocator(subs=(1, 3) if positive[-1] < 1000 * positive[0] else (1,)))
        axis.set_minor_locator(NullLocator())
        axis.set_major_formatter(FuncFormatter(_tick))
        places = [math.log(value) for value in positive]
    else:
        if not at_values:
            axis.axes.set(**{f"{axis.axis_name}lim": (0, 1.08 * max(positive, default=1))})  # type: ignore[attr-defined]
        places = positive
    if at_values:
        kept = [0]
        for position, place in enumerate(places):  # leaves out those whose labels would touch
            if place - places[kept[-1]] > (places[-1] - places[0]) / 6:
                kept.append(position)
        axis.set_major_locator(FixedLocator([positive[position] for position in kept]))


def style(number: int) -> dict[str, Any]:
    return {
        "color": COLOURS[number % len(COLOURS)],
        "marker": MARKERS[(number + number // len(COLOURS)) % len(MARKERS)],
    }


def _tick(value: float, _: object) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
