"""Samples an engine's /metrics and its GPUs while a round runs."""

import math
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec.structs import replace
from prometheus_client.parser import text_string_to_metric_families

from orchestrator.engines import engines
from orchestrator.engines.base import Engine, EngineSample, Series
from orchestrator.load.target import Target
from orchestrator.records.measurement import Readings, Sample
from orchestrator.worker.gpus import Gpus

THINNING = 0.03  # of the time so far: a long round gives hundreds of samples, not thousands
GOLDEN_RATIO = 1.618
PIDS_EVERY_S = 1
IDLE_UTILIZATION = 0.05


def wanted_lines(page: bytes, engine: Engine) -> list[bytes]:
    """Parsing a whole page would hold up the client for milliseconds."""
    names = b"|".join(re.escape(name.encode()) for name in engine.metric_names)
    return re.findall(rb"\n((?:%b)[{ ].*)" % names, b"\n" + page) if names else []


def parse_series(lines: list[bytes]) -> Series:
    series: Series = {}
    for family in text_string_to_metric_families(b"\n".join(lines).decode()):
        for sample in family.samples:
            if math.isfinite(sample.value):
                series.setdefault(sample.name, []).append((sample.labels, sample.value))
    return series


class Sampler:
    def __init__(self, target: Target, engine: Engine, gpus: Gpus) -> None:
        self._target, self._gpus = target, gpus
        self._scrape_s = math.inf
        self.gpu_pids: set[int] = set()  # every process that a round has seen on the GPUs
        # A command or an endpoint is often one of the engines that we know.
        page = b"" if engine.metric_names else self._page()
        upstream = [known for known in engines().values() if known.builds_environment]  # forks look alike
        self.engine = next((known for known in upstream if wanted_lines(page, known)), engine)

    def series(self) -> Series:
        """Call this while the engine is idle: it also times the page."""
        started_s = time.monotonic()
        lines = self._lines()
        self._scrape_s = min(self._scrape_s, time.monotonic() - started_s)
        return parse_series(lines)

    def read(self) -> EngineSample:
        return self.engine.sample(self.series())

    @contextmanager
    def during(self, round_number: int, interval_s: float, scrape_share: float) -> Iterator[list[Sample]]:
        """The list is filled when the block ends.

        An engine streams nothing while it renders /metrics, so that may take only `scrape_share` of the time.
        """
        taken: list[tuple[float, list[bytes], Readings]] = []
        done = threading.Event()
        started_s, between_scrapes_s = time.time(), self._scrape_s / scrape_share

        def take() -> None:
            wait_s = interval_s / 2
            # A different phase in each round, so that together they see all of one.
            scrape_at_s = started_s + between_scrapes_s * (round_number * GOLDEN_RATIO % 1)
            pids_at_s = started_s + PIDS_EVERY_S
            while not done.wait(wait_s):
                now_s, lines = time.time(), []
                if now_s >= pids_at_s:
                    pids_at_s = now_s + PIDS_EVERY_S
                    self.gpu_pids |= self._gpus.pids()
                wait_s = max(interval_s, THINNING * (now_s - started_s))
                if now_s >= scrape_at_s:
                    scrape_at_s, lines = now_s + between_scrapes_s, self._lines()
                reading = now_s, lines, self._gpus.sample()
                if not done.is_set():  # or else it shows an idle engine
                    taken.append(reading)

        samples: list[Sample] = []
        thread = threading.Thread(target=take, daemon=True)
        thread.start()
        try:
            yield samples
        finally:
            done.set()
            thread.join()
        for at_s, lines, gpu in taken:
            engine = self.engine.sample(parse_series(lines))
            values = replace(gpu, kv_usage=engine.kv_usage, running=engine.running, waiting=engine.waiting)
            if values != Readings():
                samples.append(Sample(at_s, round_number, values))

    def _lines(self) -> list[bytes]:
        return wanted_lines(self._page(), self.engine) if self.engine.metric_names else []

    def _page(self) -> bytes:
        try:
            return self._target.get("/metrics")
        except OSError:
            return b""


def longest_idle_s(samples: list[Sample], open_loop: bool) -> float | None:
    """The longest stretch in which the GPUs did nothing, though requests were open."""
    longest_s, since, has_work = None, None, not open_loop
    for sample in samples:
        values = sample.values
        if open_loop and values.running is not None:
            has_work = bool(values.running or values.waiting)
        if values.gpu_utilization is not None:
            if not has_work or values.gpu_utilization > IDLE_UTILIZATION:
                since = None
            elif since is None or since.round != sample.round:
                since = sample
            longest_s = max(longest_s or 0.0, sample.at_s - (since or sample).at_s)
    return longest_s
