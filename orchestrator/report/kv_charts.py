"""Charts of what compression buys, and of the cache that it frees."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import PatchCollection
from matplotlib.patches import Rectangle
from msgspec.structs import replace

from orchestrator.analysis.curves import Curve, compression_curves
from orchestrator.analysis.identity import AXES, varying
from orchestrator.analysis.kv_findings import compression_not_applied, kv_bound
from orchestrator.analysis.naming import label, short_names
from orchestrator.analysis.subject import has_finding
from orchestrator.records.method import UNCOMPRESSED
from orchestrator.records.result import (
    COMPRESSION_METHOD,
    INPUT_LEN,
    CellResult,
    fields_of,
    fields_with_a_value,
)
from orchestrator.report.contents import Contents
from orchestrator.report.drawing import (
    BLACK,
    BLUE,
    COLOURS,
    GREY,
    ORANGE,
    Chart,
    add_legend,
    panels,
    plain,
    room_for,
    scale,
    style,
)

MOST_ROWS, MOST_COLUMNS, MOST_FIGURES = 100, 14, 300
MOST_TASKS = 4
FULL_COLOUR = 1.0  # doublings of speed
ScoreOf = Callable[[CellResult], float | None]


def _curves(contents: Contents) -> list[Curve]:
    """The answer's own, with the selected cells, and without those where the method was not applied."""
    shown = {id(result) for result in contents.results if not has_finding(result, compression_not_applied)}
    curves = []
    for curve in compression_curves(contents.stored.cells, contents.policy):
        points = [point for point in curve.points if id(point.base) in shown and id(point.new) in shown]
        if points:
            curves.append(replace(curve, points=points))
    return curves


def speedup_map(contents: Contents) -> Iterator[Chart]:
    found = _curves(contents)
    curves = found[:MOST_ROWS]
    if not curves:
        return
    named_by = varying(
        contents.stored.cells,
        [axis for axis in AXES if axis not in (INPUT_LEN, COMPRESSION_METHOD)],
    )
    groups = list(dict.fromkeys(label(curve.new, named_by) for curve in curves))
    curves.sort(key=lambda curve: (groups.index(label(curve.new, named_by)), curve.new.compression_rate or 0))
    lengths = sorted({point.length or 0 for curve in curves for point in curve.points})
    labels = [plain(f"{label(curve.new, named_by)} {_method(curve)}".strip()) for curve in curves]
    has_figures = len(lengths) <= MOST_COLUMNS and len(lengths) * len(curves) <= MOST_FIGURES
    height_in = max(0.6, (0.36 if has_figures else 0.16) * len(curves))
    figure, (axes,) = panels(1, height_in, room_for(labels))

    doublings, frames = np.full((len(curves), len(lengths)), np.nan), []
    for y, curve in enumerate(curves):
        for point in curve.points:
            x = lengths.index(point.length or 0)
            doublings[y, x] = math.log2(point.speedup)
            if has_finding(point.base, kv_bound):
                frames.append(Rectangle((x - 0.47, y - 0.42), 0.94, 0.84))
            if has_figures:
                text = f"{point.speedup:.2f}x"
                if point.judgement.verdict == "inconclusive":
                    text += " ?"
                colour = "white" if abs(doublings[y, x]) > 0.65 * FULL_COLOUR else BLACK
                axes.text(x, y, text, ha="center", va="center", color=colour)
    image = axes.imshow(
        doublings, colormaps["PuOr"], vmin=-FULL_COLOUR, vmax=FULL_COLOUR, aspect="auto", interpolation="none"
    )
    axes.add_collection(PatchCollection(frames, facecolor="none", edgecolor=BLACK, linewidth=1.5))
    every = math.ceil(len(lengths) / MOST_COLUMNS)
    axes.set_xticks(
        range(0, len(lengths), every), [f"{n:,}" if n else "from a file" for n in lengths[::every]]
    )
    axes.set_yticks(range(len(curves)), labels)
    axes.set(
        xlabel="Input length, tokens", title="Speed against no compression, by method and compression rate"
    )
    axes.grid(False)
    box = axes.get_position()
    axes.set_position((box.x0, box.y0, box.width - 0.07, box.height))
    bar_height = min(box.height, 2 / figure.get_figheight())
    bar = figure.colorbar(image, figure.add_axes((box.x1 - 0.055, box.y1 - bar_height, 0.012, bar_height)))
    bar.set_ticks([-FULL_COLOUR, 0, FULL_COLOUR], labels=["0.5x", "1x", "2x"])
    measures = " or ".join(dict.fromkeys(curve.measure for curve in curves))
    caption = (
        f"By {measures}. A frame marks where the uncompressed cell was KV-bound, which is where "
        f"compression can help."
    )
    if has_figures:
        caption += " A ? means that the launches do not settle it."
    if len(found) > len(curves):
        caption += f" {len(found) - len(curves)} more rows are left out; choose with report --where."
    yield Chart("Where compression pays", figure, caption)


