"""Decides which of a cell's rounds count, and when there are enough."""

from collections.abc import Sequence
from statistics import fmean, stdev
from typing import Literal

from orchestrator.records.config import Workload

STILL_WARMING = 1.10  # a round was cold if the next is this much faster
MAX_WARMUP_ROUNDS = 4
AUTO_MIN_ROUNDS, AUTO_MAX_ROUNDS = 2, 5
AUTO_STANDARD_ERROR = 0.01  # of the mean throughput; launches differ by more than this anyway
ALTERNATING_S, MOST_ALTERNATING_ROUNDS = 3, 32  # the shorter the turns, the more of the noise they share


class RoundCounts:
    """With `rounds: auto`, engines that take turns need equally many. The first to ask decides."""

    def __init__(self) -> None:
        self._counts: dict[str, int] = {}

    def of(self, workload: Workload, round_s: float) -> int:
        count = min(max(round(ALTERNATING_S / round_s), AUTO_MIN_ROUNDS), MOST_ALTERNATING_ROUNDS)
        return self._counts.setdefault(repr(workload), count)


def first_measured(speeds: Sequence[float], rounds: int | Literal["auto"]) -> int | None:
    """The index of the first round that counts, or None if another round is needed. Round 0 never counts."""

    def rose_after(index: int) -> bool:
        return speeds[index + 1] > STILL_WARMING * speeds[index]

    def fell_after(index: int) -> bool:
        return speeds[index + 1] * STILL_WARMING < speeds[index]

    # Only a slow beginning is warm-up. A round that is slower than the one before is a stall, and counts.
    first = 1
    while first < min(MAX_WARMUP_ROUNDS, len(speeds) - 1) and rose_after(first) and not fell_after(first - 1):
        first += 1
    measured = speeds[first:]
    if rounds == "auto":
        if len(measured) < AUTO_MIN_ROUNDS:
            return None
        is_precise = stdev(measured) / len(measured) ** 0.5 <= AUTO_STANDARD_ERROR * fmean(measured)
        return first if is_precise or len(measured) >= AUTO_MAX_ROUNDS else None

    may_still_be_warming = len(measured) == 1 and first < MAX_WARMUP_ROUNDS and rose_after(first - 1)
    if len(measured) < rounds or may_still_be_warming:
        return None
    # A round that was run only to confirm the one before takes its place, if they agree.
    is_confirmed = len(measured) > rounds and not (rose_after(first) or fell_after(first))
    return first + 1 if is_confirmed else first
