"""The steps of a search. Each is a sweep, so MLflow holds all the state, and the same command resumes."""

import hashlib
import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import msgspec
from msgspec.structs import replace

from orchestrator.analysis.judge import compare
from orchestrator.analysis.pairing import pair_up
from orchestrator.analysis.planned import planned_result
from orchestrator.analysis.policy import QUALITY, policy_for
from orchestrator.analysis.statistics import log_change
from orchestrator.config.catalog import Catalog
from orchestrator.config.compose import compose, narrowed_to, override
from orchestrator.errors import UsageError
from orchestrator.inputs.revisions import Pin, pinned, pins_of
from orchestrator.records.config import Config
from orchestrator.records.plan import Plan
from orchestrator.records.result import MAX_RATE, MAX_USERS, RULES, CellResult
from orchestrator.records.sweep import Purpose, SetupDescription, SweepResults
from orchestrator.records.verdict import STATUS, Compared, Judgement
from orchestrator.store.journal import as_journaled
from orchestrator.store.location import locate_store
from orchestrator.store.tracking import Tracker
from orchestrator.terminal import say
from orchestrator.workflows.ending import Ending
from orchestrator.workflows.planning import plan_for, refuse_unrunnable
from orchestrator.workflows.sweep import run_sweep


@dataclass
class Steps:
    purpose: Purpose
    overrides: list[str]
    catalog: Catalog
    fresh: bool = False  # it measures again what an earlier search did
    on_step: Callable[[Ending], object] = lambda _: None
    began_s: float | None = None  # if the steps share one time budget
    setups: dict[str, SetupDescription] = field(default_factory=dict)  # of all steps so far
    pins: dict[str, Pin] = field(default_factory=dict)  # by label

    def compare(self, labels: Sequence[str], narrowed: Sequence[str] = ()) -> list[Compared]:
        """Each further backend against the first."""
        config, cells = self.measure(labels, narrowed)
        base, *others = (
            [cell for cell in cells if cell.backend == name] for name in as_journaled(list(labels))
        )
        return compare(
            [pair for other in others for pair in pair_up(base, other)], policy_for(config.compare)
        )

    def measure(self, labels: Sequence[str], narrowed: Sequence[str]) -> tuple[Config, list[CellResult]]:
        overrides = [
            *self.overrides,
            override("grid.backend", list(labels)),
            override("compare.base", labels[0]),
            "compare.question=regressions",
            "compare.compression=false",
            "search.budget_s=null",
            *narrowed,
        ]
        plan = self.plan(overrides)
        name = f"{self.purpose}-{_digest(plan)}"
        stored = None if self.fresh else _earlier_results(name, plan.config)
        named = replace(plan, config=replace(plan.config, name=name))
        stored = stored or self._run(named, [*overrides, f"name={name}"], labels)
        self.setups |= stored.setups
        return plan.config, stored.cells

    def afresh(self) -> str:
        """An override with which no earlier step can stand in for the next."""
        return f"seed={compose(self.overrides, self.catalog).seed + 1}"

    def plan(self, overrides: list[str]) -> Plan:
        """A branch or a checkout stays what it was at the first step."""
        with pinned(self.pins):
            plan = plan_for(overrides, self.catalog)
        self.pins = pins_of(plan) | self.pins
        return plan

    def narrowed(self, pair: Compared, symptom: Judgement, share_to_tell: float) -> list[str]:
        """Overrides that leave one cell, and stop once a backend is told from that share of the loss."""
        config, metric = compose(self.overrides, self.catalog), symptom.metric
        overrides = narrowed_to(config, [pair.base or pair.cell])
        # What this machine cannot run must fail and be stepped around, not end the search.
        overrides.append(override("skip_checks", [*config.skip_checks, "driver", "toolkit", "glibc"]))
        if has_size(symptom):
            threshold_pct = round(100 * abs(math.expm1(share_to_tell * log_change(symptom.change_pct))), 2)
            overrides += [override("compare.metrics", [metric]), "quality.probe=false", "quality.tasks=[]"]
            return [*overrides, override(f"compare.thresholds_pct.{metric}", threshold_pct)]
        overrides.append("launches=1")
        if metric not in (STATUS, MAX_RATE.name, MAX_USERS.name):
            overrides.append(f"compare.metrics=[{QUALITY}]")
        return overrides

    def _run(self, plan: Plan, overrides: list[str], labels: Sequence[str]) -> SweepResults:
        refuse_unrunnable(plan)
        ending = run_sweep(plan, overrides, self.catalog, self.began_s, self.purpose)
        self.on_step(ending)
        if isinstance(ending.stop, KeyboardInterrupt):
            raise KeyboardInterrupt
        if ending.stop or not ending.in_mlflow:
            why = ending.stop or "MLflow lacks part of it"
            raise UsageError(
                f"the sweep of {' and '.join(labels)} did not finish ({why}); run this again to resume"
            )
        return ending.stored


def has_size(symptom: Judgement) -> bool:
    """It is a figure that launches can measure more finely, and not a failure or a score."""
    return symptom.metric in RULES and bool(symptom.change_pct)


def cheapest_regression(compared: Sequence[Compared]) -> Compared | None:
    return min((pair for pair in compared if pair.regressed), key=_round_s, default=None)


def _digest(plan: Plan) -> str:
    """Of a step's settings and its engines' code, so that the same command finds it again."""
    setups = [(group.setup.backend, group.setup.model) for group in plan.groups]
    settings = as_journaled([plan.config, plan.hardware, setups, list(map(planned_result, plan.cells))])
    return hashlib.sha256(json.dumps(msgspec.to_builtins(settings), sort_keys=True).encode()).hexdigest()[:12]


def _round_s(pair: Compared) -> float:
    base = pair.base
    if not (base and base.requests and base.request_throughput):
        return 0.0
    return base.requests * base.turns / base.request_throughput


def _earlier_results(name: str, config: Config) -> SweepResults | None:
    store = locate_store(config.output_dir)
    if store.absent:
        return None
    tracker = Tracker(store, create=False)
    ended = [sweep for sweep in tracker.all_sweeps(name) if sweep.status in ("finished", "failed")]
    if not ended:
        return None
    stored = tracker.results(ended[0])
    # A failed install or a lost worker may have been a passing fault.
    if any(cell.is_broken and not cell.fails_through_the_engine for cell in stored.cells):
        return None
    say(f"Sweep {ended[0].id} has measured this step. If an environment has changed since, add --fresh.")
    return stored
