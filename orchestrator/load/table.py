"""A round as a table with one row per request: the definitions of TTFT, E2EL, TPOT and ITL."""

import io
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from msgspec import Struct
from numpy.typing import NDArray

from orchestrator.analysis.metrics import with_column
from orchestrator.load.client import Round
from orchestrator.load.reply import Reply
from orchestrator.records.failure import Cause, Failure
from orchestrator.records.measurement import Outcome

SCHEMA = pa.schema(
    {
        "launch": pa.int32(),
        "round": pa.int32(),
        "warmup": pa.bool_(),
        "request": pa.int32(),
        "start_s": pa.float64(),
        "input_tokens": pa.int64(),
        "output_tokens": pa.int64(),
        "cacheable_tokens": pa.int64(),
        "ttft_ms": pa.float64(),
        "tpot_ms": pa.float64(),
        "e2el_ms": pa.float64(),
        "itl_ms": pa.list_(pa.float32()),
        "dispatch_lag_ms": pa.float64(),
        "ttft_lag_ms": pa.float64(),
        "read_lag_ms": pa.float64(),
        "error": pa.string(),
        "cached_tokens": pa.int64(),  # as the server's usage tells
        "resends": pa.int32(),
        "slot_ms": pa.float64(),  # from when it was due until its reply had ended, and the pause before it
        "turn": pa.int32(),  # from 1. The turns of a conversation share its `request`
        "slots": pa.int32(),  # the concurrency, if it was measured in the steady state
    }
)


class SentRound(Struct, frozen=True):
    requests: pa.Table
    failures: list[Failure]


def tabulate(finished: Round, launch: int, round_number: int, blanks_are_tokens: bool) -> SentRound:
    rows, failures = [], []
    for reply in finished.replies:
        times_ns = np.frombuffer(reply.token_times_ns(blanks_are_tokens), np.int64)
        row: dict[str, Any] = {
            "launch": launch,
            "round": round_number,
            "warmup": False,
            "request": reply.number,
        }
        row |= _row(reply, times_ns, finished.started_ns)
        rows.append(_with_escort(row, reply, reply.escort) if reply.escort else row)
        failure = reply.problem()
        if not (failure or len(times_ns)):
            failure = Failure(Cause.REQUEST_FAILED, "no event carried a token")
        if failure:
            rows[-1]["error"] = failure.reason
            failures.append(failure)
    return SentRound(pa.Table.from_pylist(rows, SCHEMA), failures)


def as_warmup(table: pa.Table) -> pa.Table:
    return with_column(table, "warmup", pa.repeat(True, len(table)))


def as_steady_state(table: pa.Table, concurrency: int, measured_requests: int) -> pa.Table:
    """The first wave meets an idle server, and the filler drains it. Neither is measured."""
    position = table["request"].to_numpy()
    is_outer_wave = (position < concurrency) | (position >= concurrency + measured_requests)
    table = with_column(table, "warmup", pa.array(is_outer_wave))
    return with_column(table, "slots", pa.repeat(concurrency, len(table)))


def _row(reply: Reply, times_ns: NDArray[np.int64], round_started_ns: int) -> dict[str, Any]:
    output_tokens = reply.usage.completion_tokens
    row: dict[str, Any] = {
        "input_tokens": reply.usage.prompt_tokens,
        "output_tokens": output_tokens,
        "cacheable_tokens": reply.request.cacheable_tokens,
        "cached_tokens": reply.usage.cached_tokens,
        "resends": reply.resends,
        "turn": reply.turn,
    }
    if not reply.sent_ns:
        return row
    start_ns = reply.sent_ns if reply.request.due_s is None else reply.due_ns
    row |= {
        "start_s": (start_ns - round_started_ns) / 1e9,
        "dispatch_lag_ms": (reply.sent_ns - reply.due_ns) / 1e6,
        "ttft_lag_ms": (reply.sent_ns - start_ns + reply.first_read_lag_ns) / 1e6,
        "read_lag_ms": reply.worst_read_lag_ns / 1e6,
        "slot_ms": (reply.ended_ns - reply.due_ns) / 1e6 + 1e3 * reply.request.think_s
        if reply.ended_ns
        else None,
    }
    if len(times_ns):
        ttft_ms, e2el_ms = (times_ns[0] - start_ns) / 1e6, (times_ns[-1] - start_ns) / 1e6
        row |= {
            "ttft_ms": ttft_ms,
            "e2el_ms": e2el_ms,
            "itl_ms": (np.diff(times_ns) / 1e6).astype(np.float32),
        }
        if output_tokens and output_tokens > 1:
            row["tpot_ms"] = (e2el_ms - ttft_ms) / (output_tokens - 1)
    return row


def _with_escort(row: dict[str, Any], reply: Reply, escort: Reply) -> dict[str, Any]:
    """The request has not ended until both parts have."""
    row = row | {
        "input_tokens": (row["input_tokens"] or 0) + (escort.usage.prompt_tokens or 0),
        "cacheable_tokens": row["cacheable_tokens"] + escort.request.cacheable_tokens,
        "resends": reply.resends + escort.resends,
    }
    later_ms = (escort.ended_ns - reply.ended_ns) / 1e6
    if later_ms > 0 and "e2el_ms" in row:
        row |= {"e2el_ms": row["e2el_ms"] + later_ms, "slot_ms": (escort.ended_ns - reply.due_ns) / 1e6}
    return row


def to_parquet(table: pa.Table) -> bytes:
    buffer = io.BytesIO()
    pq.write_table(table, buffer, compression="zstd")
    return buffer.getvalue()


def from_parquet(outcomes: Iterable[Outcome]) -> pa.Table | None:
    tables = [read_requests(outcome.requests_parquet) for outcome in outcomes if outcome.requests_parquet]
    return pa.concat_tables(tables) if tables else None


def read_requests(content: bytes) -> pa.Table:
    """With null in the columns that an earlier release did not have."""
    table = pq.ParquetFile(io.BytesIO(content)).read()
    return pa.concat_tables([SCHEMA.empty_table(), table], promote_options="default")
