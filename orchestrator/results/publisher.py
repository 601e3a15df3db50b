"""Copies settled cells from the journal to MLflow, on a thread, so that no GPU waits for MLflow."""

import time
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

import msgspec
from msgspec import Struct

from orchestrator.analysis.conclusions import conclusions
from orchestrator.analysis.findings import annotate
from orchestrator.analysis.naming import short_names
from orchestrator.analysis.policy import policy_for
from orchestrator.errors import one_line
from orchestrator.plan.records import Plan
from orchestrator.redaction import Redactor
from orchestrator.results.fields import Row, cell_params, is_fine, planned_row, shown_settings
from orchestrator.results.journal import Journal
from orchestrator.results.records import Measurement, Sample, Stored, from_parquet, to_parquet
from orchestrator.results.reproduce import reproduce_script
from orchestrator.results.run_format import amendable, tags_of
from orchestrator.results.setups import Described, describe_setup
from orchestrator.results.summary import MAX_REASON_CHARS, summarize
from orchestrator.results.timelines import timelines
from orchestrator.results.tracking import CellRun, Tracker

RETRY_S = 5


class _Entry(Struct, frozen=True):
    """A cell as MLflow gets it."""

    params: Row
    samples: list[Sample]
    files: dict[str, bytes]
    finished_ms: int  # of its last launch; with their count, this tells whether a run is up to date
    launches: int


