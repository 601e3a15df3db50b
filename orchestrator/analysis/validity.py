"""Decides whether a cell's timings may be used."""

from collections.abc import Sequence
from statistics import mode

import pyarrow as pa
import pyarrow.compute as pc

from orchestrator.analysis.metrics import measured, measured_rounds
from orchestrator.records.failure import Cause, Failure

MAX_CACHED_SHARE = 0.01
MAX_LAG_SHARE = 0.05
# The client's lag -> the latency that it distorts, and the mean lag in ms that is always tolerated.
_LAGS = {"ttft_lag_ms": ("ttft_ms", 5), "read_lag_ms": ("e2el_ms", 20), "dispatch_lag_ms": ("e2el_ms", 20)}


def why_invalid(
    all_requests: pa.Table, failures: Sequence[Failure], cached_tokens: int | None
) -> Failure | None:
    """`failures` are those of the measured rounds, and `cached_tokens` is what the engine counted in them."""
    requests = measured_rounds(all_requests)
    if failures:
        cause = mode(failure.cause for failure in failures)
        commonest = mode(failure for failure in failures if failure.cause == cause)
        return Failure(
            commonest.cause, f"{len(failures)} of {len(requests)} requests failed: {commonest.reason}"
        )
    prompt_tokens = pc.sum(requests["input_tokens"]).as_py()
    intended = pc.sum(requests["cacheable_tokens"]).as_py()
    if cached_tokens and cached_tokens > intended + MAX_CACHED_SHARE * prompt_tokens:
        return Failure(
            Cause.PREFIX_CACHE_HIT,
            f"the prefix cache served {cached_tokens} of {prompt_tokens} prompt tokens, "
            f"where the workload allows {intended}",
        )
    return client_lag(measured(requests))


def client_lag(requests: pa.Table) -> Failure | None:
    for lag, (latency, tolerated_ms) in _LAGS.items():
        lag_ms, latency_ms = pc.mean(requests[lag]).as_py(), pc.mean(requests[latency]).as_py()
        if lag_ms > max(tolerated_ms, MAX_LAG_SHARE * latency_ms):
            return Failure(
                Cause.CLIENT_LAGGED,
                f"the client lagged: mean {lag} is {lag_ms:.1f} beside a mean {latency} of {latency_ms:.1f}",
            )
    return None
