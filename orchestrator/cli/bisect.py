"""Find the first version with a regression. Run the same command again to resume."""

import hashlib
import json
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from typing import Any

import msgspec

from orchestrator.analysis.bisection import Mark, bounds, next_position
from orchestrator.analysis.comparison import STATUS, Compared, Judgement, compare, fails_through_the_engine
from orchestrator.analysis.pairing import pair_up
from orchestrator.analysis.policy import QUALITY, policy_for
from orchestrator.analysis.statistics import RULES
from orchestrator.cli.arguments import Arguments, Parser
from orchestrator.cli.comparison_output import print_comparison
from orchestrator.config.compose import compose, narrowed_to, override
from orchestrator.errors import EXIT_REGRESSION, UsageError
from orchestrator.plan.backends import backend_settings
from orchestrator.plan.sources import versions_between
from orchestrator.redaction import Redactor
from orchestrator.results.setups import Described
from orchestrator.results.store import BISECT_PREFIX, locate_store
from orchestrator.text import as_text


def main(argv: list[str]) -> int:
    parser = Parser("bisect", __doc__)
    parser.add_argument("good", metavar="GOOD", help="such as vllm@0.8.3, or vllm@COMMIT")
    parser.add_argument("bad", metavar="BAD", help="a later version of the same backend")
    parser.add_argument(
        "--versions", help="those between, oldest first, with commas (default: all releases or commits)"
    )
    parser.add_argument(
        "--fresh", action="store_true", help="measure again what an earlier run of this command did"
    )
    arguments = parser.parse(argv)
    (name, _, good), (other_name, _, bad) = arguments.good.partition("@"), arguments.bad.partition("@")
    if name != other_name or not good or not bad or good == bad:
        raise UsageError("GOOD and BAD must be two versions of one backend, as in vllm@0.8.3 vllm@0.8.5")
    steps = _Steps(arguments, name)
    versions = [good, *_between(arguments, steps, name, good, bad), bad]

    ends = steps.compare(good, bad, [])
    if not (regressed := [pair for pair in ends if pair.regressed]):
        print_comparison(ends, steps.setups, "table")
        undecided = any(
            j.verdict in ("inconclusive", "incomparable") and j.metric in (STATUS, *RULES) and not j.no_worse
            for pair in ends
            for j in pair.judgements
        )
        print(
            "Nothing to bisect: "
            + ("a regression is neither shown nor ruled out." if undecided else "no cell regressed.")
        )
        return int(undecided)
    cheapest = min(regressed, key=_round_s)
    symptom = cheapest.regressed[0]
    narrowed = steps.narrowed(cheapest, symptom)
    marks: dict[int, Mark] = {0: "good", len(versions) - 1: "bad"}
    while (position := next_position(marks)) is not None:
        (pair,) = steps.compare(good, versions[position], narrowed)
        marks[position] = _mark(pair, symptom)
        print(f"bisect: {as_text(versions[position])} is {marks[position]}", file=sys.stderr)

    last_good, first_bad = bounds(marks)
    # One wrong turn under noise would blame an innocent version, so measure the two neighbours afresh.
    (pair,) = (
        steps.compare(versions[last_good], versions[first_bad], narrowed) if len(versions) > 2 else [cheapest]
    )
    print_comparison([pair], steps.setups, "table")
    suspects = ", ".join(f"{name}@{as_text(version)}" for version in versions[last_good + 1 : first_bad + 1])
    if not pair.regressed:
        print(
            f"The search ended at {suspects}, but against the version before, that is not "
            f"confirmed. The loss may be gradual."
        )
    elif first_bad - last_good > 1:
        print(f"The first bad version is one of {suspects}; all but the last could not be measured.")
    else:
        print(f"The first bad version is {suspects}")
    return EXIT_REGRESSION


def _between(arguments: Arguments, steps: "_Steps", name: str, good: str, bad: str) -> list[str]:
    if arguments.versions is None:
        with tempfile.TemporaryDirectory() as scratch_dir:
            return versions_between(
                backend_settings(name, steps.config, arguments.catalog), good, bad, scratch_dir
            )
    listed = [version.removeprefix(f"{name}@") for version in arguments.versions.replace(",", " ").split()]
    return listed[
        listed.index(good) + 1 if good in listed else 0 : listed.index(bad) if bad in listed else None
    ]


