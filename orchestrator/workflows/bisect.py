"""Finds the first version with a regression. Each step is a sweep, so MLflow is all the state there is."""

import hashlib
import json
import tempfile
from collections.abc import Callable, Sequence

import msgspec
from msgspec import Struct

from orchestrator.analysis.bisection import Mark, bounds, mark_of, next_position
from orchestrator.analysis.judge import compare
from orchestrator.analysis.pairing import pair_up
from orchestrator.analysis.policy import QUALITY, policy_for
from orchestrator.config.catalog import Catalog
from orchestrator.config.compose import compose, narrowed_to, override
from orchestrator.errors import UsageError
from orchestrator.inputs.backends import backend_settings
from orchestrator.records.config import Config
from orchestrator.records.result import MAX_RATE, RULES
from orchestrator.records.sweep import SetupDescription, SweepResults
from orchestrator.records.verdict import STATUS, Compared, Judgement
from orchestrator.store.journal import as_journaled
from orchestrator.store.location import locate_store
from orchestrator.store.tracking import Tracker
from orchestrator.terminal import say
from orchestrator.text import as_text
from orchestrator.worker.releases import versions_between
from orchestrator.workflows.ending import Ending
from orchestrator.workflows.planning import plan_for, refuse_unrunnable
from orchestrator.workflows.sweep import run_sweep


class Search(Struct, frozen=True, kw_only=True):
    compared: list[Compared]  # the two neighbours at which it ended, or else the two ends
    setups: dict[str, SetupDescription]
    suspects: list[str]  # more than one if some could not be measured; none if the ends do not differ

    @property
    def has_regressed(self) -> bool:
        return any(pair.regressed for pair in self.compared)

    @property
    def is_open(self) -> bool:
        """A loss of speed is not ruled out."""
        judgements = [judgement for pair in self.compared for judgement in pair.judgements]
        unsettled = [
            judgement for judgement in judgements if judgement.verdict in ("inconclusive", "incomparable")
        ]
        return any(judgement.metric in (STATUS, *RULES) and not judgement.no_worse for judgement in unsettled)


class Bisection:
    def __init__(
        self,
        backend: str,
        overrides: list[str],
        catalog: Catalog,
        fresh: bool,
        on_step: Callable[[Ending], object],
    ) -> None:
        self._backend, self._overrides, self._catalog = backend, overrides, catalog
        self._fresh, self._on_step = fresh, on_step
        self._config = compose(overrides, catalog)
        self._setups: dict[str, SetupDescription] = {}

    def versions_between(self, good: str, bad: str) -> list[str]:
        backend = backend_settings(self._backend, self._config, self._catalog)
        with tempfile.TemporaryDirectory() as scratch_dir:
            return versions_between(backend, good, bad, scratch_dir)

    def search(self, versions: list[str]) -> Search:
        """From the good version to the bad one."""
        good, bad = versions[0], versions[-1]
        ends = self._compare(good, bad, [])
        regressed = [pair for pair in ends if pair.regressed]
        if not regressed:
            return Search(compared=ends, setups=self._setups, suspects=[])

        cheapest = min(regressed, key=_round_s)
        symptom = cheapest.regressed[0]
        narrowed = self._narrowed(cheapest, symptom)
        marks: dict[int, Mark] = {0: "good", len(versions) - 1: "bad"}
        while (position := next_position(marks)) is not None:
            (pair,) = self._compare(good, versions[position], narrowed)
            marks[position] = mark_of(pair, symptom)
            say(f"bisect: {as_text(versions[position])} is {marks[position]}")

        last_good, first_bad = bounds(marks)
        neighbours = [cheapest]
        if len(versions) > 2:  # one wrong mark under noise would blame an innocent version
            neighbours = self._compare(versions[last_good], versions[first_bad], narrowed)
        return Search(
            compared=neighbours, setups=self._setups, suspects=versions[last_good + 1 : first_bad + 1]
        )

    def _narrowed(self, pair: Compared, symptom: Judgement) -> list[str]:
        """Overrides that leave one cell, and stop as soon as a version is told from half the loss."""
        config, metric = self._config, symptom.metric
        overrides = narrowed_to(config, [pair.base or pair.cell])
        # A version that this machine cannot run must fail and be stepped around, not end the search.
        overrides.append(override("skip_checks", [*config.skip_checks, "driver", "toolkit", "glibc"]))
        if metric in RULES and symptom.change_pct:
            usual_pct = policy_for(config.compare).rules[metric].threshold_pct
            threshold_pct = max(abs(symptom.change_pct) / 2, usual_pct)
            overrides += [override("compare.metrics", [metric]), "quality.probe=false", "quality.tasks=[]"]
            overrides.append(override(f"compare.thresholds_pct.{metric}", threshold_pct))
            return overrides
        overrides.append("launches=1")
        if metric not in (STATUS, MAX_RATE.name):
            overrides.append(f"compare.metrics=[{QUALITY}]")
        return overrides

    def _compare(self, base: str, new: str, narrowed: Sequence[str]) -> list[Compared]:
        labels = [f"{self._backend}@{version}" for version in (base, new)]
        overrides = [*self._overrides, override("grid.backend", labels), "compare.base=auto"]
        overrides += ["compare.question=regressions", *narrowed]
        config = compose(overrides, self._catalog)
        name = self._name_of_step(config)
        stored = None if self._fresh else self._earlier_results(name)
        stored = stored or self._measure([*overrides, f"name={name}"], labels)
        self._setups |= stored.setups
        base_side, new_side = (
            [cell for cell in stored.cells if cell.backend == backend] for backend in as_journaled(labels)
        )
        return compare(pair_up(base_side, new_side), policy_for(config.compare))

    def _name_of_step(self, config: Config) -> str:
        """After its settings, so that the same command finds it again."""
        settings = as_journaled([config, backend_settings(self._backend, config, self._catalog)])
        text = json.dumps(msgspec.to_builtins(settings), sort_keys=True)
        return "bisect-" + hashlib.sha256(text.encode()).hexdigest()[:12]

    def _earlier_results(self, name: str) -> SweepResults | None:
        store = locate_store(self._config.output_dir)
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
        return stored

    def _measure(self, overrides: list[str], labels: list[str]) -> SweepResults:
        plan = plan_for(overrides, self._catalog)
        refuse_unrunnable(plan)
        ending = run_sweep(plan, overrides, self._catalog, purpose="bisect")
        self._on_step(ending)
        if isinstance(ending.stop, KeyboardInterrupt):
            raise KeyboardInterrupt
        if ending.stop or not ending.in_mlflow:
            raise UsageError(
                f"the sweep of {' and '.join(labels)} did not finish; run this command again to resume"
            )
        return ending.stored


def _round_s(pair: Compared) -> float:
    base = pair.base
    if not (base and base.requests and base.request_throughput):
        return 0.0
    return base.requests / base.request_throughput
