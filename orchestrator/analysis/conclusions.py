"""A sweep's answer in words: where each compression pays, and where two backends cross."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise

from msgspec import Struct

from orchestrator.analysis.findings import baseline_of
from orchestrator.analysis.grouping import lines_along, per_launch
from orchestrator.analysis.naming import further_axes
from orchestrator.analysis.policy import Policy
from orchestrator.analysis.statistics import change
from orchestrator.results.fields import Row

Pair = tuple[Row, Row]  # base, new


class Point(Struct, frozen=True):
    length: int | None
    speedup: float
    verdict: str
    is_large: bool  # past the threshold, whether or not that is certain


class Curve(Struct, frozen=True):
    """One thing against another, by input length."""

    pairs: list[Pair]
    points: list[Point]
    measure: str

    @property
    def new(self) -> Row:
        return self.pairs[0][1]


def conclusions(rows: Sequence[Row], policy: Policy) -> list[str]:
    further, sentences = further_axes(rows), []
    for curve in compression_curves(rows, policy):
        sentences.append(
            f"{_subject(curve.new, ['model', 'backend'], further)}: {curve.new['compression_method']} "
            f"{_speeds(curve, 'no compression')}. {_pays(curve.pairs, curve.points)} {_quality(curve.pairs)}"
        )
    for curve in _curves(_backend_pairs(rows), policy):
        sentences.append(
            f"{_subject(curve.new, ['model', 'compression_method'], further)}: {curve.new['backend']} "
            f"{_speeds(curve, curve.pairs[0][0]['backend'])}. {_winner(curve.pairs, curve.points)} "
            f"{_quality(curve.pairs)}"
        )
    return sentences


def compression_curves(rows: Sequence[Row], policy: Policy) -> list[Curve]:
    return _curves(_compression_pairs(rows), policy)


def _curves(pairs: Iterator[Pair], policy: Policy) -> list[Curve]:
    measures = {"max_rate": "highest rate", "mean_e2el_ms": "speed by mean E2EL"}
    lines = ((line, _metric(line)) for line in _along_length(pairs))
    return [
        Curve(line, _points(line, metric, policy), measures.get(metric, "output tokens/s"))
        for line, metric in lines
        if all(per_launch(row, metric) for pair in line for row in pair)  # other tools may leave E2EL out
    ]


def _compression_pairs(rows: Sequence[Row]) -> Iterator[Pair]:
    for methods in lines_along(rows, "compression_method"):
        if baseline := baseline_of(methods):
            yield from ((baseline, row) for row in methods if row["compression_method"] != "none")


def _backend_pairs(rows: Sequence[Row]) -> Iterator[Pair]:
    for first, *others in lines_along(rows, "backend"):
        yield from ((first, row) for row in others if row["backend"] != first["backend"])


def _along_length(pairs: Iterator[Pair]) -> Iterator[list[Pair]]:
    usable = [
        (a, b)
        for a, b in pairs
        if per_launch(a, "output_throughput")
        and per_launch(b, "output_throughput")
        and a["status"] == b["status"] == "ok"
        and a["hardware"] == b["hardware"]
    ]
    base_of = {id(new): base for base, new in usable}
    for line in lines_along((new for _, new in usable), "input_len"):
        yield [(base_of[id(new)], new) for new in sorted(line, key=lambda row: row["input_len"] or 0)]


def _metric(pairs: list[Pair]) -> str:
    rows = [row for pair in pairs for row in pair]
    if all(row["max_rate"] for row in rows):
        return "max_rate"
    # A server that keeps up with an open loop has the throughput that it was offered.
    return (
        "mean_e2el_ms"
        if any(row.get("trace") or "load_bound" in row["findings"] for row in rows)
        else "output_throughput"
    )


def _points(pairs: list[Pair], metric: str, policy: Policy) -> list[Point]:
    points = []
    for base, new in pairs:
        rule = policy.rule_for(metric, base, new)
        found = change(
            per_launch(base, metric), per_launch(new, metric), rule, tests=len(pairs) * (new["looks"] or 1)
        )
        ratio = found.new / found.base
        points.append(
            Point(
                new["input_len"],
                ratio if rule.higher_is_better else 1 / ratio,
                found.verdict,
                abs(found.change_pct) > rule.threshold_pct,
            )
        )
    return points


def _subject(row: Row, keys: list[str], varying: list[str]) -> str:
    return " ".join(
        [
            *(row[key] for key in keys if row[key] not in ("none", None)),
            *(f"{key}={row.get(key)}" for key in varying),
        ]
    )


def _speeds(curve: Curve, base: str) -> str:
    points = curve.points
    figures = ", ".join(f"{p.speedup:.2f}x" + (f" at {p.length:,}" if p.length else "") for p in points)
    return f"has {figures}{' input tokens' if points[0].length else ''} ({curve.measure}, against {base})"


def _unsettled(points: list[Point]) -> str:
    notable = [p for p in points if p.verdict == "inconclusive" and p.is_large]
    gaps = ", ".join(f"{p.speedup - 1:+.0%}" + (f" at {p.length:,}" if p.length else "") for p in notable)
    return f" So few launches cannot settle {gaps}; raise `launches`." if notable else ""


def _pays(pairs: list[Pair], points: list[Point]) -> str:
    if any("compression_not_applied" in new["findings"] for _, new in pairs):
        return "The engine did not apply it, so this says nothing about the method."
    first = len(points)
    while first and points[first - 1].verdict == "improved":
        first -= 1
    if first < len(points):
        answer = (
            f"It pays from {points[first].length:,} input tokens." if points[first].length else "It pays."
        )
    elif gains := [f"{p.length:,}" for p in points if p.verdict == "improved"]:
        answer = f"It pays only at {', '.join(gains)} input tokens."
    else:
        answer = "It is not shown to pay at any of these lengths."
    return answer + _unsettled(points)


def _winner(pairs: list[Pair], points: list[Point]) -> str:
    names = {True: pairs[0][1]["backend"], False: pairs[0][0]["backend"]}
    settled = {p.speedup > 1 for p in points if p.verdict in ("improved", "regressed")}
    crossings = [
        f"{names[left.speedup > 1]} leads up to about {_crossing(left, right):,} input tokens, then "
        f"{names[right.speedup > 1]}"
        for left, right in pairwise(point for point in points if point.is_large)
        if (left.speedup > 1) != (right.speedup > 1)
    ]
    if settled and crossings:
        answer = f"They cross: {'; '.join(crossings)}."
    elif len(settled) == 1:
        answer = f"Where they clearly differ, {names[settled.pop()]} is faster."
    else:
        answer = "The faster one depends on the length." if settled else "Neither is shown to be faster."
    return answer + _unsettled(points)


def _crossing(left: Point, right: Point) -> int:
    """Interpolated on logarithmic axes, to two digits."""
    along = math.log(left.speedup) / math.log(left.speedup / right.speedup)
    return int(float(f"{(left.length or 1) ** (1 - along) * (right.length or 1) ** along:.2g}"))


def _quality(pairs: list[Pair]) -> str:
    base, new = pairs[-1]
    parts = []
    if probed := [pair for pair in pairs if all(row["retrieval_accuracy"] is not None for row in pair)]:
        theirs, ours = (
            sum(pair[side]["retrieval_accuracy"] for pair in probed) / len(probed) for side in (0, 1)
        )
        parts.append(f"recall {ours:.0%} against {theirs:.0%}")
    for name in sorted(new["eval_scores"].keys() & base["eval_scores"].keys()):
        texts = [
            f"{score:.2f}" + (f" ± {error:.2g}" if error is not None else "")
            for score, error in (new["eval_scores"][name], base["eval_scores"][name])
        ]
        parts.append(f"{name} {texts[0]} against {texts[1]}")
    dropped = any("quality_drop" in row["findings"] for _, row in pairs)
    return (
        f"Quality{' dropped' if dropped else ''}: {'; '.join(parts)}." if parts else "Quality not measured."
    )