def _round_s(pair: Compared) -> float:
    return float(pair.base["requests"] / pair.base["request_throughput"]) if pair.base else 0


def _mark(pair: Compared, symptom: Judgement) -> Mark:
    if not (pair.base and pair.new) or pair.base["status"] != "ok":
        return "skipped"
    if symptom.change_pct is None:  # the regression is that the cell fails
        return "bad" if pair.regressed else "good" if pair.new["status"] == "ok" else "skipped"
    found = next(
        (j for j in pair.judgements if j.metric == symptom.metric and j.change_pct is not None), None
    )
    if not found:
        return "skipped"
    # Whichever of the two known levels is nearer, which also settles what stayed inconclusive.
    return "bad" if (found.change_pct or 0) / symptom.change_pct > 0.5 else "good"


class _Steps:
    """Each step is a sweep of its own, named after its settings. So MLflow is all the state there is."""

    def __init__(self, arguments: Arguments, backend: str) -> None:
        self._arguments, self._backend = arguments, backend
        self.config = arguments.config()
        self.setups: dict[str, Described] = {}

    def narrowed(self, pair: Compared, symptom: Judgement) -> list[str]:
        """Overrides that leave one cell, and stop as soon as a version is told from half the loss."""
        overrides = narrowed_to(self.config, [pair.base or {}])
        # A version that this machine cannot run must fail and be stepped around, not end the search.
        overrides.append(override("skip_checks", [*self.config.skip_checks, "driver", "toolkit", "glibc"]))
        if symptom.metric in RULES and symptom.change_pct:
            threshold_pct = max(
                abs(symptom.change_pct) / 2,
                policy_for(self.config.compare).rules[symptom.metric].threshold_pct,
            )
            overrides += [
                override("compare.metrics", [symptom.metric]),
                "quality.probe=false",
                "quality.tasks=[]",
            ]
            return [*overrides, override(f"compare.thresholds_pct.{symptom.metric}", threshold_pct)]
        return [
            *overrides,
            "launches=1",
            *([] if symptom.metric in (STATUS, "max_rate") else [f"compare.metrics=[{QUALITY}]"]),
        ]

    def compare(self, base: str, new: str, narrowed: Sequence[str]) -> list[Compared]:
        labels = [f"{self._backend}@{version}" for version in (base, new)]
        overrides = [*self._arguments.overrides, override("grid.backend", labels), "compare.base=auto"]
        overrides += ["compare.question=regressions", *narrowed]
        config = compose(overrides, self._arguments.catalog)
        identity: Any = [
            Redactor(settings := msgspec.to_builtins(config)).data(settings),
            msgspec.to_builtins(backend_settings(self._backend, config, self._arguments.catalog)),
        ]
        name = BISECT_PREFIX + hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:12]
        found = None if self._arguments.fresh else self._results(name)
        # A failed install or a lost worker may have been a passing fault.
        if found is None or any(
            row["status"] in ("failed", "invalid") and not fails_through_the_engine(row) for row in found
        ):
            folder = ["--config-dir", self._arguments.config_dir] if self._arguments.config_dir else []
            command = [sys.executable, "-m", "orchestrator", *folder, *overrides, f"name={name}"]
            with subprocess.Popen(command, stdout=sys.stderr) as sweep:
                try:
                    sweep.wait()
                finally:
                    sweep.terminate()  # on Ctrl-C, it must end its own runs before we go
                    sweep.wait()
            if sweep.returncode not in (0, 1, EXIT_REGRESSION) or (found := self._results(name)) is None:
                raise UsageError(
                    f"the sweep of {' and '.join(labels)} did not finish; run this command again to resume"
                )
        sides = ([row for row in found if row["backend"] == label] for label in labels)
        return compare(pair_up(*sides), policy_for(config.compare))

    def _results(self, name: str) -> list[dict[str, Any]] | None:
        if (store := locate_store(self.config.output_dir)).absent:
            return None
        from orchestrator.results.tracking import Tracker

        tracker = Tracker(store, create=False)
        ended = (
            s
            for s in tracker.sweeps(side_sweeps=True)
            if s["name"] == name and s["status"] in ("finished", "failed")
        )
        if not (sweep := next(ended, None)):
            return None
        stored = tracker.results(sweep)
        self.setups |= stored.setups
        return stored.cells