class Publisher:
    def __init__(
        self,
        plan: Plan,
        journal: Journal,
        tracker: Tracker,
        parent_id: str,
        redactor: Redactor,
        say: Callable[[str], None],
    ) -> None:
        self._plan, self._journal, self._tracker, self._parent_id = plan, journal, tracker, parent_id
        self._redactor, self._say = redactor, say
        self._context_tokens = {
            c.index: launch.context_tokens for launch in plan.groups for c in launch.cells
        }
        self._thread = ThreadPoolExecutor(1)
        self._tasks: deque[Future[None]] = deque()
        self._backlog: dict[int, tuple[list[int], list[int]]] = {}
        self._runs: dict[int, CellRun] | None = None  # None: MLflow must be asked what it holds
        self._retry_at_s, self._is_down = 0.0, False
        self._rows = [planned_row(cell) | shown_settings(cell, redactor) for cell in plan.cells]
        self._names = redactor.data(short_names(self._rows))  # MLflow's list shows few characters
        self._setups: dict[str, Described] = {}

    def submit(self, index: int, repeats: list[int], retried: list[int]) -> None:
        while self._tasks and self._tasks[0].done():
            self._tasks.popleft().result()
        if repeats or self._plan.cells[index].skip_reason:  # a cell that never ran gets its run on `resume`
            self._tasks.append(self._thread.submit(self._publish, index, repeats, retried))

    def close(self, profiles: Mapping[int, Measurement], stopped: bool) -> tuple[Stored, bool]:
        """Adds what needs every cell, and ends the parent run. Also returns whether MLflow has it all."""
        while self._tasks:
            self._tasks.popleft().result()
        self._thread.shutdown()
        rows = self._rows
        for index, found in profiles.items():
            rows[index]["kernel_shares"] = found.kernel_shares
            if found.reason:
                rows[index]["note"] = f"not profiled: {found.reason[:300]}"
        plan, config = self._plan, self._plan.config
        stored = Stored(
            cells=rows,
            setups=self._setups,
            conclusions=conclusions(annotate(rows), policy_for(config.compare)),
            gpu_time=self._journal.gpu_time(),
            pairs=[*plan.pairs, *plan.unlike_pairs],
            compare=self._redactor.data(msgspec.to_builtins(config.compare)),
            gpu_hour_price=config.gpu_hour_price,
            timelines=timelines(rows, self._journal),
        )
        status = "KILLED" if stopped else "FINISHED" if is_fine(rows) else "FAILED"
        give_up_s = time.monotonic() + self._plan.config.timeouts.mlflow_s
        while not self._attempt(lambda: self._end(stored, status)):
            if (left_s := give_up_s - time.monotonic()) <= 0:
                return stored, False
            time.sleep(min(RETRY_S, left_s))
        return stored, True

    def abort(self) -> None:
        """For a sweep that is refused halfway, or broken."""
        self._thread.shutdown(cancel_futures=True)
        with suppress(Exception):
            self._tracker.abandon(self._parent_id)

    def _publish(self, index: int, repeats: list[int], retried: list[int]) -> None:
        self._rows[index], entry = self._read(index, repeats, retried)
        self._backlog[index] = repeats, retried
        if time.monotonic() >= self._retry_at_s:
            self._attempt(lambda: self._catch_up({index: entry}))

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

    def _catch_up(self, at_hand: dict[int, _Entry]) -> None:
        if self._runs is None:
            self._runs = self._tracker.cell_runs(self._parent_id)
        for index, launches in list(self._backlog.items()):
            entry, row = at_hand.get(index) or self._read(index, *launches)[1], self._rows[index]
            source, run = f"{entry.launches}/{entry.finished_ms}", self._runs.get(index)
            if run and run.source != source:  # MLflow cannot take a figure back, so the run is replaced
                self._tracker.retire(run.id)
            if not run or run.source != source:
                run_id = self._tracker.start_cell(
                    self._parent_id, self._journal.sweep_id, index, self._names[index], entry.params, source
                )
                run = CellRun(run_id, source, None)
            if run.amendable is None:
                self._tracker.finish_cell(
                    run.id, entry.params, row, entry.samples, entry.files, entry.finished_ms
                )
                run = CellRun(run.id, source, amendable(tags_of(row), row))
            self._runs[index] = run
            del self._backlog[index]

    def _end(self, stored: Stored, status: str) -> None:
        self._catch_up({})
        for index, run in list((self._runs or {}).items()):
            if self._rows[index]["status"] == "planned":  # its entry was torn, or it is to be tried again
                self._tracker.retire(run.id)
            else:
                self._tracker.amend_cell(run.id, self._rows[index], run.amendable or {})
        self._tracker.end_sweep(self._parent_id, status, stored)

    def _read(self, index: int, repeats: list[int], retried: list[int]) -> tuple[Row, _Entry]:
        cell = self._plan.cells[index]
        params = self._redactor.data(cell_params(cell))
        if not repeats:
            return self._rows[index], _Entry(params, [], {}, 0, 0)
        outcomes = [self._journal.read(index, repeat) for repeat in repeats]
        lost = [self._journal.read(index, repeat, lost=True) for repeat in retried]
        measurements, requests = [outcome.measurement for outcome in outcomes], from_parquet(outcomes)
        row = summarize(cell, measurements, requests) | params | {"retries": len(lost)}
        row["backend_version"] = self._redactor.data(row["backend_version"])  # it may be a wheel's URL
        if lost and row["status"] == "ok":
            retry = f"measured at the second attempt; in the first, {lost[0].measurement.reason}"
            row["note"] = "; ".join(filter(None, [row["note"], retry[:MAX_REASON_CHARS]]))
        row["setup_id"], described = describe_setup(measurements[-1].provenance)
        self._setups.setdefault(row["setup_id"], described)
        script = reproduce_script(cell, self._plan.config, self._context_tokens[index], self._redactor)
        files = {
            "reproduce.sh": script.encode(),
            "engine.log": "".join(outcome.engine_log for outcome in outcomes).encode(),
            "lost-attempts.log": "".join(outcome.engine_log for outcome in lost).encode(),
            "provenance.json": msgspec.json.format(msgspec.json.encode([m.provenance for m in measurements])),
            "requests.parquet": b"" if requests is None else to_parquet(requests),
        }
        return row, _Entry(
            params,
            [sample for measurement in measurements for sample in measurement.samples],
            {name: content for name, content in files.items() if content},
            int(1000 * max(measurement.finished_s for measurement in measurements)),
            len(measurements),
        )
