"""Runs the new backend with some suspects put back, on the one cell that regressed."""

import hashlib
import math
from collections.abc import Sequence
from typing import Any

import msgspec

from orchestrator.analysis.restoring import restored
from orchestrator.config.compose import override
from orchestrator.inputs.backends import backend_settings
from orchestrator.inputs.revisions import Pin
from orchestrator.records.config import BackendConfig
from orchestrator.records.suspect import Suspect
from orchestrator.records.verdict import Compared, Judgement
from orchestrator.store.journal import as_journaled
from orchestrator.workflows.steps import Steps

MOST_SEARCH_LAUNCHES = 8  # a wrong turn costs only time, as the end is confirmed
LEAST_NOISE_PCT = 0.5
Restored = Sequence[Suspect] | None  # none of them is the new backend itself; None is the base


class Trials:
    def __init__(self, base: str, new: str, steps: Steps, regression: Compared) -> None:
        self._base, self._new, self._steps, self._regression = base, new, steps, regression
        self.symptom = regression.regressed[0]
        both = [
            *steps.overrides,
            override("grid.backend", [base, new]),
            "compare.base=auto",
            "search.budget_s=null",
        ]
        plan = steps.plan(both)
        self.config = plan.config
        at_its_settings = [
            cell.setup
            for cell in plan.cells
            if as_journaled(cell.setup.settings) == (regression.cell.settings or {})
        ]
        resolved = {setup.backend_name: setup.backend for setup in at_its_settings}
        self.base_backend, self.new_backend = resolved[base], resolved[new]
        # A trial's label keeps the version, so its settings are those from before that was resolved.
        self._new_settings = backend_settings(new.partition("@")[0], plan.config, steps.catalog)

    def starts(self, suspects: Sequence[Suspect]) -> bool:
        labels, overrides = self._sweep_of([suspects], 1)
        _, (cell,) = self._steps.measure(labels, [*overrides, "launches=1", "rounds=1"])
        return cell.status == "ok"

    def against(
        self,
        reference: Restored,
        others: Sequence[Restored],
        share_to_tell: float,
        is_confirmation: bool = False,
    ) -> list[Judgement | None]:
        """Each of the others against the reference, in the symptom's metric. None if one did not run."""
        labels, overrides = self._sweep_of([reference, *others], share_to_tell, is_confirmation)
        if not is_confirmation:
            overrides += self._for_a_search()
        return [self._figure(pair) for pair in self._steps.compare(labels, overrides)]

    def without_any(self, suspects: Sequence[Suspect], share_to_tell: float) -> Judgement | None:
        """The new backend, against itself with all these put back."""
        return self.against(suspects, [[]], share_to_tell)[0] if suspects else None

    def still_regresses(self, suspects: Sequence[Suspect], share_to_tell: float) -> bool:
        """Against the base, in new launches."""
        (found,) = self.against(None, [suspects], share_to_tell, is_confirmation=True)
        return bool(found and found.verdict == "regressed")

    def is_like_base(self, suspects: Sequence[Suspect], is_confirmation: bool = False) -> bool:
        (pair,) = self._steps.compare(*self._sweep_of([None, suspects], 1, is_confirmation))
        return bool(pair.new and pair.new.status == "ok" and not pair.regressed)

    def profiles(self) -> Compared:
        labels, overrides = self._sweep_of([None, []], 1)
        (pair,) = self._steps.compare(labels, [*overrides, "launches=1", "rounds=1", "compare.profile=true"])
        return pair

    def _for_a_search(self) -> list[str]:
        """A step that knows the noise of the first need not learn it again, and so stops sooner."""
        sides = (self._regression.base, self._regression.new)
        launches = min((side.launches or 1) for side in sides if side)
        noise_pct = round(max((self.symptom.error_pct or 0) * math.sqrt(launches / 2), LEAST_NOISE_PCT), 2)
        max_launches = min(MOST_SEARCH_LAUNCHES, self.config.compare.max_launches)
        return [
            f"compare.noise_pct.{self.symptom.metric}={noise_pct}",
            f"compare.max_launches={max_launches}",
        ]

    def _figure(self, pair: Compared) -> Judgement | None:
        figures = (found for found in pair.judgements if found.change_pct is not None)
        return next((found for found in figures if found.metric == self.symptom.metric), None)

    def _sweep_of(
        self, backends: Sequence[Restored], share_to_tell: float, is_confirmation: bool = False
    ) -> tuple[list[str], list[str]]:
        """Its labels, and its overrides."""
        overrides = [
            *self._steps.narrowed(self._regression, self.symptom, share_to_tell),
            "compare.profile=false",
        ]
        if is_confirmation:
            overrides.append(self._steps.afresh())
        labels = []
        for suspects in backends:
            if not suspects:
                labels.append(self._base if suspects is None else self._new)
                continue
            settings = _as_settings(restored(self._new_settings, self.base_backend, suspects))
            name = f"restored-{hashlib.sha256(msgspec.json.encode(settings, order='sorted')).hexdigest()[:6]}"
            _, at, version = self._new.partition("@")
            labels.append(name + at + version)
            self._steps.pins[labels[-1]] = self._steps.pins.get(self._new, Pin())
            overrides.append(override(f"backends.{name}", settings))
        return labels, overrides


def _as_settings(backend: BackendConfig) -> dict[str, Any]:
    """As a sweep file would give them."""
    settings: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(backend))
    if backend.lender:
        settings["lender"] = _as_settings(backend.lender)
    return {name: value for name, value in settings.items() if value not in (None, [], {})}
