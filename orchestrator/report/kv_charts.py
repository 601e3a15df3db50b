"""Charts of what compression buys, and of the cache that it frees."""

import math
from collections.abc import Callable, Iterator

import numpy as np
from matplotlib import colormaps
from matplotlib.collections import PatchCollection
from matplotlib.patches import Rectangle

from orchestrator.analysis.conclusions import Curve, compression_curves
from orchestrator.analysis.naming import AXES, label, short_names, varying
from orchestrator.report.contents import Contents
from orchestrator.report.drawing import (
    BLACK,
    BLUE,
    COLOURS,
    GREY,
    ORANGE,
    Chart,
    add_legend,
    look,
    panels,
    plain,
    room_for,
    scale,
)
from orchestrator.results.fields import Row

MOST_ROWS, MOST_COLUMNS, MOST_FIGURES = 100, 14, 300
FULL_COLOUR = 1.0  # doublings of speed


def _curves(contents: Contents) -> list[Curve]:
    """Where the engine did not apply a method, the figures are not the method's."""
    applied = [row for row in contents.measured if "compression_not_applied" not in row["findings"]]
    return compression_curves(applied, contents.policy)


def speedup_map(contents: Contents) -> Iterator[Chart]:
    found = _curves(contents)
    if not (curves := found[:MOST_ROWS]):
        return
    keys = varying(
        contents.stored.cells,
        [key for key in AXES if key not in ("input_len", "compression_method")],
    )
    groups = list(dict.fromkeys(label(curve.new, keys) for curve in curves))
    curves.sort(key=lambda curve: (groups.index(label(curve.new, keys)), curve.new["compression_rate"] or 0))
    lengths = sorted({point.length or 0 for curve in curves for point in curve.points})
    labels = [plain(f"{label(curve.new, keys)} {_method(curve)}".strip()) for curve in curves]
    has_figures = len(lengths) <= MOST_COLUMNS and len(lengths) * len(curves) <= MOST_FIGURES
    height_in = max(0.6, (0.36 if has_figures else 0.16) * len(curves))
    figure, (axes,) = panels(1, height_in, room_for(labels))

    doublings, kv_bound = np.full((len(curves), len(lengths)), np.nan), []
    for y, curve in enumerate(curves):
        for (base, _), point in zip(curve.pairs, curve.points, strict=True):
            x = lengths.index(point.length or 0)
            doublings[y, x] = math.log2(point.speedup)
            if "kv_bound" in base["findings"]:
                kv_bound.append(Rectangle((x - 0.47, y - 0.42), 0.94, 0.84))
            if has_figures:
                text = f"{point.speedup:.2f}x" + " ?" * (point.verdict == "inconclusive")
                colour = "white" if abs(doublings[y, x]) > 0.65 * FULL_COLOUR else BLACK
                axes.text(x, y, text, ha="center", va="center", color=colour)
    image = axes.imshow(
        doublings, colormaps["PuOr"], vmin=-FULL_COLOUR, vmax=FULL_COLOUR, aspect="auto", interpolation="none"
    )
    axes.add_collection(PatchCollection(kv_bound, facecolor="none", edgecolor=BLACK, linewidth=1.5))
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
    caption += " A ? means that the launches do not settle it." * has_figures
    caption += f" {len(found) - len(curves)} more rows are left out; choose with report --where." * (
        len(found) > len(curves)
    )
    yield Chart("Where compression pays", figure, caption)


def _method(curve: Curve) -> str:
    rates = {new["compression_rate"] for _, new in curve.pairs} - {None}
    low, high = (f"{pick(rates, default=0):.2g}" for pick in (min, max))
    return str(curve.new["compression_method"]) + (
        f" (rate {low}{f' to {high}' * (low != high)})" if rates else ""
    )


def speed_against_quality(contents: Contents) -> Iterator[Chart]:
    cells = [
        (pair, point)
        for curve in _curves(contents)
        for pair, point in zip(curve.pairs, curve.points, strict=True)
    ]
    scores: dict[str, Callable[[Row], float | None]] = {
        "Recall, share": lambda row: row["retrieval_accuracy"],
        "Agreement with uncompressed answers, share": lambda row: row["greedy_agreement"],
    }
    for task in sorted({task for (_, new), _ in cells for task in new["eval_scores"]})[:4]:
        scores[plain(f"{task}, score")] = lambda row, task=task: row["eval_scores"].get(task, [None])[0]  # type: ignore[misc]
    scores = {
        title: score
        for title, score in scores.items()
        if any(score(new) is not None for (_, new), _ in cells)
    }
    if not scores:
        return
    methods = list(dict.fromkeys(new["compression_method"] for (_, new), _ in cells))
    labels = [plain(f"kv={method}") for method in ("none", *methods)]
    figure, all_axes = panels(len(scores), legend=labels)
    for axes, (title, score) in zip(all_axes, scores.items(), strict=True):
        lines = [[(1.0, score(base), base) for (base, _), _ in cells]]
        lines += [
            [(p.speedup, score(new), new) for (_, new), p in cells if new["compression_method"] == m]
            for m in methods
        ]
        for number, line in enumerate(lines):
            known = [(speedup, value, row) for speedup, value, row in line if value is not None]
            axes.plot([p[0] for p in known], [p[1] for p in known], linestyle="", **look(number))
            are_apart = len(cells) <= len(COLOURS) and len({round(p[1], 1) for p in known}) == len(known)
            for speedup, value, row in known if number and are_apart else ():
                axes.annotate(
                    label(row, ["input_len"]),
                    (speedup, value),
                    (4, -10),
                    textcoords="offset points",
                    fontsize=8,
                )
        speedups = [point.speedup for _, point in cells]
        axes.set(
            xlabel="Speed against no compression, x",
            title=title,
            xlim=(min(0.85, 0.9 * min(speedups)), max(1.15, 1.1 * max(speedups))),
        )
        axes.axvline(1, color=GREY, linewidth=0.8)
        scale(axes.yaxis, [1, *(value for line in lines for _, value, _ in line if value and value > 1)])
    add_legend(figure, all_axes[0].lines[: len(labels)], labels)
    yield Chart("Speed against quality", figure, "One point for each cell.")


def cache_over_time(contents: Contents) -> Iterator[Chart]:
    cells, shown = contents.stored.cells, set(map(id, contents.rows))
    timelines = {
        index: samples for index, samples in contents.stored.timelines.items() if id(cells[index]) in shown
    }
    if not timelines:
        return
    names, labels = short_names(cells), ["KV cache in use, % (left)", "Requests waiting (right)"]
    figure, all_axes = panels(len(timelines), 1.7, legend=labels, columns=2, gap_in=1.2)
    most_waiting = max(1, *(s.values.get("waiting", 0) for samples in timelines.values() for s in samples))
    for axes, (index, samples) in zip(all_axes, timelines.items(), strict=True):
        at_s, queue = [sample.at_s - samples[0].at_s for sample in samples], axes.twinx()
        axes.plot(
            at_s, [100 * sample.values["kv_usage"] for sample in samples], color=BLUE, drawstyle="steps-post"
        )
        waiting = [sample.values.get("waiting", math.nan) for sample in samples]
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
