"""Follows each cell and metric across sweeps."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from statistics import geometric_mean
from typing import Literal

from msgspec import Struct

from orchestrator.analysis.change_points import change_points
from orchestrator.analysis.identity import position_across_versions, why_different
from orchestrator.analysis.judge import judge_status
from orchestrator.analysis.policy import Policy, at_least_as_noisy
from orchestrator.analysis.statistics import pooled_noise_pct
from orchestrator.records.result import BACKEND, CellResult
from orchestrator.records.sweep import Sweep
from orchestrator.records.verdict import Verdict


class Run(Struct, frozen=True):
    """One cell in one sweep."""

    sweep: Sweep
    result: CellResult
    is_accepted: bool  # its sweep is the baseline of its name, or came before that


class Change(Struct, frozen=True, kw_only=True):
    kind: Literal["step", "drift"]
    first: Run
    last: Run
    change_pct: float
    verdict: Verdict
    is_accepted: bool


class Series(Struct, frozen=True, kw_only=True):
    metric: str
    runs: list[Run]  # oldest first
    values: list[float]  # one for each run: the geometric mean of its launches
    changes: list[Change]
    has_regressed: bool  # since the baseline, all changes taken together
    failure: Run | None  # since the baseline, through the engine, with no success after it

    @property
    def newest(self) -> Run:
        return self.runs[-1]

    @property
    def failure_text(self) -> str | None:
        return f"{self.failure.sweep.id}: {self.failure.result.reason}" if self.failure else None


class _Track(Struct):
    """One cell across sweeps."""

    runs: list[Run]
    failure: Run | None = None


def histories(sweeps: Sequence[tuple[Sweep, Sequence[CellResult]]], policy: Policy) -> list[Series]:
    """One for each cell and metric. `sweeps` come oldest first, each with its cells."""
    followed = []
    for track in _tracks(sweeps):
        newest = track.runs[-1].result
        followed += [(track, metric) for metric in policy.metrics_for(newest.rate, newest.per_launch)]
    return [_series(track, metric, policy, len(followed)) for track, metric in followed]


def _tracks(sweeps: Sequence[tuple[Sweep, Sequence[CellResult]]]) -> list[_Track]:
    baseline_number = _baseline_numbers([sweep for sweep, _ in sweeps])
    at_position: dict[Hashable, list[_Track]] = defaultdict(list)
    for number, (sweep, results) in enumerate(sweeps):
        is_accepted = number <= baseline_number.get(sweep.name, -1)
        side_of = _sides(results)
        for result in results:
            tracks = at_position[sweep.name, side_of[result.backend], position_across_versions(result)]
            _add(Run(sweep, result, is_accepted), tracks)
    return [track for tracks in at_position.values() for track in tracks]


def _baseline_numbers(sweeps: Sequence[Sweep]) -> dict[str, int]:
    """By name: the place in `sweeps` of the one that was accepted last."""
    accepted = sorted((sweep.accepted, number) for number, sweep in enumerate(sweeps) if sweep.accepted)
    return {sweeps[number].name: number for _, number in accepted}


def _sides(results: Sequence[CellResult]) -> dict[str, int]:
    """The two sides of an A/B are two series. They are numbered from the last version of each backend."""
    families = {result.backend: result.backend_family for result in results}
    later_versions = Counter[str]()
    sides = {}
    for backend, family in reversed(families.items()):
        sides[backend] = later_versions[family]
        later_versions[family] += 1
    return sides


def _add(run: Run, tracks: list[_Track]) -> None:
    """To the track of the same cell. Other conditions start a new one."""
    result = run.result
    same = [track for track in tracks if not why_different(track.runs[-1].result, result, along=BACKEND)]
    track = same[-1] if same else None
    if result.status == "ok" and track:
        track.runs.append(run)
        track.failure = None
    elif result.status == "ok":
        tracks.append(_Track([run]))
    elif track and judge_status(track.runs[-1].result, result).verdict == "regressed":
        track.failure = None if run.is_accepted else run


def _series(track: _Track, metric: str, policy: Policy, tests: int) -> Series:
    runs = [run for run in track.runs if metric in run.result.per_launch]
    values = [geometric_mean(run.result.per_launch[metric]) for run in runs]
    # The part up to the baseline is searched apart, so that an accepted change stays accepted.
    baseline = max(0, sum(run.is_accepted for run in runs) - 1)
    accepted = _changes(runs[: baseline + 1], values[: baseline + 1], metric, policy, tests)
    since = _changes(runs[baseline:], values[baseline:], metric, policy, tests)
    net_pct = 100 * (math.prod(1 + change.change_pct / 100 for change in since) - 1)
    rule = policy.rules[metric]
    return Series(
        metric=metric,
        runs=runs,
        values=values,
        changes=accepted + since,
        has_regressed=rule.loss_pct(net_pct) > rule.threshold_pct,
        failure=track.failure,
    )


def _changes(runs: list[Run], values: list[float], metric: str, policy: Policy, tests: int) -> list[Change]:
    if 100 * (max(values) / min(values) - 1) <= policy.rules[metric].threshold_pct:
        return []  # most series end here, which saves the search
    results = [run.result for run in runs]
    # A sweep is one point, and no more certain than its own rounds or launches make it.
    launches = [result.per_launch[metric] for result in results]
    noise_pct = pooled_noise_pct(launches)
    launch_errors_pct = [noise_pct / math.sqrt(len(of_one_sweep)) for of_one_sweep in launches]
    rule = at_least_as_noisy(policy.rule_for(metric, *results), launch_errors_pct)
    interim_checks = max(result.interim_checks or 1 for result in results)
    return [
        Change(
            kind=point.kind,
            first=runs[point.first],
            last=runs[point.last],
            change_pct=point.judgement.change_pct or 0.0,
            verdict=point.judgement.verdict,
            is_accepted=runs[point.last].is_accepted,
        )
        for point in change_points(metric, values, rule, tests * interim_checks)
    ]
