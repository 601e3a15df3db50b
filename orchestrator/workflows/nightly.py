"""One night: the newest versions, the sweep, the comparison, and the check before an alarm."""

import math
import time
from collections.abc import Mapping, Sequence

from orchestrator.analysis.judge import compare
from orchestrator.analysis.pairing import pair_up
from orchestrator.analysis.policy import policy_for
from orchestrator.analysis.stopping import LEAST_LAUNCHES_FOR_ALARM
from orchestrator.config.catalog import Catalog
from orchestrator.config.compose import narrowed_to, override
from orchestrator.errors import EXIT_INCOMPLETE, EXIT_INTERRUPTED, EXIT_REGRESSION, Stopped, UsageError
from orchestrator.inputs.revisions import Pin, pinned, pins_of
from orchestrator.records.config import Config
from orchestrator.records.result import CellResult
from orchestrator.records.sweep import CONFIRM_PREFIX, Purpose, SetupDescription, SweepResults
from orchestrator.records.verdict import Compared, Pair
from orchestrator.report.explanation import sentences
from orchestrator.report.summary import troubles
from orchestrator.report.verdicts import as_markdown
from orchestrator.store.journal import overrides_as_journaled
from orchestrator.store.location import Store
from orchestrator.store.tracking import Tracker
from orchestrator.text import REDACTED, counted, escaped
from orchestrator.workflows.baseline import accept
from orchestrator.workflows.ending import Ending
from orchestrator.workflows.explain import explain
from orchestrator.workflows.planning import plan_for, refuse_unrunnable
from orchestrator.workflows.steps import Steps, cheapest_regression
from orchestrator.workflows.suspects import label_with_version, suspects, unwatched
from orchestrator.workflows.sweep import run_sweep
from orchestrator.workflows.versions import newest_versions, versioned_backend

PRUNE_AFTER_DAYS = 14
SHOWN_FAILURES = 10
_HEADLINES = {
    0: "no regression",
    EXIT_INCOMPLETE: "needs a look",
    EXIT_REGRESSION: "regression confirmed",
    EXIT_INTERRUPTED: "interrupted",
}


