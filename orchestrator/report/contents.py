"""Gathers what a sweep's report is made from."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct

from orchestrator.analysis.comparison import Compared, compare
from orchestrator.analysis.history import histories
from orchestrator.analysis.naming import AXES
from orchestrator.analysis.pairing import pair_up
from orchestrator.analysis.policy import Policy, policy_for
from orchestrator.config.schema import Compare, Config, Price
from orchestrator.errors import UsageError, unknown
from orchestrator.results.fields import Row
from orchestrator.results.records import Stored
from orchestrator.results.setups import Described
from orchestrator.results.store import IMPORTED

if TYPE_CHECKING:
    from orchestrator.results.tracking import Tracker

HISTORY_SWEEPS, HISTORY_CELLS = 30, 5_000  # the most that are read, beyond one earlier sweep


class Contents(Struct, frozen=True, kw_only=True):
    sweep: Row
    stored: Stored
    rows: list[Row]  # those that were asked for
    policy: Policy
    price: Price
    compared: list[Compared]
    compared_with: str
    setups: dict[str, Described]
    history: list[Row]

    @property
    def measured(self) -> list[Row]:
        return [row for row in self.rows if row["status"] == "ok"]


def gather(
    tracker: "Tracker", reference: str, config: Config, where: Mapping[str, str] | None = None
) -> Contents:
    """`where` keeps the cells whose fields have these values. The sweep's own thresholds apply."""
    sweep = tracker.find_sweep(reference)
    stored = tracker.results(sweep)
    policy = policy_for(msgspec.convert(msgspec.to_builtins(config.compare) | stored.compare, Compare))
    where = where or {}
    rows, setups = _selected(stored.cells, where), dict(stored.setups)

    sweeps = tracker.sweeps(side_sweeps=True)
    earlier = [
        s
        for s in sweeps[sweeps.index(sweep) + 1 :]
        if s["name"] == sweep["name"] != IMPORTED and tracker.has_ended(s)
    ]
    recent = earlier[: max(1, min(HISTORY_SWEEPS, HISTORY_CELLS // max(1, sweep["cells"])))]
    results = {s["id"]: tracker.results(s) for s in recent}
    if stored.pairs or not earlier:
        compared_with = "Between the backends of this sweep"
        compared = compare([(stored.cells[base], stored.cells[new]) for base, new in stored.pairs], policy)
    else:
        base = max(earlier, key=lambda s: s["accepted"] or 0)  # the baseline, or else the last one
        compared_with = f"Against the {'baseline' if base['accepted'] else 'previous sweep'}, {base['id']}"
        before = results.get(base["id"]) or tracker.results(base)
        compared = compare(pair_up(before.cells, stored.cells), policy)
        setups |= before.setups
        if not base["accepted"] and all(j.verdict == "incomparable" for p in compared for j in p.judgements):
            compared = []  # it shares only its name
    # An earlier sweep's cell is followed whatever its version, and only if this sweep has it too.
    axes = {key: value for key, value in where.items() if key in AXES and key != "backend"}
    past = [(s, [row for row in results[s["id"]].cells if _matches(row, axes)]) for s in reversed(recent)]
    history = histories([*past, (sweep, rows)], policy) if past else []
    price = config.gpu_hour_price or stored.gpu_hour_price
    if isinstance(price, float) and len({row["device"] for row in rows if row["device"] and row["gpus"]}) > 1:
        price = None  # one price for several cards would give wrong costs
    return Contents(
        sweep=sweep,
        stored=stored,
        rows=rows,
        policy=policy,
        price=price,
        compared=[pair for pair in compared if _matches(pair.new or pair.base or {}, where)],
        compared_with=compared_with,
        setups=setups,
        history=[series for series in history if series["points"][-1]["sweep"] == sweep["id"]],
    )


def _matches(row: Row, where: Mapping[str, str]) -> bool:
    return all(str(row.get(key)) in value.split(",") for key, value in where.items())


def _selected(rows: list[Row], where: Mapping[str, str]) -> list[Row]:
    for key, value in where.items():
        if not rows or key not in rows[0]:
            raise unknown("field", key, rows[0] if rows else ())
        values = sorted({str(row.get(key)) for row in rows})
        if not (rows := [row for row in rows if _matches(row, {key: value})]):
            raise UsageError(f"no cell has {key}={value}; there are {', '.join(values[:20])}")
    return rows
