"""Compares what two names stand for: a sweep, a backend, the baseline, or another tool's files."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from orchestrator.analysis.history import histories
from orchestrator.analysis.judge import compare
from orchestrator.analysis.pairing import pair_up
from orchestrator.analysis.policy import Policy, own_policy, policy_for
from orchestrator.config.compose import typed_compare_keys
from orchestrator.errors import UsageError, unknown
from orchestrator.records.config import Compare
from orchestrator.records.result import CellResult
from orchestrator.records.series import Series
from orchestrator.records.sweep import SetupDescription, Sweep, SweepResults
from orchestrator.records.verdict import Compared
from orchestrator.store.foreign import read_results
from orchestrator.terminal import say

if TYPE_CHECKING:
    from orchestrator.store.tracking import Tracker

BASELINE = "baseline"
_NEWEST = ("latest", "previous")


class Comparison(Struct, frozen=True):
    compared: list[Compared]
    setups: dict[str, SetupDescription]


class _Side(Struct, frozen=True):
    results: list[CellResult]
    sweep: Sweep | None = None  # that they are from
    stored: SweepResults = SweepResults([])


def compare_names(
    base: str, new: str, overrides: Sequence[str], given: Compare, open_tracker: Callable[[], "Tracker"]
) -> Comparison:
    """MLflow is slow to open, and two files do not need it."""
    policy_for(given)  # a mistake is named before anything is read
    finder = _Finder(open_tracker)
    new_side = finder.side(new, other=base, name=None)
    base_side = finder.side(base, other=new, name=new_side.sweep.name if new_side.sweep else None)
    policy = own_policy(new_side.stored, given, typed_compare_keys(overrides))
    pairs = pair_up(base_side.results, new_side.results)
    compared = _as_their_sweep_judged(base, new, new_side.stored, policy)
    if compared:
        pairs = [pair for pair in pairs if not all(pair)]  # only the cells that one side lacks are left
    compared += compare(pairs, policy)
    return Comparison(compared, new_side.stored.setups | base_side.stored.setups)


def history_of(
    tracker: "Tracker", name: str | None, overrides: Sequence[str], given: Compare
) -> list[Series]:
    """The sweeps of each name are judged by the settings of their newest."""
    by_name = defaultdict(list)
    for sweep in reversed(tracker.sweeps(name)):
        by_name[sweep.name].append(sweep)
    history = []
    for sweeps in by_name.values():
        stored = [tracker.results(sweep) for sweep in sweeps]
        policy = own_policy(stored[-1], given, typed_compare_keys(overrides))
        history += histories([(sweep, its.cells) for sweep, its in zip(sweeps, stored, strict=True)], policy)
    return history


def _as_their_sweep_judged(base: str, new: str, stored: SweepResults, policy: Policy) -> list[Compared]:
    """Two backends that a sweep compared among others get the verdicts that they got there."""
    pairs = stored.paired_cells
    if not any((before.backend, after.backend) == (base, new) for before, after in pairs):
        pairs = [(after, before) for before, after in pairs]  # they may be named the other way round
    is_theirs = [(before.backend, after.backend) == (base, new) for before, after in pairs]
    if all(is_theirs) or not any(is_theirs):
        return []
    return list(compress(compare(pairs, policy), is_theirs))


class _Finder:
    def __init__(self, open_tracker: Callable[[], "Tracker"]) -> None:
        self._open_tracker = open_tracker

    @cached_property
    def _tracker(self) -> "Tracker":
        return self._open_tracker()

    def side(self, reference: str, other: str, name: str | None) -> _Side:
        """`name` is that of the sweeps whose baseline is meant."""
        path = Path(reference).expanduser()
        if reference not in _NEWEST and path.exists() and not self._is_backend(path, reference):
            results, remarks = read_results(path)
            for line in remarks:
                say(line)
            return _Side(results)
        looks_like_a_path = "/" in reference or path.suffix.lower() in (".json", ".jsonl", ".txt")
        if looks_like_a_path and "@" not in reference:
            raise UsageError(f"there is no file or folder {reference}")

        with_backend = [sweep for sweep in self._tracker.sweeps() if reference in sweep.backends]
        if not with_backend:
            sweep = self._sweep(reference, name)
            stored = self._tracker.results(sweep)
            return _Side(stored.cells, sweep, stored)
        # A sweep that ran both side by side is the better evidence.
        sweep = next((sweep for sweep in with_backend if other in sweep.backends), with_backend[0])
        if path.is_dir():
            say(f"{path} means the backend in sweep {sweep.id}; the folder is ./{path}")
        stored = self._tracker.results(sweep)
        return _Side([result for result in stored.cells if result.backend == reference], sweep, stored)

    def _sweep(self, reference: str, name: str | None) -> Sweep:
        if reference == BASELINE:
            accepted = self._tracker.baseline(name)
            if not accepted:
                raise UsageError("there is no baseline yet; choose one with: history --accept SWEEP")
            return accepted
        if reference in _NEWEST or any(
            reference in (sweep.id, sweep.run_id) for sweep in self._tracker.all_sweeps()
        ):
            return self._tracker.find_sweep(reference)
        known = [word for sweep in self._tracker.sweeps()[:20] for word in (sweep.id, *sweep.backends)]
        raise unknown("sweep, backend or file", reference, {*_NEWEST, *known})

    def _is_backend(self, path: Path, reference: str) -> bool:
        """A folder may be named like a backend, as a checkout of vllm is. `./vllm` means the folder."""
        if "/" in reference or not path.is_dir():
            return False
        try:
            return any(reference in sweep.backends for sweep in self._tracker.sweeps())
        except UsageError:
            return False
