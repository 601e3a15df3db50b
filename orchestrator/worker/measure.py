"""Warms up and measures one cell on a running server."""

import time
from collections.abc import Callable, Generator
from itertools import takewhile
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct
from msgspec.structs import replace

from orchestrator.analysis.buffering import without_unproven_times
from orchestrator.analysis.metrics import can_check, measured, meeting_limits, throughputs
from orchestrator.analysis.validity import client_lag, why_invalid
from orchestrator.engines.base import EngineSample
from orchestrator.load.reply import Request
from orchestrator.load.schedule import schedule, warmup
from orchestrator.load.table import as_steady_state, as_warmup
from orchestrator.records.config import Workload
from orchestrator.records.failure import Cause, Failure
from orchestrator.records.measurement import Activity, Measurement, Sample
from orchestrator.records.plan import Cell, Item
from orchestrator.worker import rate_search
from orchestrator.worker.bench import Bench
from orchestrator.worker.rounds import RoundCounts, first_measured
from orchestrator.worker.sampler import longest_idle_s

ATTEMPTS = 3  # at a round in which the client lags, which is mostly a passing burst of other work
SAMPLES_PER_ROUND = 8
MIN_SAMPLE_INTERVAL_S, MAX_SAMPLE_INTERVAL_S = 0.05, 1.0
WARMUP_SAMPLE_INTERVAL_S = 0.02  # at first: the length of a round is not known yet
WARMUP_SCRAPE_SHARE, MEASURED_SCRAPE_SHARE = 0.05, 0.005


class _RequestsFailed(Exception):
    pass


class _Round(Struct, frozen=True, kw_only=True):
    number: int
    requests: pa.Table
    failures: list[Failure]
    samples: list[Sample]
    before: EngineSample
    after: EngineSample
    taken_s: float  # by the wall clock


