"""Finds streams that were held back on their way. Their times say nothing of when tokens were made."""

from statistics import median

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from orchestrator.analysis.metrics import measured, split_by_launch, split_by_round, with_column

BURST_GAP_MS = 1.0  # events closer together than this arrived in one piece
FIRST_EVENTS = 8
MOST_BURST_SHARE = 0.1  # of TTFT, for the whole reply at that pace. A very fast engine takes longer
SPOILING_SHARE = 1 / 3  # of the requests of every round. With so many, the others prove nothing either


def buffered_share(requests: pa.Table) -> float:
    """Of measured requests: those that were held back, if that leaves any time unproven."""
    share = _share_that_began_in_one_piece(requests)
    if share >= SPOILING_SHARE:
        return share
    return float(_held_throughout(requests).mean()) if _holds_some_back(requests) else 0.0


def without_unproven_times(requests: pa.Table) -> pa.Table:
    """Throughput and E2EL stand, however the tokens arrived."""
    counted = measured(requests)
    if _share_that_began_in_one_piece(counted) >= SPOILING_SHARE:
        is_unproven = np.ones(len(requests), bool)
    elif _holds_some_back(counted):
        is_unproven = _held_throughout(requests)
    else:
        return requests
    kept_rows = pa.array(np.arange(len(requests)), mask=is_unproven)
    for name in ("ttft_ms", "tpot_ms", "itl_ms"):
        requests = with_column(requests, name, requests[name].take(kept_rows))
    return requests


def _share_that_began_in_one_piece(requests: pa.Table) -> float:
    """In every round of a launch, since a pause of the server strikes only one."""
    shares = [
        min(_began_in_one_piece(sent).mean() for sent in split_by_round(launch))
        for launch in split_by_launch(requests)
    ]
    return float(max(shares, default=0.0))


def _holds_some_back(requests: pa.Table) -> bool:
    """As when only one replica is behind a proxy. In one round of several, it is a stall, and counts."""
    is_struck = [bool(_held_throughout(sent).any()) for sent in split_by_round(requests)]
    return sum(is_struck) >= 2 or is_struck == [True]


def _began_in_one_piece(requests: pa.Table) -> NDArray[np.bool_]:
    return _in_one_piece(requests, pc.list_slice(requests["itl_ms"], 0, FIRST_EVENTS - 1))


def _held_throughout(requests: pa.Table) -> NDArray[np.bool_]:
    """A busy engine too may send a reply's first tokens together, but not the rest."""
    has_a_rest = requests["output_tokens"].fill_null(0).to_numpy() > FIRST_EVENTS
    is_held: NDArray[np.bool_] = _began_in_one_piece(requests) & has_a_rest
    suspects = requests.filter(pa.array(is_held))
    is_held[is_held.nonzero()] = _in_one_piece(suspects, suspects["itl_ms"])
    return is_held


def _in_one_piece(requests: pa.Table, gaps_ms: pa.ChunkedArray) -> NDArray[np.bool_]:
    columns = gaps_ms.to_pylist(), requests["ttft_ms"].to_pylist(), requests["output_tokens"].to_pylist()
    return np.fromiter(map(_is_too_fast, *columns), bool)


def _is_too_fast(gaps_ms: list[float] | None, ttft_ms: float | None, tokens: int | None) -> bool:
    if gaps_ms is None or not ttft_ms or (tokens or 0) < 2:
        return False
    # The median, since a gateway too may pause while it sends.
    gap_ms = median(gaps_ms) if gaps_ms else 0
    at_that_pace_ms = gap_ms * (tokens or 0)
    return gap_ms < BURST_GAP_MS and at_that_pace_ms < MOST_BURST_SHARE * ttft_ms
