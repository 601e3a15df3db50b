"""Follows each cell and metric across sweeps."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from statistics import geometric_mean

from msgspec import Struct

from orchestrator.analysis.change_points import change_points, noise_between_points
from orchestrator.analysis.identity import position_across_sweeps, why_different
from orchestrator.analysis.judge import judge_failure, share_of_tests
from orchestrator.analysis.noise import Noise, logarithms, noise_of, pooled, pooled_over_launches
from orchestrator.analysis.policy import SPEED_METRICS, Policy
from orchestrator.records.result import BACKEND, CellResult
from orchestrator.records.series import Change, Run, Series
from orchestrator.records.sweep import Sweep

POINTS_IN_FIRST_LEVEL = 3


class _Track(Struct):
    """One cell across sweeps."""

    runs: list[Run]
    failure: Run | None = None
    is_failure_accepted: bool = False

    def runs_with(self, metric: str) -> list[Run]:
        return [run for run in self.runs if metric in run.result.per_launch]

    def values(self, metric: str) -> list[float]:
        return [geometric_mean(run.result.per_launch[metric]) for run in self.runs_with(metric)]


def histories(sweeps: Sequence[tuple[Sweep, Sequence[CellResult]]], policy: Policy) -> list[Series]:
    """One for each cell and metric. `sweeps` come oldest first, each with its cells."""
    followed = []
    for track in _tracks(sweeps):
        newest = track.runs[-1].result
        followed += [(track, metric) for metric in policy.metrics_for(newest, newest.per_launch)]
    figures = Counter(metric in SPEED_METRICS for _, metric in followed)
    noises = defaultdict(list)
    for track, metric in followed:
        newest = track.runs[-1].result
        noises[newest.hardware, metric].append(
            (newest.launch_group, noise_between_points(track.values(metric)))
        )
    of_all = {key: pooled_over_launches(found) for key, found in noises.items()}
    return [
        _series(
            track,
            metric,
            policy,
            share_of_tests(figures, metric),
            of_all[track.runs[-1].result.hardware, metric],
        )
        for track, metric in followed
    ]


def _tracks(sweeps: Sequence[tuple[Sweep, Sequence[CellResult]]]) -> list[_Track]:
    baseline_number = _baseline_numbers([sweep for sweep, _ in sweeps])
    at_position: dict[Hashable, list[_Track]] = defaultdict(list)
    last_on_side: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for number, (sweep, results) in enumerate(sweeps):
        is_accepted = number <= baseline_number.get(sweep.name, -1)
        side_of = _sides(results, last_on_side[sweep.name])
        for result in results:
            tracks = at_position[sweep.name, side_of[result.backend], position_across_sweeps(result)]
            _add(Run(sweep, result, is_accepted), tracks)
    return [track for tracks in at_position.values() for track in tracks]


def _baseline_numbers(sweeps: Sequence[Sweep]) -> dict[str, int]:
    """By name: the place in `sweeps` of the one that was accepted last."""
    accepted = sorted((sweep.accepted, number) for number, sweep in enumerate(sweeps) if sweep.accepted)
    return {sweeps[number].name: number for _, number in accepted}


def _sides(results: Sequence[CellResult], last_on_side: dict[str, list[str]]) -> dict[str, int]:
    """The two sides of an A/B are two series. A backend keeps its side, and a new version takes a free one.

    `last_on_side` has, for each family, the backend that each side had last. It is brought up to date.
    """
    families = {result.backend: result.backend_family for result in results}
    sides = {}
    for backend, family in reversed(families.items()):
        backends = last_on_side[family]
        if backend not in backends:
            free = [side for side, last in enumerate(backends) if last not in families]
            if free:
                backends[free[0]] = backend
            else:
                backends.append(backend)
        sides[backend] = backends.index(backend)
    return sides


def _add(run: Run, tracks: list[_Track]) -> None:
    """To the track of the same cell. Other conditions start a new one. The last to have run goes last."""
    result = run.result
    same = [track for track in tracks if not why_different(track.runs[-1].result, result, along=BACKEND)]
    track = same[-1] if same else None
    if track and judge_failure(track.runs[-1].result, result):
        track.is_failure_accepted |= run.is_accepted
        track.failure = None if track.is_failure_accepted else run
        return
    if result.status != "ok":
        return

    for other in tracks:  # it works again on this hardware, if with other weights
        if other.runs[-1].result.hardware == result.hardware:
            other.failure, other.is_failure_accepted = None, False
    if track:
        track.runs.append(run)
        tracks.sort(key=lambda other: other is track)
    else:
        tracks.append(_Track([run]))


def _series(track: _Track, metric: str, policy: Policy, tests: float, of_all: Noise) -> Series:
    runs, values = track.runs_with(metric), track.values(metric)
    # The part up to the baseline is searched apart, so that an accepted change stays accepted.
    baseline = max(0, sum(run.is_accepted for run in runs) - 1)
    accepted = _changes(runs[: baseline + 1], values[: baseline + 1], metric, policy, tests, of_all)
    since = _changes(runs[baseline:], values[baseline:], metric, policy, tests, of_all)
    net_pct = 100 * (math.prod(1 + change.change_pct / 100 for change in since) - 1)
    rule = policy.rules[metric]
    has_regressed = rule.loss_pct(net_pct) > rule.threshold_pct
    newest_pct = 100 * (values[-1] / _first_level(values[baseline:]) - 1)
    return Series(
        metric=metric,
        runs=runs,
        values=values,
        changes=accepted + since,
        has_regressed=has_regressed,
        is_unsettled_loss=not has_regressed and rule.loss_pct(newest_pct) > rule.threshold_pct,
        failure=track.failure,
    )


def _first_level(values: list[float]) -> float:
    """Of the first few points, without the newest."""
    return geometric_mean(values[:-1][:POINTS_IN_FIRST_LEVEL] or values)


def _changes(
    runs: list[Run], values: list[float], metric: str, policy: Policy, tests: float, of_all: Noise
) -> list[Change]:
    if 100 * (max(values) / min(values) - 1) <= policy.rules[metric].threshold_pct:
        return []  # most series end here, which saves the search
    results = [run.result for run in runs]
    # A sweep is one point, and no more certain than its own rounds or launches make it.
    launches = [result.per_launch[metric] for result in results]
    noise_pct = 100 * pooled(noise_of(logarithms(of_one_sweep)) for of_one_sweep in launches).deviation
    launch_errors_pct = [noise_pct / math.sqrt(len(of_one_sweep)) for of_one_sweep in launches]
    round_errors = [result.round_error_pct.get(metric, 0) for result in results]
    errors_pct = list(map(max, launch_errors_pct, round_errors))
    return [
        Change(
            kind=point.kind,
            first=runs[point.first],
            last=runs[point.last],
            change_pct=point.judgement.change_pct or 0.0,
            verdict=point.judgement.verdict,
            is_accepted=runs[point.last].is_accepted,
        )
        for point in change_points(metric, values, policy.rules[metric], tests, errors_pct, of_all)
    ]
