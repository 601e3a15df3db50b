"""What the journal holds, in the form that `next_work` needs. A first run is a resume from an empty one."""

from collections import defaultdict
from collections.abc import Callable, Collection

from msgspec.structs import replace

from orchestrator.analysis.recall import with_recall
from orchestrator.errors import UsageError
from orchestrator.plan.measured import ATTAINMENT, Measured
from orchestrator.plan.next_work import missing_repeats, next_work
from orchestrator.records.config import Revision
from orchestrator.records.failure import ENGINE_CAUSES, Cause
from orchestrator.records.measurement import Identified, Measurement, Outcome
from orchestrator.records.plan import PROFILE_REPEAT, Launch, Plan, Setup, device_request
from orchestrator.store.journal import Journal, as_journaled
from orchestrator.store.reproduce import recipe_for

# Takes a final cell: its index, the repeats that the journal holds, and those whose first attempt was lost.
OnFinal = Callable[[int, list[int], list[int]], None]


class Ledger:
    def __init__(self, plan: Plan, journal: Journal) -> None:
        self._plan, self.journal = plan, journal
        self._group_of = {cell.index: group for group in plan.groups for cell in group.cells}
        self._planned = journal.header().cells if plan.is_sequential else []
        self._started: set[tuple[int, int]] = set()  # (group, repeat)
        self._measured = Measured()
        self._final: set[int] = set()
        self._open: set[int] = set()  # measured, but perhaps not for the last time
        self._on_final: OnFinal | None = None
        self._earlier: dict[str, set[str]] = defaultdict(set)  # what measured the cells before this run
        self._failed_outside_the_engine = False
        self.devices: dict[str, str] = {}  # by device request
        self.profiles: dict[int, Measurement] = {}
        self.torn: list[str] = []
        for entry in journal.entries():
            if not entry.measurement:
                self.torn.append(entry.file_name)
            elif not _deserves_another_run(entry.measurement):
                self._note(entry.measurement, entry.is_lost)
                self._remember(plan.cells[entry.measurement.cell].setup, entry.measurement)

    def publish_to(self, on_final: OnFinal) -> None:
        self._on_final = on_final
        self.work()

    def work(self, under_way: Collection[tuple[int, int]] = ()) -> list[Launch]:
        missing = missing_repeats(self._plan, self._measured, under_way)
        # What is learnt of the noise elsewhere can open a settled pair again.
        self._final -= missing.keys()
        for index in sorted(self._open - missing.keys()):
            self._finalize(index)
        return next_work(self._plan, self._measured, missing, under_way)

    def open_groups(self) -> list[Launch]:
        """Those that may be launched yet."""
        groups = self._plan.groups
        if self._plan.config.compare.profile:
            return list(groups)
        return [group for group in groups if any(cell.index not in self._final for cell in group.cells)]

    @property
    def cells_done(self) -> int:
        return len(self._final)

    @property
    def is_done(self) -> bool:
        return not self._failed_outside_the_engine and not self.work()

    def record(self, outcome: Outcome) -> str | None:
        """Returns what became of it, or None if it was not needed."""
        measurement = outcome.measurement
        index, repeat = measurement.cell, measurement.repeat
        is_profile = repeat == PROFILE_REPEAT
        has_fixed_launches = self._plan.cells[index].interim_checks == 1
        is_closed = index in self._measured.broken or (has_fixed_launches and index in self._final)
        if not is_profile and (is_closed or repeat in self._repeats(index)):
            return None
        is_lost = outcome.is_transient and (index, repeat) not in self._measured.retried
        recipe = recipe_for(self._plan.cells[index], self._plan.config, self._group_of[index].context_tokens)
        self.journal.record(replace(outcome, measurement=replace(measurement, recipe=recipe)), is_lost)
        self._note(measurement, is_lost)
        if is_lost:
            return "will be tried once more"

        self._failed_outside_the_engine |= _deserves_another_run(measurement)
        is_whole = has_fixed_launches and len(self._repeats(index)) == self._plan.repeats
        if not is_profile and (is_whole or measurement.status != "ok"):
            self._finalize(index)
        return measurement.status

    def finalize_the_rest(self) -> None:
        """Skipped cells, and those that an interruption left, are results too."""
        for cell in self._plan.cells:
            if cell.index not in self._final:
                self._finalize(cell.index)

    def refuse_changes(self, now: Identified) -> None:
        setup = next(group.setup for group in self._plan.groups if group.group == now.group)
        for what, value in _what_measured(setup, now).items():
            if what in self._earlier and value not in self._earlier[what]:
                raise UsageError(
                    f"{what} was {min(self._earlier[what])} and is now {value}, and one sweep cannot mix "
                    "the two; put it back, or run the sweep afresh"
                )

    def _remember(self, setup: Setup, measurement: Measurement) -> None:
        if measurement.status == "failed":  # a start that failed may be why the engine was changed
            return
        facts = measurement.facts
        identified = Identified(
            self._group_of[measurement.cell].group, facts, measurement.provenance.packages
        )
        for what, value in _what_measured(setup, identified).items():
            self._earlier[what].add(value)
        if facts.device:
            self.devices[device_request(setup.gpus, setup.gpu_type)] = facts.device

    def _note(self, measurement: Measurement, is_lost: bool) -> None:
        measured, index, repeat = self._measured, measurement.cell, measurement.repeat
        if is_lost:
            measured.retried.add((index, repeat))
            self._note_time(measurement)
        elif repeat == PROFILE_REPEAT:
            measured.profiled.add(index)
            self.profiles[index] = measurement
        elif measurement.status == "ok":
            self._open.add(index)
            needs_figures = self._plan.cells[index].interim_checks > 1  # to decide when to stop
            figures = measurement.figures | {ATTAINMENT: measurement.attainment or 0}
            measured.figures.setdefault(index, {})[repeat] = figures if needs_figures else {}
            if needs_figures:
                facts = measurement.facts
                answers = measured.answers.setdefault(index, [])
                answers += [replace(answer, likeliest=[]) for answer in measurement.answers]
                known = replace(self._planned[index], hardware=facts.hardware, device=facts.device)
                measured.known[index] = with_recall(known, answers)
                self._note_time(measurement)
        else:
            self._open.add(index)
            measured.broken[index] = repeat
            self._note_time(measurement)

    def _note_time(self, measurement: Measurement) -> None:
        group, repeat = self._group_of[measurement.cell], measurement.repeat
        spent_s = self._measured.spent_s.setdefault(group.family, {})
        taken_s = measurement.warmup_s + measurement.measuring_s
        if (group.group, repeat) not in self._started:
            self._started.add((group.group, repeat))
            taken_s += measurement.facts.ready_s or measurement.failed_start_s
        spent_s[repeat] = spent_s.get(repeat, 0) + taken_s * (group.setup.gpus or 1)
        asking_s = self._measured.asking_s.setdefault(group.family, {})
        asking_s[repeat] = asking_s.get(repeat, 0) + measurement.quality_s * (group.setup.gpus or 1)

    def _repeats(self, index: int) -> list[int]:
        repeats = list(self._measured.figures.get(index, ()))
        if index in self._measured.broken:
            repeats.append(self._measured.broken[index])
        return sorted(repeats)

    def _finalize(self, index: int) -> None:
        if self._on_final:
            self._final.add(index)
            self._open.discard(index)
            repeats = self._repeats(index)
            retried = [repeat for repeat in repeats if (index, repeat) in self._measured.retried]
            self._on_final(index, repeats, retried)


