"""Throughput and latency from a table of requests. Only successful requests may be passed in."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct
from msgspec.structs import asdict
from numpy.typing import NDArray

LATENCIES = ("ttft", "tpot", "itl", "e2el")


class Throughputs(Struct, frozen=True):
    request_throughput: float
    output_throughput: float
    total_token_throughput: float


def measured(requests: pa.Table) -> pa.Table:
    return requests.filter(pc.invert(requests["warmup"]))


def duration_s(requests: pa.Table) -> float:
    """From the first send to the last token of each round, added up."""
    rounds = requests["launch"].to_numpy().astype(np.int64) << 32 | requests["round"].to_numpy()
    start_s = requests["start_s"].to_numpy()
    end_s = start_s + requests["e2el_ms"].to_numpy() / 1e3
    return float(sum(end_s[rounds == one].max() - start_s[rounds == one].min() for one in np.unique(rounds)))


def throughputs(requests: pa.Table) -> Throughputs:
    seconds = duration_s(requests)
    input_tokens = pc.sum(requests["input_tokens"]).as_py()
    output_tokens = pc.sum(requests["output_tokens"]).as_py()
    return Throughputs(
        len(requests) / seconds, output_tokens / seconds, (input_tokens + output_tokens) / seconds
    )


def timings(requests: pa.Table) -> dict[str, float]:
    """Throughputs and latencies, by the names of their fields."""
    return asdict(throughputs(requests)) | latencies(requests)


def meeting_limits(requests: pa.Table, limits_ms: dict[str, float]) -> int:
    """A reply of one token has no TPOT, and so cannot miss that limit."""
    met = np.ones(len(requests), bool)
    for latency, limit_ms in limits_ms.items():
        met &= requests[latency].fill_null(0).to_numpy() <= limit_ms
    return int(met.sum())


def _values(requests: pa.Table, latency: str) -> NDArray[np.float64]:
    column = requests[f"{latency}_ms"]
    return np.asarray((pc.list_flatten(column) if latency == "itl" else column).drop_null().to_numpy())


def thin_percentiles(requests: pa.Table) -> list[str]:
    """Those with no whole sample beyond them, which are little more than the maximum."""
    counts = {latency: len(_values(requests, latency)) for latency in LATENCIES}
    return [
        f"p{p}_{name}_ms" for name, count in counts.items() for p in (90, 99) if 0 < count * (100 - p) < 100
    ]


def latencies(requests: pa.Table) -> dict[str, float]:
    figures: dict[str, float] = {}
    for latency in LATENCIES:
        values = _values(requests, latency)
        if len(values):
            median, p90, p99 = np.percentile(values, [50, 90, 99])
            by_statistic = {"mean": values.mean(dtype=np.float64), "median": median, "p90": p90, "p99": p99}
            figures |= {
                f"{statistic}_{latency}_ms": float(value) for statistic, value in by_statistic.items()
            }
    return figures
