"""Finds streams that were held back on their way. Their times say nothing of when tokens were made."""

from statistics import fmean, median

import pyarrow as pa
import pyarrow.compute as pc

from orchestrator.analysis.metrics import measured, split_by_launch, split_by_round, with_column

BURST_GAP_MS = 1.0  # events closer together than this arrived in one piece
FIRST_EVENTS = 8
MOST_BURST_SHARE = 0.1  # of TTFT, for the whole reply at that pace. A very fast engine takes longer
LEAST_SHARE = 1 / 3  # of the requests of every round. A pause of the server strikes only one round


def buffered_share(requests: pa.Table) -> float:
    """Of measured requests, in the launch that was held back most."""
    shares = [min(map(_share_of_round, split_by_round(launch))) for launch in split_by_launch(requests)]
    return max(shares, default=0.0)


def without_unproven_times(requests: pa.Table) -> pa.Table:
    """Throughput and E2EL stand, however the tokens arrived."""
    if buffered_share(measured(requests)) < LEAST_SHARE:
        return requests
    for name in ("ttft_ms", "tpot_ms", "itl_ms"):
        requests = with_column(requests, name, pa.nulls(len(requests), requests[name].type))
    return requests


def _share_of_round(requests: pa.Table) -> float:
    first_gaps = pc.list_slice(requests["itl_ms"], 0, FIRST_EVENTS - 1).to_pylist()
    columns = first_gaps, requests["ttft_ms"].to_pylist(), requests["output_tokens"].to_pylist()
    return fmean(map(_was_held_back, *columns))


def _was_held_back(first_gaps_ms: list[float] | None, ttft_ms: float | None, tokens: int | None) -> bool:
    if first_gaps_ms is None or not ttft_ms or (tokens or 0) < 2:
        return False
    # The median, since a gateway too may pause while it sends.
    gap_ms = median(first_gaps_ms) if first_gaps_ms else 0
    at_that_pace_ms = gap_ms * (tokens or 0)
    return gap_ms < BURST_GAP_MS and at_that_pace_ms < MOST_BURST_SHARE * ttft_ms
