"""What earlier releases did not store, worked out from what they did. Only here does wording decide."""

import re
import time
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from msgspec.structs import replace

from orchestrator.analysis.pairing import backend_pairs, bases_of, imported_pairs
from orchestrator.records.failure import Cause
from orchestrator.records.measurement import Measurement
from orchestrator.records.result import CellResult
from orchestrator.records.sweep import CONFIRM_PREFIX, Purpose, SweepResults

# How their reasons began. The first match counts.
_REQUEST = r"(\d+ of \d+ requests failed: |the server does not generate: )?"
_CAUSE_BY_WORDING = {
    _REQUEST + r"HTTP (401|403|429)": Cause.ACCESS_REFUSED,
    _REQUEST + "cannot connect": Cause.UNREACHABLE,
    _REQUEST + "the system clock": Cause.CLOCK_SET,
    _REQUEST + "timed out": Cause.TIMED_OUT,
    r"\d+ of \d+ requests failed|the server does not generate|HTTP \d": Cause.REQUEST_FAILED,
    "connection lost|error in the stream|a malformed event|the stream ended|no event": Cause.REQUEST_FAILED,
    r"\d+ output tokens|the server (sent no usage|counted)": Cause.REQUEST_FAILED,
    r"\S+ does not answer: .*HTTP (401|403|429)": Cause.ACCESS_REFUSED,
    r"\S+ does not answer": Cause.UNREACHABLE,
    "the engine was not ready": Cause.ENGINE_NOT_READY,
    "the engine had room": Cause.CACHE_TOO_SMALL,
    "the engine ": Cause.ENGINE_EXITED,
    "the worker failed": Cause.WORKER_LOST,
    "the GPU was shared": Cause.GPU_SHARED,
    "the client lagged": Cause.CLIENT_LAGGED,
    "the prefix cache served": Cause.PREFIX_CACHE_HIT,
    "its launches ran on different hardware": Cause.MIXED_HARDWARE,
    "the imported runs": Cause.IMPORTED,
    "the same method": Cause.DUPLICATE,
}
_BISECT_NAME = re.compile(r"bisect-[0-9a-f]{12}")
Stored = TypeVar("Stored", CellResult, Measurement)


def with_cause(stored: Stored) -> Stored:
    if stored.cause or not stored.reason:
        return stored
    otherwise = Cause.UNSUPPORTED if stored.status == "skipped" else Cause.SETUP
    matches = (cause for wording, cause in _CAUSE_BY_WORDING.items() if re.match(wording, stored.reason))
    return replace(stored, cause=next(matches, otherwise))


def lacks_its_pairs(stored: SweepResults) -> bool:
    """The pairs and the settings of a comparison came into the format together."""
    return not (stored.compare or stored.pairs) and len({cell.backend for cell in stored.cells}) > 1


def with_pairs(stored: SweepResults, config: Mapping[str, Any]) -> SweepResults:
    """`config` is the sweep's own, and empty if it is out of reach."""
    if stored.cells[0].is_imported:
        return replace(stored, pairs=imported_pairs(stored.cells))
    kinds = {}
    for cell in stored.cells:
        settings = config.get("backends", {}).get(cell.backend_family)
        kind = settings.get("kind") if isinstance(settings, dict) else None
        kinds[cell.backend] = str(kind or cell.backend_family).lower()
    compare = config.get("compare", {})
    base = compare.get("base", "auto")
    bases = bases_of(kinds, base if base in (*kinds, "auto") else None)
    return replace(stored, pairs=backend_pairs(stored.cells, bases), compare=compare)


def purpose_by_name(name: str, all_names: Iterable[str]) -> Purpose:
    """A night's check was named after a sweep that is there too."""
    if _BISECT_NAME.fullmatch(name):
        return "bisect"
    if name.startswith(CONFIRM_PREFIX) and name.removeprefix(CONFIRM_PREFIX) in all_names:
        return "confirm"
    return "sweep"


def started_ms_by_id(sweep_id: str) -> int:
    """An id begins with the local time."""
    try:
        return int(1000 * time.mktime(time.strptime(sweep_id[:15], "%Y%m%d-%H%M%S")))
    except ValueError:
        return 0


def implied_overrides(config: Mapping[str, Any]) -> list[str]:
    """What a sweep's config meant by not having a key that has come since."""
    workload, overrides = config["workload"], []
    if "start" not in config:
        overrides.append("start=plain")
    if "serving_bound" not in config:
        overrides.append("serving_bound=false")
    if "alternate_rounds" not in config:
        max_launches = config.get("compare", {}).get("max_launches", 12)
        overrides += ["alternate_rounds=false", "compare.compression=false", "compare.budget_s=null"]
        overrides.append(f"compare.max_launches={max_launches}")
    has_prompt_file = workload.get("prompts") or config["grid"].get("prompts")
    measured_files_whole = (
        "start" not in config and has_prompt_file and workload.get("steady_state") == "auto"
    )
    if "steady_state" not in workload or measured_files_whole:
        overrides.append("workload.steady_state=false")
    return overrides
