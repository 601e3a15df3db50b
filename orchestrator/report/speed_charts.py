"""Charts of speed and cost."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from orchestrator.analysis.identity import AXES, lines_along, varying
from orchestrator.analysis.naming import label
from orchestrator.analysis.noise import spread
from orchestrator.analysis.policy import Policy
from orchestrator.records.field import Field
from orchestrator.records.result import (
    BACKEND,
    COMPRESSION_METHOD,
    INPUT_LEN,
    MEAN_E2EL,
    MODEL,
    OUTPUT_THROUGHPUT,
    CellResult,
    field_of,
    fields_of,
)
from orchestrator.report.contents import Contents
from orchestrator.report.drawing import COLOURS, Chart, add_legend, panels, plain, room_for, scale, style
from orchestrator.report.summary import speed_fields

MOST_GROUPS, MOST_LATENCY_GROUPS = 4, 2
_LOADS = fields_of(CellResult.concurrency, CellResult.rate)
_REQUESTS = field_of(CellResult.requests)
Line = list[CellResult]


class Interval(NamedTuple):
    value: float
    low: float
    high: float


class Quantity(NamedTuple):
    title: str
    of: Callable[[CellResult], Interval | None]


def by_length(contents: Contents) -> Iterator[Chart]:
    fields = dict.fromkeys(field for result in contents.measured for field in speed_fields(result))
    quantities = [Quantity(field.title, partial(_interval, contents.policy, field)) for field in fields]
    yield from _charts(
        "Speed", contents.measured, contents.stored.cells, quantities, _about_intervals(contents)
    )


def cost(contents: Contents) -> Iterator[Chart]:
    def per_million_tokens(result: CellResult) -> Interval | None:
        tokens_per_s = _interval(contents.policy, OUTPUT_THROUGHPUT, result)
        if not tokens_per_s:
            return None
        per_million_s = 1e6 * (hourly_cost(contents, result) or 0) / 3600
        return Interval(
            per_million_s / tokens_per_s.value,
            per_million_s / tokens_per_s.high,
            per_million_s / tokens_per_s.low,
        )

    results = [result for result in contents.measured if hourly_cost(contents, result)]
    if not results:
        return
    if isinstance(contents.price, dict):
        prices = ", ".join(f"{price:g} ({name})" for name, price in contents.price.items())
    else:
        prices = f"{contents.price:g}"
    caption = f"At {prices} per GPU-hour, in that currency, with the GPUs under this load all the time. "
    quantity = Quantity("Cost per million output tokens", per_million_tokens)
    yield from _charts(
        "Cost", results, contents.stored.cells, [quantity], caption + _about_intervals(contents)
    )


def hourly_cost(contents: Contents, result: CellResult) -> float | None:
    price = contents.price
    if isinstance(price, dict):
        price = {name.lower(): value for name, value in price.items()}.get(result.gpu_type or "")
    return price * result.gpus if price and result.gpus else None


def against_latency(contents: Contents) -> Iterator[Chart]:
    results = [result for result in contents.measured if result.output_throughput and result.mean_e2el_ms]
    if len(results) < 2:
        return
    loads = varying(results, _LOADS)
    along = [*loads, _REQUESTS] if loads else [INPUT_LEN]

    def place_on_line(result: CellResult) -> list[float]:
        values = [axis.of(result) for axis in along]
        return [value if isinstance(value, int | float) else 0 for value in values]

    groups, named_by = _groups(results, contents.stored.cells, along)
    for name, lines in list(groups.items())[:MOST_LATENCY_GROUPS]:
        labels = [plain(label(line[0], named_by)) for line in lines]
        figure, (axes,) = panels(1, legend=labels)
        for number, line in enumerate(lines):
            line.sort(key=place_on_line)
            axes.plot(list(map(MEAN_E2EL.of, line)), list(map(OUTPUT_THROUGHPUT.of, line)), **style(number))
        first = lines[0]
        for result in first if len(first) <= len(COLOURS) else (first[0], first[-1]):
            at = MEAN_E2EL.of(result), OUTPUT_THROUGHPUT.of(result)
            axes.annotate(
                plain(label(result, loads or along)), at, (4, 5), textcoords="offset points", fontsize=8
            )
        axes.set(xlabel="Mean end-to-end latency, ms", title=OUTPUT_THROUGHPUT.title)
        scale(axes.xaxis, [MEAN_E2EL.of(result) for line in lines for result in line])
        scale(axes.yaxis, [OUTPUT_THROUGHPUT.of(result) for line in lines for result in line])
        add_legend(figure, axes.lines, labels)
        caption = "Up and to the left is better." + _left_out(len(groups) - MOST_LATENCY_GROUPS)
        yield Chart(_titled("Throughput against latency", name), figure, caption)


def _about_intervals(contents: Contents) -> str:
    if all(result.launches == 1 for result in contents.measured):
        return "With one launch, the 95% bars show an assumed noise, or that of its rounds if it is more."
    return "Bars are 95% intervals over launches. With one or two, they rest on an assumed noise."


def _left_out(count: int) -> str:
    return f" {count} more like this are left out; choose with report --where." if count > 0 else ""


def _interval(policy: Policy, field: Field, result: CellResult) -> Interval | None:
    value = field.of(result)
    if not value or field not in (*speed_fields(result), OUTPUT_THROUGHPUT):
        return None
    launches = result.per_launch.get(field.name, [value])
    factor = spread(launches, policy.rules[field.name], result.round_error_pct.get(field.name, 0))
    return Interval(value, value / factor, value * factor)


def _groups(
    results: Sequence[CellResult], among: Sequence[CellResult], along: Sequence[Field]
) -> tuple[dict[str, list[Line]], list[Field]]:
    """Lines in groups of few enough to tell apart, and the axes that name a line within its group."""
    lines = lines_along(results, *along)
    axes = varying(among, [axis for axis in AXES if axis not in along])
    axes.sort(key=lambda axis: (axis is COMPRESSION_METHOD, axis is BACKEND))  # these are best seen together
    for outer in range(len(axes) + 1):
        groups = defaultdict(list)
        for line in lines:
            groups[label(line[0], axes[:outer])].append(line)
        if max(map(len, groups.values()), default=0) <= len(COLOURS) or outer >= len(axes) - 1:
            break
    parts = {}
    for name, group in groups.items():  # one axis alone may have more values than there are colours
        count = math.ceil(len(group) / len(COLOURS))
        for number in range(count):
            title = f"{name} (part {number + 1} of {count})".strip() if count > 1 else name
            parts[title] = group[number * len(group) // count : (number + 1) * len(group) // count]
    return parts, axes[outer:]


def _charts(
    title: str, results: list[CellResult], among: list[CellResult], quantities: list[Quantity], caption: str
) -> Iterator[Chart]:
    groups, named_by = _groups(results, among, [INPUT_LEN])
    for number, (name, lines) in enumerate(list(groups.items())[:MOST_GROUPS], 1):
        cells = [result for line in lines for result in line]
        known = [quantity for quantity in quantities if any(map(quantity.of, cells))]
        if not known:
            continue
        labels = [plain(label(line[0], named_by or [MODEL, BACKEND])) for line in lines]
        text = caption if number == 1 else ""
        if number == MOST_GROUPS:
            text += _left_out(len(groups) - MOST_GROUPS)
        if len(cells) > len(lines) and all(result.input_len for result in cells):
            yield Chart(_titled(f"{title} by input length", name), _line_panels(lines, labels, known), text)
        else:
            yield Chart(_titled(title, name), _bar_panels(lines, labels, known), text)


def _line_panels(lines: list[Line], labels: list[str], quantities: list[Quantity]) -> Figure:
    figure, all_axes = panels(len(quantities), legend=labels)
    for axes, quantity in zip(all_axes, quantities, strict=True):
        _draw_lines(axes, lines, quantity)
    add_legend(figure, [bars.lines[0] for bars in all_axes[0].containers], labels)  # type: ignore[attr-defined]
    return figure


def _draw_lines(axes: Axes, lines: list[Line], quantity: Quantity) -> None:
    ends: list[float] = []
    for number, line in enumerate(lines):
        by_length = {INPUT_LEN.of(result): quantity.of(result) for result in sorted(line, key=INPUT_LEN.of)}
        known = {length: interval for length, interval in by_length.items() if interval}
        intervals = list(known.values())
        below = [interval.value - interval.low for interval in intervals]
        above = [interval.high - interval.value for interval in intervals]
        values = [interval.value for interval in intervals]
        axes.errorbar(list(known), values, [below, above], elinewidth=1, **style(number))
        ends += [end for interval in intervals for end in (interval.low, interval.high)]
    axes.set(xlabel="Input length, tokens", title=quantity.title)
    scale(axes.xaxis, [INPUT_LEN.of(result) for line in lines for result in line], at_values=True)
    scale(axes.yaxis, ends)


def _bar_panels(lines: list[Line], labels: list[str], quantities: list[Quantity]) -> Figure:
    figure, all_axes = panels(len(quantities), 0.3 * len(lines) + 0.2, room_for(labels), gap_in=0.4)
    for axes, quantity in zip(all_axes, quantities, strict=True):
        for number, line in enumerate(lines):
            interval = quantity.of(line[0])
            if interval:
                errors = [[interval.value - interval.low], [interval.high - interval.value]]
                axes.barh(number, interval.value, 0.6, xerr=errors, color=COLOURS[number % len(COLOURS)])
        axes.set(xlabel=quantity.title, ylim=(len(lines) - 0.5, -0.5), yticks=[])
        axes.yaxis.grid(False)
    all_axes[0].set_yticks(range(len(lines)), labels)
    return figure


def _titled(title: str, group: str) -> str:
    return f"{title}: {group}" if group else title
