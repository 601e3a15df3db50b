"""Follows each cell and metric across sweeps."""

import math
from collections import defaultdict
from statistics import geometric_mean

from orchestrator.analysis.change_points import change_points
from orchestrator.analysis.comparison import fails_through_the_engine
from orchestrator.analysis.grouping import WORKLOAD_KEYS, per_launch
from orchestrator.analysis.naming import further_axes
from orchestrator.analysis.pairing import backend_family
from orchestrator.analysis.policy import Policy
from orchestrator.analysis.statistics import RULES, Rule
from orchestrator.results.fields import Row

_SAME_CELL = (
    "model",
    "compression_method",
    "hardware",
    "dummy_weights",
    "kv_budget_bytes",
    "request_len",
    *WORKLOAD_KEYS,
)


def histories(sweeps: list[tuple[Row, list[Row]]], policy: Policy) -> list[Row]:
    """One for each cell and metric. `sweeps` come oldest first, each with its rows."""
    cells = defaultdict(list)
    last_failure: dict[str, str | None] = {}
    for sweep, rows in sweeps:
        labels = list(dict.fromkeys((backend_family(row), row["backend"]) for row in rows))
        for row in rows:
            # The two sides of an A/B are two series, counted from the newest version.
            side = [label for family, label in reversed(labels) if family == backend_family(row)].index(
                row["backend"]
            )
            key = repr([sweep["name"], backend_family(row), side, *map(row.get, _SAME_CELL)])
            if row["status"] == "ok":
                cells[key].append((sweep, row))
                last_failure[key] = None
            elif fails_through_the_engine(row):
                last_failure[key] = None if sweep["accepted"] else f"{sweep['id']}: {row['reason']}"
    lasts = [runs[-1][1] for runs in cells.values()]
    further = further_axes(lasts)
    series: list[Row] = []
    for key, runs in cells.items():
        sweep, last = runs[-1]
        cell = {"name": sweep["name"], "model": last["model"], "backend": last["backend"]}
        cell |= {axis: last.get(axis) for axis in ("input_len", "compression_method", *further, "hardware")}
        for metric in policy.metrics_for(
            last.get("rate"), [metric for metric in RULES if per_launch(last, metric)]
        ):
            points = [
                {
                    "sweep": s["id"],
                    "started": s["started"],
                    "backend": row["backend"],
                    "version": row["backend_version"],
                    "accepted": s["accepted"],
                }
                | {"value": geometric_mean(per_launch(row, metric))}
                for s, row in runs
                if per_launch(row, metric)
            ]
            series.append(cell | {"metric": metric, "points": points, "now_fails": last_failure[key]})
    return [one | _changes(one["points"], policy.rules[one["metric"]], len(series)) for one in series]


def _changes(points: list[Row], rule: Rule, series: int) -> Row:
    """The part before the accepted sweep is searched apart, so that an accepted change stays accepted."""
    start = (
        max(range(len(points)), key=lambda n: (points[n]["accepted"] or 0, n))
        if any(p["accepted"] for p in points)
        else 0
    )
    changes, since_accepted = [], 0.0
    for offset, part, accepted in ((0, points[: start + 1], True), (start, points[start:], False)):
        for found in change_points([point["value"] for point in part], rule, series):
            first, last = points[offset + found.first], points[offset + found.last]
            changes.append(
                {
                    "kind": found.kind,
                    "first_sweep": first["sweep"],
                    "last_sweep": last["sweep"],
                    "version": last["version"],
                    "change_pct": found.change_pct,
                    "verdict": "improved" if (found.change_pct > 0) == rule.higher_is_better else "regressed",
                    "accepted": accepted,
                }
            )
            since_accepted += 0 if accepted else math.log1p(found.change_pct / 100)
    net_pct = 100 * math.expm1(since_accepted)
    return {
        "changes": changes,
        "regressed": (-net_pct if rule.higher_is_better else net_pct) > rule.threshold_pct,
    }