class CellRun:
    def __init__(self, bench: Bench, cell: Cell, round_counts: RoundCounts | None = None) -> None:
        """With `round_counts`, it takes its rounds in turn with other engines."""
        self._bench, self._cell, self._load = bench, cell, cell.load
        self._searches_users = cell.workload.concurrency == "search"
        self._most_users = cell.workload.requests or rate_search.MOST_USERS
        self._round_counts = round_counts
        self._deadline_s = time.monotonic() + bench.config.timeouts.cell_s
        self._prompter = bench.prompter(cell, self._deadline_s)
        self._rounds: list[_Round] = []  # every one that was sent
        self._discarded_rounds = 0
        self._last_read = bench.sampler.read()
        self._search_s = 0.0
        self._trials: list[rate_search.Trial] = []
        self._sample_interval_s = WARMUP_SAMPLE_INTERVAL_S

    @property
    def _workload(self) -> Workload:
        """In a search for the most users, that of the latest trial."""
        return self._load.workload

    @property
    def failures(self) -> list[Failure]:
        """Of the requests of its last round."""
        return self._rounds[-1].failures

    def run(self) -> Generator[Activity, None, tuple[Measurement, pa.Table]]:
        """Yields what it is about to do. Stops at the first round in which a request fails."""
        rate = self._workload.rate
        try:
            if self._searches_users:
                self._set_users(min(rate_search.FIRST_USERS, self._most_users))
            items = self._items(None if rate == "search" else rate)
            warmup_items = warmup(self._load, items)
            yield from self._round(warmup_items, "warming up")
            if rate == "search":
                items = self._items((yield from self._search_rate(items)))
            elif self._searches_users:
                return self._result((yield from self._at_most_users()))
            self._search_s = sum(sent.taken_s for sent in self._rounds[1:])
            is_comparable = rate != "search" and warmup_items != items
            return self._result(
                (yield from self._counted_rounds(items, warmup_items if is_comparable else None))
            )
        except _RequestsFailed:
            return self._result(self._rounds[-1:])

    def _counted_rounds(
        self, items: list[Item], warmup_items: list[Item] | None = None
    ) -> Generator[Activity, None, list[_Round]]:
        """`warmup_items` are given if the round before was only the opening of these."""
        candidates = [self._rounds[-1]]
        speeds = [_speed(candidates[0], items)]
        while (first := first_measured(speeds, self._rounds_wanted(candidates))) is None:
            sent = yield from self._round(items, f"round {len(speeds)}")
            candidates.append(sent)
            speeds.append(_speed(sent, items))
            if warmup_items:
                shared = _shared_beginning(warmup_items, items)
                speeds[0] = speeds[-1] * _opening_speed_ratio(candidates[0], sent, shared)
        return candidates[first:]

    def _at_most_users(self) -> Generator[Activity, None, list[_Round]]:
        """A search ends at the edge of the limits. If the rounds that count then miss them, it goes on."""
        while True:
            users = yield from self._search_users()
            self._set_users(users)
            self._search_s = sum(sent.taken_s for sent in self._rounds[1:])
            counted = yield from self._counted_rounds(self._items(None))
            attainment = self._attainment(pa.concat_tables(sent.requests for sent in counted))
            is_missed = attainment is not None and attainment < self._workload.min_attainment
            if not (is_missed and rate_search.best_rate(self._trials)):
                return counted
            self._trials = [
                replace(trial, passed=trial.passed and trial.rate < users) for trial in self._trials
            ]

    def _rounds_wanted(self, sent: list[_Round]) -> int | Literal["auto"]:
        rounds = self._bench.config.rounds
        if rounds == "auto" and self._round_counts and len(sent) > 1:
            return self._round_counts.of(self._cell.workload, sent[1].taken_s)
        return rounds

    def _items(self, rate: float | None) -> list[Item]:
        return schedule(self._load, self._bench.config.seed, rate)

    def _search_rate(self, all_at_once: list[Item]) -> Generator[Activity, None, float]:
        sent = yield from self._round(all_at_once, "finding the capacity")
        capacity = throughputs(sent.requests).request_throughput / self._workload.turns
        while rate := rate_search.next_rate(capacity, self._trials):
            if not (yield from self._try(rate, self._items(rate), f"trying {rate:.3g} requests/s")):
                return rate
        return rate_search.best_rate(self._trials) or self._trials[-1].rate

    def _search_users(self) -> Generator[Activity, None, int]:
        while users := rate_search.next_users(self._most_users, self._trials):
            self._set_users(users)
            if not (yield from self._try(users, self._items(None), f"trying concurrency {users}")):
                return users
        return int(rate_search.best_rate(self._trials) or 1)

    def _set_users(self, users: int) -> None:
        self._load = self._cell.load.at_concurrency(users)

    def _try(self, load: float, items: list[Item], doing: str) -> Generator[Activity, None, bool]:
        """Returns False if streams were held back, which can prove no load."""
        sent = yield from self._round(items, doing)
        if self._attainment(sent.requests) is None:  # a pause looks the same
            sent = yield from self._round(items, f"{doing} again")
        attainment = self._attainment(sent.requests)
        if attainment is None:
            self._trials.clear()
            return False
        mean_e2el_s = pc.mean(measured(sent.requests)["e2el_ms"]).as_py() / 1e3
        self._trials.append(rate_search.Trial(load, attainment >= self._workload.min_attainment, mean_e2el_s))
        return True

    def _attainment(self, requests: pa.Table) -> float | None:
        limits_ms, proven = self._workload.limits_ms, measured(without_unproven_times(requests))
        if not (limits_ms and can_check(proven, limits_ms)):
            return None
        return meeting_limits(proven, limits_ms) / len(proven)

    def _round(self, items: list[Item], doing: str) -> Generator[Activity, None, _Round]:
        waiting_since_s = time.monotonic()
        yield Activity(doing, self._cell.index)
        self._deadline_s += time.monotonic() - waiting_since_s  # other engines may have had their turns
        is_warmup = not self._rounds  # a second one would not be cold
        for attempt in range(1 if is_warmup else ATTEMPTS):
            if attempt:
                self._discarded_rounds += 1
            sent = self._send(items)
            if sent.failures:
                raise _RequestsFailed
            has_lagged = not is_warmup and client_lag(measured(sent.requests))
            if not has_lagged:
                break
        if has_lagged and self._cell.workload.is_search:  # it must not steer the search to a lower rate
            raise _RequestsFailed
        interval_s = sent.taken_s / SAMPLES_PER_ROUND
        self._sample_interval_s = min(max(interval_s, MIN_SAMPLE_INTERVAL_S), MAX_SAMPLE_INTERVAL_S)
        return sent

    def _send(self, items: list[Item]) -> _Round:
        bench, number, started_s = self._bench, len(self._rounds), time.monotonic()
        scrape_share = MEASURED_SCRAPE_SHARE if number else WARMUP_SCRAPE_SHARE
        requests, before = self._prompter.requests(items, number), self._last_read
        wave_requests = self._workload.wave_requests if number else 0
        measured_requests = self._workload.requests or 0
        if wave_requests:
            requests = _with_filler_from(requests, wave_requests + measured_requests)
        with bench.sampler.during(number, self._sample_interval_s, scrape_share) as samples:
            sent = bench.send(requests, self._workload.slots, number, self._deadline_s)
        self._last_read = bench.sampler.read()
        table = sent.requests
        if wave_requests:
            table = as_steady_state(table, wave_requests, measured_requests)
        self._rounds.append(
            _Round(
                number=number,
                requests=table,
                failures=sent.failures,
                samples=samples,
                before=before,
                after=self._last_read,
                taken_s=time.monotonic() - started_s,
            )
        )
        return self._rounds[-1]

    def _caveat(self) -> str | None:
        if self._searches_users:
            return rate_search.caveat_on_users(self._trials)
        return rate_search.caveat(self._trials) if self._workload.rate == "search" else None

    def _lack_of_filler(self, counted: list[_Round]) -> Failure | None:
        workload = self._workload
        if not (workload.wave_requests and workload.may_stop_early):
            return None
        if all(
            pc.max(sent.requests["request"]).as_py() + 1 < self._load.prepared_requests for sent in counted
        ):
            return None
        reason = "some replies were so much longer than the rest that the load fell before they ended"
        return Failure(
            Cause.SETUP, f"{reason}; lower workload.output_len, or set workload.steady_state=false"
        )

    def _result(self, counted: list[_Round]) -> tuple[Measurement, pa.Table]:
        numbers = {sent.number for sent in counted}
        tables = [
            sent.requests if sent.number in numbers else as_warmup(sent.requests) for sent in self._rounds
        ]
        requests = pa.concat_tables(tables)
        cached_tokens = _cached_tokens(counted)
        invalid = why_invalid(requests, self.failures, cached_tokens) or self._lack_of_filler(counted)
        queued = _increase(counted, lambda read: read.queued_total)
        if self._workload.wave_requests:
            queued = None  # the engine's counter includes the opening burst, which TTFT leaves out
        queue_s = _increase(counted, lambda read: read.queue_s_total) or 0
        drafts = _count(counted, lambda read: read.drafts_total) or None
        measuring_s = sum(sent.taken_s for sent in counted) + self._search_s
        # The warm-up of a search has another shape than its rounds.
        sampled = numbers if self._cell.workload.is_search else numbers | {0}
        all_samples = [sample for sent in self._rounds for sample in sent.samples]
        measurement = Measurement(
            cell=self._cell.index,
            repeat=self._bench.repeat,
            status="invalid" if invalid else "ok",
            cause=invalid.cause if invalid else None,
            reason=invalid.reason if invalid else None,
            note=None if invalid else self._caveat(),
            prompt_format="text" if self._prompter.text else "token ids",
            max_rate=None if self._searches_users else rate_search.best_rate(self._trials),
            max_users=rate_search.best_rate(self._trials) if self._searches_users else None,
            attainment=None if invalid else self._attainment(requests),
            warmup_s=sum(sent.taken_s for sent in self._rounds) - measuring_s,
            measuring_s=measuring_s,
            discarded_rounds=self._discarded_rounds,
            mean_queue_ms=1e3 * queue_s / queued if queued else None,
            preemptions=_count(counted, lambda read: read.preemptions_total),
            cached_tokens=cached_tokens,
            offloaded_tokens=_count(counted, lambda read: read.offloaded_tokens_total),
            image_tokens=self._prompter.image_tokens or None,
            drafts=drafts,
            drafted_tokens=drafts and _count(counted, lambda read: read.drafted_tokens_total),
            accepted_tokens=drafts and _count(counted, lambda read: read.accepted_tokens_total),
            gpu_idle_s=longest_idle_s(
                all_samples,
                open_loop=bool(self._workload.rate or self._workload.trace or self._workload.think_time_s),
            ),
            samples=[sample for sample in all_samples if sample.round in sampled],
        )
        return measurement, requests


