"""Finds streams that were held back on their way. Their times say nothing of when tokens were made."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from orchestrator.analysis.metrics import measured, split_by_launch, split_by_round, with_column

BURST_GAP_MS = 1.0  # events closer together than this arrived in one piece
LEAST_BURST_EVENTS = 8
MOST_BURST_SHARE = 0.1  # of the time up to its end. A very fast engine streams for longer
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
    first_gaps = pc.list_slice(requests["itl_ms"], 0, LEAST_BURST_EVENTS - 1).to_pylist()
    tokens = requests["output_tokens"].to_pylist()
    buffered = 0
    for position, gaps_ms in enumerate(first_gaps):
        begins_with_a_burst = gaps_ms is not None and max(gaps_ms, default=0) < BURST_GAP_MS
        if begins_with_a_burst and tokens[position] > 1:
            all_gaps_ms = requests["itl_ms"][position].values.to_numpy()
            buffered += _is_brief(all_gaps_ms, requests["ttft_ms"][position].as_py())
    return buffered / len(requests)


def _is_brief(gaps_ms: NDArray[np.float32], ttft_ms: float) -> bool:
    """Whether the first burst was over too soon to have been generated meanwhile."""
    pauses = np.flatnonzero(gaps_ms >= BURST_GAP_MS)
    burst_ms = float(gaps_ms[: pauses[0]].sum() if len(pauses) else gaps_ms.sum())
    return burst_ms < MOST_BURST_SHARE * (ttft_ms + burst_ms)