class Night:
    def __init__(self, config: Config, overrides: list[str], catalog: Catalog, store: Store) -> None:
        self._config, self._given, self._catalog = config, overrides, catalog
        self._overrides = ["compare.compression=false", *overrides]  # a night asks only what got slower
        self._began_s, self._policy = time.monotonic(), policy_for(config.compare)
        self._tracker = Tracker(store, create=True)
        self._plan = plan_for(self._overrides, catalog)
        self._pins: dict[str, Pin] = {}
        self._paragraphs: list[str] = []
        self._codes: list[int] = []

    def run(self) -> tuple[str, int]:
        """The summary in Markdown, and the exit code."""
        accepted = self._tracker.baseline(self._config.name)
        baseline = accepted and self._tracker.results(accepted)
        newest = newest_versions(self._plan, self._catalog)
        for note in newest.notes:
            self._tell(note)
        tonight = self._sweep(newest.overrides + self._pruning(baseline or SweepResults([])))
        stored, sweep_id = tonight.stored, tonight.journal.sweep_id
        backends = ", ".join(dict.fromkeys(map(label_with_version, stored.cells)))
        ok = sum(result.status == "ok" for result in stored.cells)
        self._tell(
            f"Sweep {sweep_id} measured {ok} of {len(stored.cells)} cells on {backends}. {stored.gpu_time}."
        )
        self._tell_failures(stored.cells)
        self._end_of(tonight)
        if tonight.compared:
            self._paragraphs.append(as_markdown(tonight.compared, stored.setups, "Within tonight's sweep"))
            self._explain(tonight.compared, stored.setups)
        if accepted and baseline:
            self._against(accepted.id, baseline, tonight)
        elif tonight.exit_code == 0:
            accept(self._tracker.find_sweep(sweep_id), self._tracker, self._config.output_dir)
            self._tell("No sweep was accepted before, so this one is now the baseline.")
        else:
            self._tell("There is no baseline yet. The first night without a failure will become it.")
        code = max(self._codes)
        if code in (EXIT_INCOMPLETE, EXIT_REGRESSION) and not tonight.stop:
            self._tell(f"To make tonight the baseline: python -m orchestrator history --accept {sweep_id}")
        title = f"## Nightly {escaped(self._config.name)}: {_HEADLINES[code]}"
        return "\n\n".join([title, *self._paragraphs]) + "\n", code

    def _pruning(self, baseline: SweepResults) -> list[str]:
        """The baseline's environments stay: a check needs them, perhaps on a node without a network."""
        keep = set(self._config.prune.keep)
        for name, _, version in {label_with_version(result).partition("@") for result in baseline.cells}:
            backend = versioned_backend(name, self._config, self._catalog)
            if backend:
                keep.add(f"{backend.kind}@{version}")
        days = self._config.prune.after_days or PRUNE_AFTER_DAYS
        return [override("prune.after_days", days), override("prune.keep", sorted(keep))]

    def _against(self, baseline_id: str, baseline: SweepResults, tonight: Ending) -> None:
        compared = compare(pair_up(baseline.cells, tonight.stored.cells), self._policy)
        suspected = suspects(compared)
        for pairs in suspected.values():
            if EXIT_INTERRUPTED not in self._codes:
                self._confirm(pairs, compared, baseline)
        gaps = unwatched(compared)
        if gaps:
            self._needs_a_look(
                f"{counted(len(gaps), 'cell')} cannot be compared with the baseline: {gaps[0]}."
            )
        title = f"Tonight against the baseline {baseline_id}"
        if suspected:
            title += ", before any check"
        self._paragraphs.append(as_markdown(compared, baseline.setups | tonight.stored.setups, title))

    def _confirm(
        self, pairs: Sequence[Compared], whole_grid: Sequence[Compared], baseline: SweepResults
    ) -> None:
        """Relaunches the suspected cells: with the baseline's version in turn, if that can be had."""
        bases, news = [pair.base for pair in pairs if pair.base], [pair.new for pair in pairs if pair.new]
        old, new = label_with_version(bases[0]), news[0].backend
        name, _, version = old.partition("@")
        alternates = bool(
            old != new
            and version
            and REDACTED not in version
            and versioned_backend(name, self._config, self._catalog)
        )
        overrides = [
            *narrowed_to(self._config, news),
            override("name", CONFIRM_PREFIX + self._config.name),
            override("grid.backend", [old, new] if alternates else [new]),
            override("quality.probe", any(result.probe_answers for result in bases)),
            f"launches={'auto' if alternates else LEAST_LAUNCHES_FOR_ALARM}",
            "search.budget_s=null",
            "compare.base=auto",
            "compare.question=regressions",
        ]
        try:
            self._refuse_if_out_of_time()
            check = self._sweep(overrides, "confirm")
        except (UsageError, Stopped) as error:
            self._needs_a_look(f"{new} looks worse than the baseline, but could not be checked: {error}")
            return
        again = [result for result in check.stored.cells if result.backend == new]
        to_baseline = self._to_baseline(
            [pair for pair in pair_up(baseline.cells, again) if all(pair)], whole_grid
        )
        verdicts = check.compared if alternates else to_baseline
        how = f"{old} and {new} in turn on one device" if alternates else f"{new} again, against the baseline"
        title = f"Check of {how}, in sweep {check.journal.sweep_id}"
        self._paragraphs.append(as_markdown(verdicts, baseline.setups | check.stored.setups, title))
        self._end_of(check)
        if any(pair.regressed for pair in verdicts):
            self._codes.append(EXIT_REGRESSION)
            if alternates:
                self._explain(check.compared, check.stored.setups)
        elif not verdicts or unwatched(verdicts) or suspects(verdicts):
            self._needs_a_look("The check neither confirms the loss nor rules it out.")
        elif any(pair.regressed for pair in to_baseline):
            self._needs_a_look(
                "Both versions are now worse than the baseline, so the machine or the settings have changed."
            )

    def _to_baseline(self, pairs: Sequence[Pair], whole_grid: Sequence[Compared]) -> list[Compared]:
        """These were picked from the whole grid, by the same baseline, so all of it counts against chance."""
        checked = {id(base) for base, _ in pairs}
        others = [(pair.base, pair.new) for pair in whole_grid if id(pair.base) not in checked]
        return compare([*pairs, *others], self._policy)[: len(pairs)]

    def _explain(self, compared: Sequence[Compared], setups: Mapping[str, SetupDescription]) -> None:
        regression = cheapest_regression(compared)
        if not (regression and regression.base and regression.new) or EXIT_INTERRUPTED in self._codes:
            return
        steps = Steps(
            "explain",
            self._overrides,
            self._catalog,
            fresh=True,
            began_s=self._began_s,
            setups=dict(setups),
            pins=self._pins,
        )
        try:
            self._refuse_if_out_of_time()
            explanation = explain(regression.base.backend, regression.new.backend, steps, [regression])
        except (UsageError, Stopped) as error:
            self._tell(f"The regression is not explained: {error}")
        except KeyboardInterrupt:
            self._codes.append(EXIT_INTERRUPTED)
        else:
            sweep_arguments = [*self._catalog.as_arguments(), *overrides_as_journaled(self._given)]
            self._tell(" ".join(sentences(explanation, sweep_arguments)))

    def _refuse_if_out_of_time(self) -> None:
        if time.monotonic() - self._began_s > (self._config.timeouts.sweep_s or math.inf):
            raise Stopped("the time budget is used up")

    def _sweep(self, overrides: list[str], purpose: Purpose = "sweep") -> Ending:
        overrides = [*self._overrides, *overrides]
        with pinned(self._pins):  # a branch may move between the sweep and its check
            plan = plan_for(overrides, self._catalog, self._plan.hardware)
        self._pins = pins_of(plan) | self._pins
        refuse_unrunnable(plan)
        return run_sweep(plan, overrides, self._catalog, self._began_s, purpose)

    def _needs_a_look(self, why: str) -> None:
        self._codes.append(EXIT_INCOMPLETE)
        self._tell(why)

    def _end_of(self, ending: Ending) -> None:
        self._codes.append(ending.exit_code)
        for line in ending.unfinished:
            self._tell(line)

    def _tell_failures(self, results: Sequence[CellResult]) -> None:
        lines = troubles([result for result in results if result.is_broken or result.retries])
        if len(lines) > SHOWN_FAILURES:
            lines[SHOWN_FAILURES:] = [f"and {len(lines) - SHOWN_FAILURES} more"]
        if lines:
            self._paragraphs.append("\n".join(f"- {escaped(line)}" for line in lines))

    def _tell(self, text: str) -> None:
        self._paragraphs.append(escaped(text))
