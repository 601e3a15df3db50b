"""Findings about what a cell's means would hide. Each function's name is the finding's id."""

from itertools import pairwise
from statistics import median

from orchestrator.analysis.subject import Finding, Subject
from orchestrator.records.result import MEAN_E2EL
from orchestrator.text import as_text, counted

STALL = 2  # times the other rounds
LEAST_STALL_MS = 100  # over a whole request
DRIFT = 1.25  # from the first round to the last
LEAST_DRIFT_ROUNDS = 3


def drift(cell: Subject) -> Finding:
    for name, times_ms in cell.result.by_round.items():
        always_grows = all(later > earlier for earlier, later in pairwise(times_ms))
        if len(times_ms) >= LEAST_DRIFT_ROUNDS and always_grows and times_ms[-1] > DRIFT * times_ms[0]:
            return (
                f"{name} grew in every round, from {as_text(times_ms[0])} to {as_text(times_ms[-1])}, so the "
                "figures depend on how long the cell ran",
                "more rounds to see where it ends; look for heat, a leak or a cache that fills",
            )
    return None


def round_stall(cell: Subject) -> Finding:
    result = cell.result
    e2el_ms = result.by_round.get(MEAN_E2EL.name)
    if not e2el_ms or max(e2el_ms) - min(e2el_ms) < LEAST_STALL_MS or drift(cell):
        return None
    for name, times_ms in result.by_round.items():
        *others_ms, slowest_ms = sorted(times_ms)
        if slowest_ms > STALL * median(others_ms):
            return (
                f"{name} was {as_text(slowest_ms)} in one round, and about {as_text(median(others_ms))} in "
                "the others; the figures include it",
                "look in engine.log for a pause, and for other work on the node",
            )
    return None


def connections_dropped(cell: Subject) -> Finding:
    if not cell.result.resent_requests:
        return None
    return (
        f"the server closed the connection under {counted(cell.result.resent_requests, 'request')} "
        "without an answer; each was sent again, and is timed from its first attempt",
        "a longer keep-alive time on the server or its proxy, or `Connection: close` where it keeps none",
    )


def stream_buffered(cell: Subject) -> Finding:
    result = cell.result
    if not result.buffered_share:
        return None
    are = "are unknown" if result.mean_ttft_ms is None else "are those of the others"
    return (
        f"in {100 * result.buffered_share:.3g}% of the requests the first tokens arrived in one piece, so "
        f"TTFT, TPOT and ITL {are}; throughput and E2EL stand",
        "turn off buffering in the gateway or proxy, or measure the engine behind it",
    )
