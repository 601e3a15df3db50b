"""Throughput and latency from a table of requests. Only successful requests may be passed in."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct
from msgspec.structs import asdict
from numpy.typing import NDArray

LATENCIES = ("ttft", "tpot", "itl", "e2el")
MOST_UNCHECKED_SHARE = 0.01  # of the requests: the most by which attainment may be too high


class Throughputs(Struct, frozen=True):
    request_throughput: float
    output_throughput: float
    total_token_throughput: float


def measured(requests: pa.Table) -> pa.Table:
    return requests.filter(pc.invert(requests["warmup"]))


def measured_rounds(requests: pa.Table) -> pa.Table:
    """Whole, with the waves around their measured requests."""
    rounds = _round_ids(requests)
    is_measured = ~requests["warmup"].to_numpy()
    return requests.filter(pa.array(np.isin(rounds, rounds[is_measured])))


def split_by_round(requests: pa.Table) -> list[pa.Table]:
    rounds = _round_ids(requests)
    return [requests.filter(pa.array(rounds == one)) for one in np.unique(rounds)]


def split_by_launch(requests: pa.Table) -> list[pa.Table]:
    return [requests.filter(pc.equal(requests["launch"], one)) for one in pc.unique(requests["launch"])]


def with_column(table: pa.Table, name: str, values: pa.Array) -> pa.Table:
    field = table.schema.field(name)
    return table.set_column(table.schema.get_field_index(name), field, values.cast(field.type))


def duration_s(requests: pa.Table) -> float:
    """From the first send to the last token of each round, added up.

    In the steady state, other requests run beside these. Then it is their share of the time, by Little's law.
    """
    if not requests["slots"].null_count:
        return float((requests["slot_ms"].to_numpy() / requests["slots"].to_numpy()).sum() / 1e3)
    rounds = _round_ids(requests)
    start_s = requests["start_s"].to_numpy()
    end_s = start_s + requests["e2el_ms"].to_numpy() / 1e3
    return float(sum(end_s[rounds == one].max() - start_s[rounds == one].min() for one in np.unique(rounds)))


def _round_ids(requests: pa.Table) -> NDArray[np.int64]:
    return np.asarray(requests["launch"].to_numpy().astype(np.int64) << 32 | requests["round"].to_numpy())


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


def can_check(requests: pa.Table, limits_ms: dict[str, float]) -> bool:
    """Without a TTFT, the stream was held back, and only a limit on E2EL can be checked."""
    knows_ttft = requests["ttft_ms"].null_count <= MOST_UNCHECKED_SHARE * len(requests)
    return bool(knows_ttft or limits_ms.keys() == {"e2el_ms"})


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
