"""Warms up and measures one cell on a running server."""

import time
from collections.abc import Generator

import pyarrow as pa
import pyarrow.compute as pc

from orchestrator.analysis.metrics import duration_s, meeting_limits, throughputs
from orchestrator.analysis.validity import client_lag, why_invalid
from orchestrator.engines.base import EngineSample
from orchestrator.load.schedule import schedule, warmup
from orchestrator.load.table import as_warmup
from orchestrator.records.failure import Failure
from orchestrator.records.measurement import Activity, Measurement, Sample
from orchestrator.records.plan import Cell, Item
from orchestrator.worker import rate_search
from orchestrator.worker.bench import Bench
from orchestrator.worker.rounds import first_measured
from orchestrator.worker.sampler import longest_idle_s

ATTEMPTS = 3  # at a round in which the client lags, which is mostly a passing burst of other work
NEW_PROMPTS = 10**7  # past any round's number
SAMPLES_PER_ROUND = 8
MIN_SAMPLE_INTERVAL_S, MAX_SAMPLE_INTERVAL_S = 0.05, 1.0
WARMUP_SAMPLE_INTERVAL_S = 0.02  # at first: the length of a round is not known yet
WARMUP_SCRAPE_SHARE, MEASURED_SCRAPE_SHARE = 0.05, 0.005


class _RequestsFailed(Exception):
    pass


class CellRun:
    def __init__(self, bench: Bench, cell: Cell) -> None:
        self._bench, self._cell, self._workload = bench, cell, cell.workload
        self._deadline_s = time.monotonic() + bench.config.timeouts.cell_s
        self._prompter = bench.prompter(cell, self._deadline_s)
        self._tables: list[pa.Table] = []
        self._samples: list[Sample] = []
        self.failures: list[Failure] = []  # of the requests of its last round
        self._last_read = bench.sampler.read()
        self._counters: list[tuple[EngineSample, EngineSample]] = []  # before and after each round
        self._rounds_s: list[float] = []  # by the wall clock
        self._search_s = 0.0
        self._trials: list[rate_search.Trial] = []
        self._sample_interval_s = WARMUP_SAMPLE_INTERVAL_S

    def run(self) -> Generator[Activity, None, tuple[Measurement, pa.Table]]:
        """Yields what it is about to do. Stops at the first round in which a request fails."""
        rate = self._workload.rate
        try:
            items = self._items(None if rate == "search" else rate)
            yield from self._round(warmup(self._cell.load, items), "warming up")
            if rate == "search":
                best_rate = yield from self._search_rate(items)
                items = self._items(best_rate)
                self._search_s = sum(self._rounds_s[1:])
            last_unmeasured = len(self._tables) - 1
            speeds = [_speed(self._tables[-1], items)]
            while (first := first_measured(speeds, self._bench.config.rounds)) is None:
                table = yield from self._round(items, f"round {len(speeds)}")
                speeds.append(_speed(table, items))
            return self._result(last_unmeasured + first)
        except _RequestsFailed:
            return self._result(len(self._tables) - 1)

    def _items(self, rate: float | None) -> list[Item]:
        return schedule(self._cell.load, self._bench.config.seed, rate)

    def _search_rate(self, all_at_once: list[Item]) -> Generator[Activity, None, float]:
        table = yield from self._round(all_at_once, "finding the capacity")
        capacity = throughputs(table).request_throughput
        while rate := rate_search.next_rate(capacity, self._trials):
            table = yield from self._round(self._items(rate), f"trying {rate:.3g} requests/s")
            good = meeting_limits(table, self._workload.limits_ms)
            passed = good >= self._workload.min_attainment * len(table)
            self._trials.append(rate_search.Trial(rate, passed, pc.mean(table["e2el_ms"]).as_py() / 1e3))
        return rate_search.best_rate(self._trials) or self._trials[-1].rate

    def _round(self, items: list[Item], doing: str) -> Generator[Activity, None, pa.Table]:
        yield Activity(doing, self._cell.index)
        bench, number, started_s = self._bench, len(self._tables), time.monotonic()
        scrape_share = MEASURED_SCRAPE_SHARE if number else WARMUP_SCRAPE_SHARE
        for attempt in range(ATTEMPTS if number else 1):  # a second warm-up would not be cold
            requests, before = self._prompter.requests(items, number + attempt * NEW_PROMPTS), self._last_read
            with bench.sampler.during(number, self._sample_interval_s, scrape_share) as taken:
                sent = bench.send(requests, self._workload.concurrency, number, self._deadline_s)
            self._last_read = bench.sampler.read()
            table, self.failures = sent.requests, sent.failures
            lagged = not self.failures and client_lag(table)
            if not lagged:
                break
        self._tables.append(table)
        self._rounds_s.append(time.monotonic() - started_s)
        self._samples += taken
        self._counters.append((before, self._last_read))
        # A client that lagged must not steer the search to a lower rate.
        if self.failures or (lagged and number and self._workload.rate == "search"):
            raise _RequestsFailed
        interval_s = duration_s(table) / SAMPLES_PER_ROUND
        self._sample_interval_s = min(max(interval_s, MIN_SAMPLE_INTERVAL_S), MAX_SAMPLE_INTERVAL_S)
        return table

    def _result(self, first: int) -> tuple[Measurement, pa.Table]:
        requests = pa.concat_tables([*map(as_warmup, self._tables[:first]), *self._tables[first:]])

        def increase(counter: str) -> float | None:
            pairs = [
                (getattr(before, counter), getattr(after, counter))
                for before, after in self._counters[first:]
            ]
            known = all(None not in pair and pair[1] >= pair[0] for pair in pairs)
            return sum(after - before for before, after in pairs) if known else None

        cached_tokens, queued = _whole(increase("cached_tokens_total")), increase("queued_total")
        invalid = why_invalid(requests, self.failures, cached_tokens)
        max_rate = rate_search.best_rate(self._trials)
        measurement = Measurement(
            cell=self._cell.index,
            repeat=self._bench.repeat,
            status="invalid" if invalid else "ok",
            cause=invalid.cause if invalid else None,
            reason=invalid.reason if invalid else None,
            note=rate_search.caveat(self._trials) if self._trials and not invalid else None,
            prompt_format="text" if self._prompter.text else "token ids",
            max_rate=max_rate,
            warmup_s=sum(self._rounds_s[:first]) - self._search_s,
            measuring_s=sum(self._rounds_s[first:]) + self._search_s,
            mean_queue_ms=1e3 * (increase("queue_s_total") or 0) / queued if queued else None,
            preemptions=_whole(increase("preemptions_total")),
            cached_tokens=cached_tokens,
            gpu_idle_s=longest_idle_s(
                self._samples, open_loop=bool(self._workload.rate or self._workload.trace)
            ),
            samples=[
                sample
                for sample in self._samples
                if sample.round >= first or (sample.round == 0 and not self._trials)
            ],
        )
        return measurement, requests


def _speed(table: pa.Table, items: list[Item]) -> float:
    """In open loop, throughput only repeats the offered rate, so latency must show a cold engine."""
    if items[0].due_s is None:
        return throughputs(table).output_throughput
    return float(1 / pc.mean(table["e2el_ms"]).as_py())


def _whole(count: float | None) -> int | None:
    return None if count is None else int(count)
