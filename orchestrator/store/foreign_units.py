"""Works out the unit of latencies whose names give none. Scripts save them both as seconds and as ms."""

from collections.abc import Mapping

LEAST_LATENCY_MS = 1.0  # of a first token or a whole reply, over HTTP
USUAL_TOKEN_MS = (0.3, 2000.0)  # the least and the most for a mean or median TPOT
LEAST_IN_FLIGHT = 0.1  # a run with no rate keeps a request open, so Little's law gives about 1 or more
DURATION_SLACK = 1.05  # for rounding


def unnamed_unit_ms(
    latencies: Mapping[str, float], duration_s: float | None, unpaced_requests_per_s: float | None
) -> int | None:
    """1 or 1000. None unless exactly one of them gives a run that is possible. The keys are our names."""
    possible = [
        unit_ms
        for unit_ms in (1, 1000)
        if all(
            _is_possible(name, value * unit_ms, duration_s, unpaced_requests_per_s)
            for name, value in latencies.items()
        )
    ]
    return possible[0] if len(possible) == 1 else None


def _is_possible(
    name: str, latency_ms: float, duration_s: float | None, unpaced_requests_per_s: float | None
) -> bool:
    if duration_s and latency_ms > 1000 * duration_s * DURATION_SLACK:
        return False
    if name in ("mean_tpot_ms", "median_tpot_ms", "mean_itl_ms"):
        least_ms, most_ms = USUAL_TOKEN_MS
        return least_ms <= latency_ms <= most_ms
    if "_e2el_" in name and unpaced_requests_per_s:
        return unpaced_requests_per_s * latency_ms / 1000 >= LEAST_IN_FLIGHT
    if "_e2el_" in name or "_ttft_" in name:
        return latency_ms >= LEAST_LATENCY_MS
    return True
