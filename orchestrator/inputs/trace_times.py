"""Tells what a trace's arrival times are: dates, Unix time, seconds or milliseconds."""

import re
from collections.abc import Callable, Sequence
from itertools import pairwise
from statistics import median

from orchestrator.inputs.record_files import JSON_SUFFIXES, FileRecord
from orchestrator.inputs.trace_blocks import BAILIAN_BLOCK_TOKENS, MOONCAKE_BLOCK_TOKENS
from orchestrator.inputs.trace_dates import SAVE_DATES_IN_FULL, DateColumn, is_date

SECOND_S, MILLISECOND_S = 1.0, 0.001
_UNIT_S_BY_NAME = {"timestamp_s": SECOND_S, "timestamp_ms": MILLISECOND_S}
TIME_NAMES = ("timestamp", *_UNIT_S_BY_NAME, "arrived_at")
NO_ARRIVAL_TIMES = (
    "has lengths but no arrival times, so it cannot be replayed; add them as timestamp_s, "
    "or use workload.rate with input_len and output_len in place of workload.trace"
)
# Few traces have their arrivals closer than this, and few have them as many seconds apart.
LEAST_USUAL_GAP_MS = 5
_UNIX_TIME_S = (1e9, 4e9)  # from 2001 to 2096
_SPREADSHEET_DAYS = (43_831, 51_136)  # from 2020 to 2040
_MOST_USUAL_GAP_DAYS = 0.01
_ROUNDED_UNIX_TIME = re.compile(r"\d[.,]\d{1,5}E\+\d\d")


def arrival_clock(
    first_rows: Sequence[FileRecord], block_tokens: int | None
) -> Callable[[FileRecord], float]:
    """A function that gives each row's seconds after the first row."""
    first = first_rows[0]
    name = next((name for name in (*_UNIT_S_BY_NAME, *TIME_NAMES) if name in first.fields), None)
    if not name:
        raise first.error(f"the trace {NO_ARRIVAL_TIMES}")
    if is_date(str(first.fields[name]).strip()):
        return DateColumn(name, first_rows).seconds

    times = [row.number([name]) for row in first_rows]
    unix_unit_s = _unix_unit_s(times)
    if unix_unit_s and _ROUNDED_UNIX_TIME.fullmatch(str(first.fields[name])):
        raise first.error(
            f"{name} {first.fields[name]} has its last digits cut off, as by a spreadsheet; "
            "use the original file, or save the column with all its digits"
        )
    unit_s = _UNIT_S_BY_NAME.get(name) or unix_unit_s or _relative_unit_s(first, name, times, block_tokens)
    # Subtracted first, because Unix time in seconds has few digits left for fractions.
    return lambda record: (record.number([name]) - times[0]) * unit_s


def _unix_unit_s(times: Sequence[float]) -> float | None:
    """A date of this century has a size of its own in each unit."""
    earliest_s, latest_s = _UNIX_TIME_S
    for unit_s in (SECOND_S, MILLISECOND_S, 1e-6, 1e-9):
        if all(earliest_s < time * unit_s < latest_s for time in times):
            return unit_s
    return None


def _relative_unit_s(first: FileRecord, name: str, times: Sequence[float], block_tokens: int | None) -> float:
    """Mooncake counts whole milliseconds. The others count seconds, and their columns tell them apart."""
    is_vidur, is_bailian = name == "arrived_at", "parent_chat_id" in first.fields
    if is_vidur or is_bailian:
        return SECOND_S
    are_whole = all(time.is_integer() for time in times)
    gaps = [later - earlier for earlier, later in pairwise(sorted(set(times)))]
    earliest_day, latest_day = _SPREADSHEET_DAYS
    if gaps and median(gaps) < _MOST_USUAL_GAP_DAYS and earliest_day < min(times) < latest_day:
        raise first.error(
            f"{name} {times[0]} looks like a spreadsheet's count of days; {SAVE_DATES_IN_FULL}. "
            f"If it is seconds, rename {name} to timestamp_s"
        )
    is_burstgpt = "request_tokens" in first.fields
    if is_burstgpt or (block_tokens == BAILIAN_BLOCK_TOKENS and not are_whole):
        return SECOND_S
    if not gaps:
        return MILLISECOND_S
    has_mooncakes_names = bool(first.fields.keys() & {"input_length", "input_tokens"})
    may_be_mooncake = block_tokens or (has_mooncakes_names and first.path.suffix.lower() in JSON_SUFFIXES)
    signs_of_ms = [are_whole, block_tokens == MOONCAKE_BLOCK_TOKENS, median(gaps) >= LEAST_USUAL_GAP_MS]
    if may_be_mooncake and sum(signs_of_ms) >= 2:
        return MILLISECOND_S
    raise first.error(
        f"the timestamps, from {min(times):g} to {max(times):g}, may be seconds or milliseconds; "
        "rename timestamp to timestamp_s or timestamp_ms"
    )
