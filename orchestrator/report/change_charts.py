"""Charts of what changed: between two versions, and across sweeps."""

from collections.abc import Iterator

from matplotlib.lines import Line2D

from orchestrator.analysis.naming import short_names
from orchestrator.report.contents import Contents
from orchestrator.report.drawing import BLUE, GREEN, GREY, RED, Chart, add_legend, panels, plain, room_for
from orchestrator.report.verdicts import worst_first
from orchestrator.results.fields import title_of

MOST_CHANGES, MOST_SERIES = 30, 6
_LOOKS = {
    "regressed": (RED, "v"),
    "improved": (BLUE, "^"),
    "inconclusive": (GREY, "o"),
    "unchanged": (GREEN, "s"),
}


def changes(contents: Contents) -> Iterator[Chart]:
    pairs = [pair for pair in contents.compared if pair.base and pair.new]
    found = [
        {"name": name, "metric": j.metric, "verdict": j.verdict, "pct": (j.low_pct, j.change_pct, j.high_pct)}
        for pair, name in zip(
            pairs, short_names([pair.new or {} for pair in pairs], contents.stored.cells), strict=True
        )
        for j in pair.judgements
        if j.change_pct is not None
    ]
    if not (shown := worst_first(sorted(found, key=lambda one: -abs(one["pct"][1])))[:MOST_CHANGES]):
        return
    labels = [f"{plain(one['name'])}  {plain(one['metric'])}" for one in shown]
    verdicts = list(dict.fromkeys(one["verdict"] for one in shown))
    figure, (axes,) = panels(1, 0.21 * len(shown) + 0.2, room_for(labels), legend=verdicts)
    for y, one in enumerate(shown):
        (low, change, high), (colour, marker) = one["pct"], _LOOKS[one["verdict"]]
        axes.plot([low, change, high], [y] * 3, color=colour, marker=marker, markevery=[1], markersize=6)
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set_yticks(range(len(shown)), labels)
    axes.set(xlabel="Change against the base, %", ylim=(len(shown) - 0.4, -0.6))
    add_legend(figure, [Line2D([], [], color=_LOOKS[v][0], marker=_LOOKS[v][1]) for v in verdicts], verdicts)
    caption = f"{contents.compared_with}. Each line is the interval behind the verdict."
    caption += f" These are the worst {len(shown)} of {len(found):,}." * (len(found) > len(shown))
    yield Chart("What changed", figure, caption)


def history(contents: Contents) -> Iterator[Chart]:
    series = sorted(
        contents.history,
        key=lambda one: (not one["regressed"], not one["changes"], one["metric"] != "output_throughput"),
    )
    # With two sweeps, the chart of changes says it all.
    if not (
        shown := [
            one
            for one in series
            if len(one["points"]) > 2 and (one["changes"] or one["metric"] == "output_throughput")
        ][:MOST_SERIES]
    ):
        return
    figure, all_axes = panels(len(shown), 1.7)
    for axes, one, name in zip(all_axes, shown, short_names(shown, contents.history), strict=True):
        points = one["points"]
        ids, values = [point["sweep"] for point in points], [point["value"] for point in points]
        axes.plot(values, color=GREY, marker="o")
        for change in one["changes"]:
            first, last = ids.index(change["first_sweep"]), ids.index(change["last_sweep"])
            colour = GREY if change["accepted"] else _LOOKS[change["verdict"]][0]
            axes.axvspan(
                first - 0.55,
                last - 0.45 if change["kind"] == "step" else last,
                color=colour,
                alpha=0.4,
                linewidth=0,
            )
            text = f"{change['kind']} {change['change_pct']:+.0f}%"
            axes.annotate(
                text,
                (first - 0.6, 0.05),
                xycoords=("data", "axes fraction"),
                ha="right" if first > len(ids) / 2 else "left",
                color=colour,
            )
        ticks = sorted({0, len(ids) // 2, len(ids) - 1})
        axes.set_xticks(ticks, [points[n]["started"][5:16].replace("T", " ") for n in ticks], fontsize=8)
        axes.set(
            title=plain(name),
            ylabel=title_of(one["metric"]),
            xlabel="Sweep, by its start",
            ylim=(0, 1.1 * max(values)),
        )
        axes.yaxis.label.set_fontsize(8)
    yield Chart(
        "History",
        figure,
        f"{len(shown)} of {len(series):,} series over the recent sweeps of this name, those that "
        f"changed first. A band marks a step or a drift.",
    )
