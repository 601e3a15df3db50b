"""Charts of what changed: between two versions, and across sweeps."""

from collections.abc import Iterator

from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from orchestrator.analysis.naming import short_names
from orchestrator.records.result import FIELDS, OUTPUT_THROUGHPUT
from orchestrator.records.series import Series
from orchestrator.report.contents import Contents
from orchestrator.report.drawing import BLUE, GREEN, GREY, RED, Chart, add_legend, panels, plain, room_for
from orchestrator.report.verdicts import VerdictLine, worst_first

MOST_CHANGES, MOST_SERIES = 30, 6
_STYLES = {
    "regressed": (RED, "v"),
    "improved": (BLUE, "^"),
    "inconclusive": (GREY, "o"),
    "unchanged": (GREEN, "s"),
}


def changes(contents: Contents) -> Iterator[Chart]:
    names = short_names([pair.cell for pair in contents.compared], contents.stored.cells)
    found = [
        VerdictLine(name, pair, judgement, why=[])
        for name, pair in zip(names, contents.compared, strict=True)
        for judgement in pair.judgements
        if judgement.change_pct is not None
    ]
    if not found:
        return
    found.sort(key=lambda line: -abs(line.judgement.change_pct or 0))
    shown = worst_first(found)[:MOST_CHANGES]
    labels = [f"{plain(line.cell_name)}  {plain(line.judgement.metric)}" for line in shown]
    verdicts = list(dict.fromkeys(line.judgement.verdict for line in shown))

    figure, (axes,) = panels(1, 0.21 * len(shown) + 0.2, room_for(labels), legend=verdicts)
    for y, line in enumerate(shown):
        judgement = line.judgement
        colour, marker = _STYLES[judgement.verdict]
        xs = [judgement.low_pct or 0, judgement.change_pct or 0, judgement.high_pct or 0]
        axes.plot(xs, [y, y, y], color=colour, marker=marker, markevery=[1], markersize=6)
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set_yticks(range(len(shown)), labels)
    axes.set(xlabel="Change against the base, %", ylim=(len(shown) - 0.4, -0.6))
    styles = [_STYLES[verdict] for verdict in verdicts]
    add_legend(figure, [Line2D([], [], color=colour, marker=marker) for colour, marker in styles], verdicts)
    caption = f"{contents.compared_with}. Each line is the interval behind the verdict."
    if len(found) > len(shown):
        caption += f" These are the worst {len(shown)} of {len(found):,}."
    yield Chart("What changed", figure, caption)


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
    figure, all_axes = panels(len(shown), 1.7)
    for axes, series, name in zip(all_axes, shown, names, strict=True):
        _draw_series(axes, series, name)
    yield Chart(
        "History",
        figure,
        f"{len(shown)} of {len(contents.history):,} series over the recent sweeps of this name, those that "
        "changed first. A band marks a step or a drift.",
    )


def _draw_series(axes: Axes, series: Series, name: str) -> None:
    sweeps = [run.sweep for run in series.runs]
    axes.plot(series.values, color=GREY, marker="o")
    for change in series.changes:
        first, last = sweeps.index(change.first.sweep), sweeps.index(change.last.sweep)
        colour = GREY if change.is_accepted else _STYLES[change.verdict][0]
        band_end = last - 0.45 if change.kind == "step" else last
        axes.axvspan(first - 0.55, band_end, color=colour, alpha=0.4, linewidth=0)
        axes.annotate(
            f"{change.kind} {change.change_pct:+.0f}%",
            (first - 0.6, 0.05),
            xycoords=("data", "axes fraction"),
            ha="right" if first > len(sweeps) / 2 else "left",
            color=colour,
        )
    ticks = sorted({0, len(sweeps) // 2, len(sweeps) - 1})
    axes.set_xticks(ticks, [sweeps[tick].started[5:16].replace("T", " ") for tick in ticks], fontsize=8)
    axes.set(
        title=plain(name),
        ylabel=FIELDS[series.metric].title,
        xlabel="Sweep, by its start",
        ylim=(0, 1.1 * max(series.values)),
    )
    axes.yaxis.label.set_fontsize(8)