def _deserves_another_run(measurement: Measurement) -> bool:
    """A failed install or a lost worker says nothing about the cell, so a resume counts it as missing."""
    if measurement.status == "invalid":
        return measurement.cause in (Cause.ACCESS_REFUSED, Cause.UNREACHABLE, Cause.CLOCK_SET)
    return measurement.status == "failed" and measurement.cause not in ENGINE_CAUSES


def _what_measured(setup: Setup, identified: Identified) -> dict[str, str]:
    """What must stay the same throughout a sweep, each under words that name it."""
    identified = as_journaled(identified)
    facts = identified.facts
    backend, model = f"backend '{setup.backend_name}'", f"{setup.model.name} kv={setup.kv_name}"
    devices = f"{setup.gpus or 1} x {device_request(setup.gpus, setup.gpu_type)}"
    if setup.backend.url:
        devices = "endpoints"
    settings = f" at {setup.settings}" if setup.settings else ""
    found = {
        f"the hardware for {devices}": facts.hardware,
        f"the version of {backend}": facts.backend_version,
        f"the code of {backend}": facts.commit and str(Revision(facts.commit, facts.uncommitted_changes)),
        f"the weights of {model} on {backend}": facts.weights,
        f"the attention kernel of {model} on {backend}{settings} with {devices}": facts.attention_backend,
        **{f"{package} in {backend}": version for package, version in identified.packages.items()},
    }
    return {what: value for what, value in found.items() if value}