def _method(curve: Curve) -> str:
    method = str(curve.new.compression_method)
    rates = [point.new.compression_rate for point in curve.points if point.new.compression_rate]
    if not rates:
        return method
    low, high = f"{min(rates):.2g}", f"{max(rates):.2g}"
    return f"{method} (rate {low})" if low == high else f"{method} (rate {low} to {high})"


def speed_against_quality(contents: Contents) -> Iterator[Chart]:
    points = [point for curve in _curves(contents) for point in curve.points]
    scores = _known_scores([point.new for point in points])
    if not scores:
        return
    # For each method, its cells and their speed-ups.
    by_method = {UNCOMPRESSED: [(point.base, 1.0) for point in points]}
    for point in points:
        by_method.setdefault(str(point.new.compression_method), []).append((point.new, point.speedup))
    labels = [plain(f"kv={method}") for method in by_method]
    speedups = [point.speedup for point in points]

    figure, all_axes = panels(len(scores), legend=labels)
    for axes, (title, score_of) in zip(all_axes, scores.items(), strict=True):
        all_values = []
        for number, cells in enumerate(by_method.values()):
            may_name = number > 0 and len(points) <= len(COLOURS)
            all_values += _draw_scores(axes, cells, score_of, number, may_name)
        axes.set(
            xlabel="Speed against no compression, x",
            title=title,
            xlim=(min(0.85, 0.9 * min(speedups)), max(1.15, 1.1 * max(speedups))),
        )
        axes.axvline(1, color=GREY, linewidth=0.8)
        scale(axes.yaxis, [1, *(value for value in all_values if value > 1)])
    add_legend(figure, all_axes[0].lines[: len(labels)], labels)
    yield Chart("Speed against quality", figure, "One point for each cell.")


def _known_scores(results: list[CellResult]) -> dict[str, ScoreOf]:
    """By their titles."""
    fields = fields_with_a_value(
        fields_of(CellResult.retrieval_accuracy, CellResult.greedy_agreement), results
    )
    scores: dict[str, ScoreOf] = {field.title: field.of for field in fields}
    tasks = sorted({task for result in results for task in result.eval_scores})
    for task in tasks[:MOST_TASKS]:
        scores[plain(f"{task}, score")] = partial(_task_score, task)
    return scores


def _task_score(task: str, result: CellResult) -> float | None:
    return result.eval_scores[task].value if task in result.eval_scores else None


def _draw_scores(
    axes: Axes, cells: list[tuple[CellResult, float]], score_of: ScoreOf, number: int, may_name: bool
) -> list[float]:
    """Returns the scores that it drew."""
    known = [(result, speedup) for result, speedup in cells if score_of(result) is not None]
    values = [score_of(result) or 0.0 for result, _ in known]
    axes.plot([speedup for _, speedup in known], values, linestyle="", **style(number))
    are_apart = len({round(value, 1) for value in values}) == len(values)
    if may_name and are_apart:
        for (result, speedup), value in zip(known, values, strict=True):
            axes.annotate(
                label(result, [INPUT_LEN]), (speedup, value), (4, -10), textcoords="offset points", fontsize=8
            )
    return values


def cache_over_time(contents: Contents) -> Iterator[Chart]:
    cells, shown = contents.stored.cells, set(map(id, contents.results))
    timelines = {
        index: samples for index, samples in contents.stored.timelines.items() if id(cells[index]) in shown
    }
    if not timelines:
        return
    names, labels = short_names(cells), ["KV cache in use, % (left)", "Requests waiting (right)"]
    figure, all_axes = panels(len(timelines), 1.7, legend=labels, columns=2, gap_in=1.2)
    most_waiting = max(
        1, *(sample.values.waiting or 0 for samples in timelines.values() for sample in samples)
    )
    for axes, (index, samples) in zip(all_axes, timelines.items(), strict=True):
        at_s, queue = [sample.at_s - samples[0].at_s for sample in samples], axes.twinx()
        axes.plot(
            at_s,
            [100 * (sample.values.kv_usage or 0) for sample in samples],
            color=BLUE,
            drawstyle="steps-post",
        )
        waiting = [math.nan if sample.values.waiting is None else sample.values.waiting for sample in samples]
        queue.plot(at_s, waiting, color=ORANGE, linestyle="--", drawstyle="steps-post")
        warm_s = next((at for at, sample in zip(at_s, samples, strict=True) if sample.round), at_s[-1])
        axes.axvspan(0, warm_s, color=GREY, alpha=0.1, linewidth=0)
        axes.set(xlabel="Time, s", title=plain(names[index]), ylim=(0, 105), xlim=(0, at_s[-1]))
        queue.set(ylim=(0, 1.05 * most_waiting), yticks=sorted({0, most_waiting // 2, most_waiting}))
        queue.grid(False)
    add_legend(figure, [axes.lines[0], queue.lines[0]], labels)
    caption = (
        "The first launch of the cells with the fullest cache, and of their other methods. The warm-up "
        "is shaded."
    )
    yield Chart("KV usage and queue over time", figure, caption)
