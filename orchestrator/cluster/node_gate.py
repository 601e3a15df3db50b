"""The gate out of a node. Its environment may hold secrets that the driver does not know."""

from typing import TypeVar, cast

import pyarrow as pa
from msgspec.structs import replace

from orchestrator.analysis.metrics import with_column
from orchestrator.load.table import from_parquet, to_parquet
from orchestrator.records.measurement import Outcome
from orchestrator.redaction import redacted

T = TypeVar("T")


def leaving_the_node(data: T) -> T:
    if isinstance(data, Outcome) and data.measurement.status != "ok":
        return cast(T, redacted(_with_errors_redacted(data)))
    return redacted(data)


def _with_errors_redacted(outcome: Outcome) -> Outcome:
    """Those of its requests, which repeat what the server said."""
    requests = from_parquet([outcome])
    if requests is None:
        return outcome
    errors = pa.array([redacted(error) for error in requests["error"].to_pylist()], pa.string())
    requests = with_column(requests, "error", errors)
    return replace(outcome, requests_parquet=to_parquet(requests))
