"""Finds the first version with a regression."""

import tempfile
from collections.abc import Sequence

from msgspec import Struct

from orchestrator.analysis.bisection import Mark, bounds, mark_of, next_position
from orchestrator.config.compose import compose
from orchestrator.inputs.backends import backend_settings
from orchestrator.records.sweep import SetupDescription
from orchestrator.records.verdict import Compared
from orchestrator.terminal import say
from orchestrator.text import as_text
from orchestrator.worker.releases import versions_between
from orchestrator.workflows.steps import Steps, cheapest_regression


class Search(Struct, frozen=True, kw_only=True):
    compared: list[Compared]  # the two neighbours at which it ended, or else the two ends
    setups: dict[str, SetupDescription]
    suspects: list[str]  # more than one if some could not be measured; none if the ends do not differ

    @property
    def has_regressed(self) -> bool:
        return any(pair.regressed for pair in self.compared)


class Bisection:
    def __init__(self, backend: str, steps: Steps) -> None:
        self._backend, self._steps = backend, steps

    def versions_between(self, good: str, bad: str) -> list[str]:
        catalog = self._steps.catalog
        backend = backend_settings(self._backend, compose(self._steps.overrides, catalog), catalog)
        with tempfile.TemporaryDirectory() as scratch_dir:
            return versions_between(backend, good, bad, scratch_dir)

    def search(self, versions: list[str]) -> Search:
        """From the good version to the bad one."""
        good, bad, setups = versions[0], versions[-1], self._steps.setups
        ends = self._compare(good, bad, [])
        cheapest = cheapest_regression(ends)
        if not cheapest:
            return Search(compared=ends, setups=setups, suspects=[])

        symptom = cheapest.regressed[0]
        narrowed = self._steps.narrowed(cheapest, symptom, share_to_tell=0.5)
        marks: dict[int, Mark] = {0: "good", len(versions) - 1: "bad"}
        while (position := next_position(marks)) is not None:
            (pair,) = self._compare(good, versions[position], narrowed)
            marks[position] = mark_of(pair, symptom)
            say(f"bisect: {as_text(versions[position])} is {marks[position]}")

        last_good, first_bad = bounds(marks)
        neighbours = [cheapest]
        if len(versions) > 2:  # one wrong mark under noise would blame an innocent version
            neighbours = self._compare(
                versions[last_good], versions[first_bad], [*narrowed, self._steps.afresh()]
            )
        return Search(compared=neighbours, setups=setups, suspects=versions[last_good + 1 : first_bad + 1])

    def _compare(self, base: str, new: str, narrowed: Sequence[str]) -> list[Compared]:
        return self._steps.compare([f"{self._backend}@{version}" for version in (base, new)], narrowed)
