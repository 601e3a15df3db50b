"""Charts of speed and cost."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from matplotlib.axes import Axes

from orchestrator.analysis.grouping import lines_along, per_launch
from orchestrator.analysis.naming import AXES, label, varying
from orchestrator.analysis.statistics import spread
from orchestrator.report.contents import Contents
from orchestrator.report.drawing import COLOURS, Chart, add_legend, look, panels, plain, room_for, scale
from orchestrator.results.fields import Row, speed_fields, title_of

MOST_GROUPS = 4
Estimate = tuple[float, float, float]  # the value, and the ends of its interval


class Quantity(NamedTuple):
    title: str
    of: Callable[[Row], Estimate | None]


def by_length(contents: Contents) -> Iterator[Chart]:
    metrics = dict.fromkeys(metric for row in contents.measured for metric in speed_fields(row))
    quantities = [Quantity(title_of(metric), _estimator(contents, metric)) for metric in metrics]
    yield from _charts("Speed", contents.measured, contents.stored.cells, quantities, _intervals(contents))


def _intervals(contents: Contents) -> str:
    if all(row["launches"] == 1 for row in contents.measured):
        return "With one launch, the 95% bars show an assumed noise, or that of its rounds if it is more."
    return "Bars are 95% intervals over launches, never narrower than the noise that comparisons assume."


def _left_out(groups: int, shown: int) -> str:
    return f" {groups - shown} more like this are left out; choose with report --where." * (groups > shown)


def cost(contents: Contents) -> Iterator[Chart]:
    rows = [row for row in contents.measured if hourly_cost(contents, row)]
    throughput = _estimator(contents, "output_throughput")

    def per_million(row: Row) -> Estimate | None:
        if not (found := throughput(row)):
            return None
        value, high, low = (
            1e6 * (hourly_cost(contents, row) or 0) / 3600 / tokens_per_s for tokens_per_s in found
        )
        return value, low, high

    prices = contents.price if isinstance(contents.price, dict) else {"": contents.price}
    at = ", ".join(
        f"{price:g} {f'({name})' if name else ''}".strip() for name, price in prices.items() if price
    )
    caption = (
        f"At {at} per GPU-hour, in that currency, with the GPUs under this load all the time. "
        f"{_intervals(contents)}"
    )
    yield from _charts(
        "Cost",
        rows,
        contents.stored.cells,
        [Quantity("Cost per million output tokens", per_million)],
        caption,
    )


def hourly_cost(contents: Contents, row: Row) -> float | None:
    price = contents.price
    if isinstance(price, dict):
        price = {name.lower(): value for name, value in price.items()}.get(row.get("gpu_type") or "")
    return price * row["gpus"] if price and row.get("gpus") else None


def against_latency(contents: Contents) -> Iterator[Chart]:
    rows = [row for row in contents.measured if row["output_throughput"] and row["mean_e2el_ms"]]
    loads = varying(rows, ("concurrency", "rate"))
    along = (*loads, "requests") if loads else ("input_len",)
    groups, keys = _groups(rows, contents.stored.cells, along)
    for name, lines in list(groups.items())[: MOST_GROUPS // 2] if len(rows) > 1 else ():
        labels = [plain(label(line[0], keys)) for line in lines]
        figure, (axes,) = panels(1, legend=labels)
        for number, line in enumerate(lines):
            line.sort(key=lambda row: [row[key] if isinstance(row[key], int | float) else 0 for key in along])
            axes.plot(
                *([row[key] for row in line] for key in ("mean_e2el_ms", "output_throughput")), **look(number)
            )
        for row in lines[0] if len(lines[0]) <= len(COLOURS) else (lines[0][0], lines[0][-1]):
            at = row["mean_e2el_ms"], row["output_throughput"]
            axes.annotate(
                plain(label(row, loads or along)), at, (4, 5), textcoords="offset points", fontsize=8
            )
        axes.set(xlabel="Mean end-to-end latency, ms", title=title_of("output_throughput"))
        scale(axes.xaxis, [row["mean_e2el_ms"] for line in lines for row in line])
        scale(axes.yaxis, [row["output_throughput"] for line in lines for row in line])
        add_legend(figure, axes.lines, labels)
        yield Chart(
            _titled("Throughput against latency", name),
            figure,
            "Up and to the left is better." + _left_out(len(groups), MOST_GROUPS // 2),
        )


def _estimator(contents: Contents, metric: str) -> Callable[[Row], Estimate | None]:
    def estimate(row: Row) -> Estimate | None:
        if metric not in (*speed_fields(row), "output_throughput") or not (value := row[metric]):
            return None
        factor = spread(per_launch(row, metric) or [value], contents.policy.rule_for(metric, row))
        return value, value / factor, value * factor

    return estimate


def _groups(
    rows: Sequence[Row], among: Sequence[Row], along: Sequence[str]
) -> tuple[dict[str, list[list[Row]]], list[str]]:
    """Lines in groups of few enough to tell apart, and the keys that name a line within its group."""
    lines = lines_along(rows, *along)
    keys = varying(among, [key for key in AXES if key not in along])
    keys.sort(key=lambda key: (key == "compression_method", key == "backend"))  # these are best seen together
    for outer in range(len(keys) + 1):
        groups = defaultdict(list)
        for line in lines:
            groups[label(line[0], keys[:outer])].append(line)
        if max(map(len, groups.values()), default=0) <= len(COLOURS) or outer >= len(keys) - 1:
            break
    parts = {}
    for name, group in groups.items():  # one axis alone may have more values than there are colours
        count = math.ceil(len(group) / len(COLOURS))
        for number in range(count):
            title = f"{name} (part {number + 1} of {count})".strip() if count > 1 else name
            parts[title] = group[number * len(group) // count : (number + 1) * len(group) // count]
    return parts, keys[outer:]


def _charts(
    title: str, rows: list[Row], among: list[Row], quantities: list[Quantity], caption: str
) -> Iterator[Chart]:
    groups, keys = _groups(rows, among, ["input_len"])
    for number, (name, lines) in enumerate(list(groups.items())[:MOST_GROUPS], 1):
        known = [q for q in quantities if any(q.of(row) for line in lines for row in line)]
        if not known:
            continue
        labels = [plain(label(line[0], keys or AXES[:2])) for line in lines]
        if (
            has_lengths := all(row["input_len"] for line in lines for row in line)
            and max(map(len, lines)) > 1
        ):
            figure, all_axes = panels(len(known), legend=labels)
        else:
            figure, all_axes = panels(len(known), 0.3 * len(lines) + 0.2, room_for(labels), gap_in=0.4)
            all_axes[0].set_yticks(range(len(lines)), labels)
        for axes, quantity in zip(all_axes, known, strict=True):
            (_draw_lines if has_lengths else _draw_bars)(axes, lines, quantity)
        if has_lengths:
            add_legend(figure, [axes.lines[0] for axes in all_axes[0].containers], labels)  # type: ignore[attr-defined]
        else:
            for axes in all_axes[1:]:
                axes.set_yticks([])
        more = _left_out(len(groups), MOST_GROUPS) * (number == MOST_GROUPS)
        yield Chart(
            _titled(f"{title} by input length" if has_lengths else title, name),
            figure,
            caption * (number == 1) + more,
        )


def _draw_lines(axes: Axes, lines: list[list[Row]], quantity: Quantity) -> None:
    ends: list[float] = []
    for number, line in enumerate(lines):
        points = sorted((row["input_len"], *found) for row in line if (found := quantity.of(row)))
        errors = [
            [value - low for _, value, low, _ in points],
            [high - value for _, value, _, high in points],
        ]
        axes.errorbar([p[0] for p in points], [p[1] for p in points], errors, elinewidth=1, **look(number))
        ends += [end for point in points for end in point[2:]]
    axes.set(xlabel="Input length, tokens", title=quantity.title)
    scale(axes.xaxis, [row["input_len"] for line in lines for row in line], at_values=True)
    scale(axes.yaxis, ends)


def _draw_bars(axes: Axes, lines: list[list[Row]], quantity: Quantity) -> None:
    for number, line in enumerate(lines):
        if found := quantity.of(line[0]):
            value, low, high = found
            axes.barh(number, value, 0.6, xerr=[[value - low], [high - value]], color=look(number)["color"])
    axes.set(xlabel=quantity.title, ylim=(len(lines) - 0.5, -0.5))
    axes.yaxis.grid(False)


def _titled(title: str, group: str) -> str:
    return f"{title}: {group}" if group else title
