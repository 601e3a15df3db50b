"""Copies final cells from the journal to MLflow, on a thread, so that no GPU waits for MLflow."""

import time
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext, suppress

from msgspec.structs import replace

from orchestrator.analysis.conclusions import with_conclusions
from orchestrator.analysis.drift import with_drifts
from orchestrator.analysis.naming import short_names
from orchestrator.analysis.policy import own_policy
from orchestrator.analysis.setups import describe_setup
from orchestrator.analysis.summary import MAX_REASON_CHARS, summarize, with_note
from orchestrator.load.table import from_parquet, to_parquet
from orchestrator.records.config import Config
from orchestrator.records.failure import Cause
from orchestrator.records.measurement import Answer, Measurement
from orchestrator.records.result import CellResult
from orchestrator.records.sweep import SetupDescription, SweepResults
from orchestrator.store.earlier import with_cause, with_pairs
from orchestrator.store.evidence import Evidence
from orchestrator.store.journal import Journal, as_journaled
from orchestrator.store.run_format import late_values_of
from orchestrator.store.timelines import timelines
from orchestrator.store.tracking import BATCH_CELLS, CellRun, Tracker, in_batches
from orchestrator.text import one_line

RETRY_S = 5


class Publisher:
    """It needs the journal alone, so that MLflow can be filled again without the sweep's files."""

    def __init__(self, journal: Journal, tracker: Tracker, say: Callable[[str], None]) -> None:
        """Opens the parent run, which shows that we can write."""
        self._journal, self._tracker, self._say = journal, tracker, say
        self._header = journal.header()
        self._parent_id = self._open_parent_run()
        self._thread = ThreadPoolExecutor(1)
        self._tasks: deque[Future[None]] = deque()
        self._backlog: dict[int, tuple[list[int], list[int]]] = {}
        self._at_hand: dict[int, Evidence] = {}  # of the backlog's last few cells
        self._submitted, self._taken = 0, 0  # each is counted by one thread
        self._runs: dict[int, CellRun] | None = None  # None: MLflow must be asked what it holds
        self._retry_at_s, self._is_down = 0.0, False
        self._planned = [with_cause(cell) for cell in self._header.cells]
        self._results = list(self._planned)
        self._names = short_names(self._planned)  # MLflow's list shows few characters
        self._setups: dict[str, SetupDescription] = {}
        self._answers: dict[int, list[Answer]] = {}  # of each cell's first launch

    def _open_parent_run(self) -> str:
        header, journal, tracker = self._header, self._journal, self._tracker
        backends = list(dict.fromkeys(cell.backend for cell in header.cells))
        for sweep in tracker.all_sweeps():
            if sweep.id == journal.sweep_id:
                tracker.reopen_sweep(
                    replace(sweep, backends=backends, cells=len(header.cells)), header.config
                )
                return sweep.run_id
        run_id = tracker.start_sweep(
            journal.sweep_id,
            header.name,
            backends,
            len(header.cells),
            journal.purpose(),
            header.config,
            journal.started_ms(),
        )
        tracker.adopt_cells(journal.sweep_id, run_id)
        accepted_s = journal.accepted_s()
        if accepted_s:
            tracker.accept(run_id, accepted_s)
        return run_id

    def submit(self, index: int, repeats: list[int], retried: list[int]) -> None:
        while self._tasks and self._tasks[0].done():
            self._tasks.popleft().result()
        is_yet_to_run = not repeats and self._planned[index].status == "planned"
        if not is_yet_to_run:  # or else it gets its run on `resume`
            self._submitted += 1
            self._tasks.append(self._thread.submit(self._publish, index, repeats, retried))

    def close(
        self, profiles: Mapping[int, Measurement], stopped: bool, config: Config
    ) -> tuple[SweepResults, bool]:
        """Adds what needs every cell, and ends the parent run. Also returns whether MLflow has it all."""
        while self._tasks:
            self._tasks.popleft().result()
        self._thread.shutdown()
        for index, profile in profiles.items():
            self._results[index] = _with_profile(self._results[index], as_journaled(profile))
        header = self._header
        if header.is_search and not stopped:
            self._results = list(map(_as_not_tried, self._results))
        stored = SweepResults(
            cells=with_drifts(self._results, self._answers),
            setups=self._setups,
            gpu_time=self._journal.gpu_time(),
            pairs=header.pairs or [],
            compare=header.config.get("compare", {}),
            gpu_hour_price=config.gpu_hour_price or header.config.get("gpu_hour_price"),
            timelines=timelines(self._results, self._journal),
        )
        if header.pairs is None:
            stored = with_pairs(stored, header.config)
        stored = with_conclusions(stored, own_policy(stored, config.compare))
        self._results = stored.cells

        status = "FINISHED" if stored.is_fine else "FAILED"
        give_up_s = time.monotonic() + config.timeouts.mlflow_s
        while not self._attempt(lambda: self._end(stored, "KILLED" if stopped else status)):
            left_s = give_up_s - time.monotonic()
            if left_s <= 0:
                return stored, False
            time.sleep(min(RETRY_S, left_s))
        return stored, True

    def abort(self) -> None:
        """For a sweep that is refused halfway, or broken."""
        self._thread.shutdown(cancel_futures=True)
        with suppress(Exception):
            self._tracker.abandon(self._parent_id)

    def _publish(self, index: int, repeats: list[int], retried: list[int]) -> None:
        self._results[index], self._at_hand[index] = self._read(index, repeats, retried)
        self._backlog[index] = repeats, retried
        self._taken += 1
        is_next_waiting = self._taken < self._submitted
        if is_next_waiting and len(self._at_hand) < BATCH_CELLS:
            return
        if time.monotonic() >= self._retry_at_s:
            self._attempt(self._catch_up)
        self._at_hand.clear()

    def _attempt(self, write: Callable[[], None]) -> bool:
        try:
            write()
        except Exception as error:  # whatever MLflow's trouble, the cells are on disk and the sweep goes on
            if not self._is_down:
                self._say(f"MLflow takes no results; they wait in the journal: {one_line(error, 200)}")
            # A request may have failed after it took effect.
            self._runs, self._is_down, self._retry_at_s = None, True, time.monotonic() + RETRY_S
            return False
        if self._is_down:
            self._say("MLflow takes results again")
        self._is_down = False
        return True

    def _catch_up(self) -> None:
        if self._runs is None:
            self._runs = self._tracker.cell_runs(self._parent_id)
        runs = self._runs
        for batch in in_batches(list(self._backlog)):
            evidence = {index: self._evidence_of(index) for index in batch}
            # To finish a half-written run logs its figures again, which a transaction does not survive.
            are_all_new = not any(index in runs for index in batch)
            with self._tracker.batch() if are_all_new else nullcontext():
                for index in batch:
                    runs[index] = self._write_cell(index, evidence[index], runs.get(index))
            for index in batch:
                del self._backlog[index]

    def _evidence_of(self, index: int) -> Evidence:
        return self._at_hand.get(index) or self._read(index, *self._backlog[index])[1]

    def _write_cell(self, index: int, evidence: Evidence, run: CellRun | None) -> CellRun:
        tracker, result = self._tracker, self._results[index]
        if run and run.source != evidence.source:  # MLflow cannot take a figure back, so the run is replaced
            tracker.retire(run.id)
            run = None
        if run and run.late_values is not None:
            return run
        if run:
            run_id = run.id
        else:
            sweep_id, name = self._journal.sweep_id, self._names[index]
            run_id = tracker.start_cell(self._parent_id, sweep_id, index, name, result, evidence.source)
        tracker.finish_cell(run_id, result, evidence)
        return CellRun(run_id, evidence.source, late_values_of(result))

    def _end(self, stored: SweepResults, status: str) -> None:
        self._catch_up()
        runs = self._runs or {}
        for batch in in_batches(list(runs)):
            with self._tracker.batch():
                for index in batch:
                    self._settle(runs[index], self._results[index])
        self._tracker.end_sweep(self._parent_id, status, stored)

    def _settle(self, run: CellRun, result: CellResult) -> None:
        if result.status == "planned":  # its entry was torn, or it is to be tried again
            self._tracker.retire(run.id)
        else:
            self._tracker.amend_cell(run.id, result, run.late_values or {})

    def _read(self, index: int, repeats: list[int], retried: list[int]) -> tuple[CellResult, Evidence]:
        if not repeats:
            return self._planned[index], Evidence()
        outcomes = [self._journal.read(index, repeat) for repeat in repeats]
        lost = [self._journal.read(index, repeat, lost=True) for repeat in retried]
        measurements = [outcome.measurement for outcome in outcomes]
        requests = from_parquet(outcomes)
        self._answers[index] = measurements[0].answers

        setup_id, description = describe_setup(measurements[-1].provenance)
        self._setups.setdefault(setup_id, description)
        result = summarize(self._planned[index], measurements, requests)
        result = replace(result, retries=len(lost), setup_id=setup_id)
        if lost and result.status == "ok":
            retry = f"measured at the second attempt; in the first, {lost[0].measurement.reason}"
            result = with_note(result, retry[:MAX_REASON_CHARS])
        return result, Evidence(
            samples=[sample for measurement in measurements for sample in measurement.samples],
            recipe=measurements[-1].recipe,
            engine_log="".join(outcome.engine_log for outcome in outcomes),
            lost_attempts_log="".join(outcome.engine_log for outcome in lost),
            provenance=[measurement.provenance for measurement in measurements],
            requests_parquet=b"" if requests is None else to_parquet(requests),
            finished_ms=int(1000 * max(measurement.finished_s for measurement in measurements)),
        )


def _as_not_tried(result: CellResult) -> CellResult:
    if result.status != "planned":
        return result
    return replace(result, status="skipped", cause=Cause.NOT_TRIED, reason="the search did not try it")


def _with_profile(result: CellResult, profile: Measurement) -> CellResult:
    result = replace(result, kernel_shares=profile.kernel_shares)
    return with_note(result, f"not profiled: {profile.reason[:300]}") if profile.reason else result