def _speed(sent: _Round, items: list[Item]) -> float:
    """In open loop, throughput only repeats the offered rate, so latency must show a cold engine."""
    requests = measured(sent.requests)
    if items[0].due_s is None:
        return throughputs(requests).output_throughput
    return float(1 / pc.mean(requests["e2el_ms"]).as_py())


def _shared_beginning(warmup_items: list[Item], items: list[Item]) -> int:
    pairs = zip(warmup_items, items, strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))


def _opening_speed_ratio(cold: _Round, later: _Round, requests: int) -> float:
    """The first round is only the opening of the others, and so is set against their opening."""
    cold_ms = pc.mean(cold.requests["e2el_ms"][:requests]).as_py()
    later_ms = pc.mean(later.requests["e2el_ms"][:requests]).as_py()
    return float(later_ms / cold_ms)


def _with_filler_from(requests: list[Request], first: int) -> list[Request]:
    return requests[:first] + [_as_filler(request) for request in requests[first:]]


def _as_filler(request: Request) -> Request:
    return replace(request, is_filler=True, escort=request.escort and _as_filler(request.escort))


def _increase(rounds: list[_Round], counter: Callable[[EngineSample], float | None]) -> float | None:
    """None if the counter is missing, or was reset."""
    total = 0.0
    for sent in rounds:
        before, after = counter(sent.before), counter(sent.after)
        if before is None or after is None or after < before:
            return None
        total += after - before
    return total


def _count(rounds: list[_Round], counter: Callable[[EngineSample], float | None]) -> int | None:
    increase = _increase(rounds, counter)
    return None if increase is None else int(increase)


def _cached_tokens(rounds: list[_Round]) -> int | None:
    """By the engine's counter or by its replies, whichever shows more."""
    requests = pa.concat_tables(sent.requests for sent in rounds)
    in_replies = pc.sum(requests["cached_tokens"]).as_py()
    if in_replies and pc.max(requests["turn"]).as_py() > 1:  # some counters add a waiting turn's hit again
        return int(in_replies)
    counts = [in_replies, _increase(rounds, lambda read: read.cached_tokens_total)]
    return max((int(count) for count in counts if count is not None), default=None)
