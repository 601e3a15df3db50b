"""What the journal holds, in the form that `next_work` needs. A first run is a resume from an empty one."""

from collections import defaultdict
from collections.abc import Callable, Container

from msgspec.structs import replace

from orchestrator.analysis.comparison import fails_through_the_engine
from orchestrator.cluster.devices import ask_of
from orchestrator.errors import UsageError
from orchestrator.plan.next_work import Results, missing_repeats, next_work
from orchestrator.plan.records import PROFILE_REPEAT, Launch, Plan, Setup
from orchestrator.redaction import Redactor
from orchestrator.results.journal import Journal
from orchestrator.results.records import Identified, LaunchFacts, Measurement, Outcome

# Takes a final cell: its index, the repeats that the journal holds, and those whose first attempt was lost.
OnSettled = Callable[[int, list[int], list[int]], None]


class Ledger:
    def __init__(self, plan: Plan, journal: Journal, redactor: Redactor) -> None:
        self._plan, self.journal, self._redactor = plan, journal, redactor
        self._results, self._settled = Results(), set[int]()
        self._unsettled: set[int] = set()  # measured, but perhaps not for the last time
        self._on_settled: OnSettled | None = None
        self._earlier: dict[str, set[str]] = defaultdict(set)  # what measured the cells before this run
        self._failed_outside_the_engine = False
        self.devices: dict[str, str] = {}
        self.profiles: dict[int, Measurement] = {}
        self.torn: list[str] = []
        for name, measurement, lost in journal.entries():
            if not measurement:
                self.torn.append(name)
            elif not _deserves_another_run(measurement):
                self._note(measurement, lost)
                self._remember(plan.cells[measurement.cell].setup, measurement)

    def publish_to(self, on_settled: OnSettled) -> None:
        self._on_settled = on_settled
        self.work()

    def work(self, under_way: Container[tuple[int, int]] = ()) -> list[Launch]:
        missing = missing_repeats(self._plan, self._results)
        for index in sorted(self._unsettled - missing.keys()):
            self._settle(index)
        return next_work(self._plan, self._results, missing, under_way)

    def open_groups(self) -> list[Launch]:
        """Those that may be launched yet."""
        if self._plan.config.compare.profile:
            return list(self._plan.groups)
        return [g for g in self._plan.groups if any(cell.index not in self._settled for cell in g.cells)]

    @property
    def cells_settled(self) -> int:
        return len(self._settled)

    @property
    def is_done(self) -> bool:
        return not self._failed_outside_the_engine and not self.work()

    def record(self, outcome: Outcome) -> str | None:
        """Returns what became of it, or None if it was not needed."""
        results, measurement = self._results, outcome.measurement
        index, repeat = measurement.cell, measurement.repeat
        if repeat != PROFILE_REPEAT and (index in self._settled or repeat in self._repeats(index)):
            return None
        lost = outcome.may_pass and (index, repeat) not in results.retried
        measurement = replace(measurement, reason=self._redactor.data(measurement.reason))
        self.journal.record(replace(outcome, measurement=measurement), lost)
        self._note(measurement, lost)
        if lost:
            return "will be tried once more"
        self._failed_outside_the_engine |= _deserves_another_run(measurement)
        is_whole = self._plan.cells[index].looks == 1 and len(self._repeats(index)) == self._plan.repeats
        if repeat != PROFILE_REPEAT and (is_whole or measurement.status != "ok"):
            self._settle(index)
        return measurement.status

    def settle_the_rest(self) -> None:
        """Skipped cells, and those that an interruption left, are results too."""
        for cell in self._plan.cells:
            if cell.index not in self._settled:
                self._settle(cell.index)

    def refuse_changes(self, setup: Setup, now: Identified) -> None:
        for what, value in _identity(
            setup, now.facts, self._redactor.data(now.packages), self._redactor
        ).items():
            if what in self._earlier and value not in self._earlier[what]:
                raise UsageError(
                    f"{what} was {min(self._earlier[what])} and is now {value}, and one sweep cannot mix "
                    "the two; put it back, or run the sweep afresh"
                )

    def _remember(self, setup: Setup, measurement: Measurement) -> None:
        if measurement.status != "failed":  # a start that failed may be why the engine was changed
            facts, packages = measurement.facts, measurement.provenance.get("packages", {})
            for what, value in _identity(setup, facts, packages, self._redactor).items():
                self._earlier[what].add(value)
            if facts.device:
                self.devices[ask_of(setup.gpus, setup.gpu_type)] = facts.device

    def _note(self, measurement: Measurement, lost: bool) -> None:
        results, index, repeat = self._results, measurement.cell, measurement.repeat
        if lost:
            results.retried.add((index, repeat))
        elif repeat == PROFILE_REPEAT:
            results.profiled.add(index)
            self.profiles[index] = measurement
        else:
            self._unsettled.add(index)
            if measurement.status == "ok":  # only a comparison needs the figures
                is_compared = self._plan.cells[index].looks > 1
                results.figures.setdefault(index, {})[repeat] = measurement.figures if is_compared else {}
            else:
                results.spoiled[index] = repeat

    def _repeats(self, index: int) -> list[int]:
        spoiled = self._results.spoiled
        return sorted(
            [*self._results.figures.get(index, ()), *([spoiled[index]] if index in spoiled else [])]
        )

    def _settle(self, index: int) -> None:
        if self._on_settled:
            self._settled.add(index)
            self._unsettled.discard(index)
            repeats = self._repeats(index)
            self._on_settled(index, repeats, [n for n in repeats if (index, n) in self._results.retried])


def _deserves_another_run(measurement: Measurement) -> bool:
    """A failed install or a lost worker says nothing about the cell, so a resume counts it as missing."""
    return measurement.status == "failed" and not fails_through_the_engine(
        {"status": "failed", "reason": measurement.reason}
    )


def _identity(
    setup: Setup, facts: LaunchFacts, packages: dict[str, str], redactor: Redactor
) -> dict[str, str]:
    backend, model = f"backend '{setup.backend_name}'", f"{setup.model.name} kv={setup.kv_name}"
    ask = "endpoints" if setup.backend.url else f"{setup.gpus or 1} x {ask_of(setup.gpus, setup.gpu_type)}"
    found = {
        f"the hardware for {ask}": facts.hardware,
        f"the version of {backend}": facts.backend_version and redactor.text(facts.backend_version),
        f"the weights of {model} on {backend}": facts.weights,
        f"the attention kernel of {model} on {backend} with {ask}": facts.attention_backend,
        **{f"{package} in {backend}": version for package, version in packages.items()},
    }
    return {what: value for what, value in found.items() if value}
