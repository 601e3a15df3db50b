"""Reads a timestamped trace: Mooncake's or Qwen-Bailian's JSON Lines, or BurstGPT's CSV."""

import math
from collections.abc import Iterator, Sequence
from itertools import chain, islice, pairwise
from pathlib import Path
from statistics import median

from msgspec import UNSET
from msgspec.structs import replace

from orchestrator.errors import UsageError
from orchestrator.inputs.record_files import (
    CSV_SUFFIXES,
    JSON_SUFFIXES,
    FileRecord,
    csv_records,
    json_records,
)
from orchestrator.records.config import MAX_INPUT_LEN, MAX_OUTPUT_LEN, MAX_REQUESTS
from orchestrator.records.plan import Item

BLOCK_TOKENS = 512  # what one of Mooncake's hash ids stands for
BAILIAN_BLOCK_TOKENS = 16
_BLOCK_SIZES = (BLOCK_TOKENS, 256, 128, 64, 32, BAILIAN_BLOCK_TOKENS)
ROWS_THAT_SHOW_THE_FORM = 1000
SECOND_S, MILLISECOND_S = 1.0, 0.001
# Few traces have their arrivals closer than this, and few have them as many seconds apart.
LEAST_USUAL_GAP_MS = 5
_UNIX_TIME_S = (1e9, 4e9)  # from 2001 to 2096

_UNIT_S_BY_NAME = {"timestamp_s": SECOND_S, "timestamp_ms": MILLISECOND_S}
_TIME = ("timestamp", *_UNIT_S_BY_NAME)
_JSON_LENGTHS = ["input_length", "input_tokens"], ["output_length", "output_tokens"]
_CSV_LENGTHS = ["request_tokens"], ["response_tokens"]


def read_trace(path: Path, requests: int | None, max_input_len: int | None) -> list[Item]:
    """The first `requests` usable rows, in order of time, from time zero."""
    usable = (item for item in _items(path) if item.input_size <= (max_input_len or MAX_INPUT_LEN))
    items = sorted(islice(usable, requests or MAX_REQUESTS + 1), key=lambda item: item.due_s or 0)
    if len(items) > MAX_REQUESTS:
        raise UsageError(f"{path} has over {MAX_REQUESTS:,} requests; take the first with workload.requests")
    return [replace(item, due_s=round((item.due_s or 0.0) - (items[0].due_s or 0.0), 6)) for item in items]


def _items(path: Path) -> Iterator[Item]:
    is_json = path.suffix.lower() in JSON_SUFFIXES
    if is_json:
        records = json_records(path)
    elif path.suffix.lower() in (*CSV_SUFFIXES, ".txt"):
        records = csv_records(path, [_TIME, *_CSV_LENGTHS])
    else:
        raise UsageError(f"{path}: a trace is Mooncake's or Qwen-Bailian's .jsonl, or BurstGPT's .csv")
    input_names, output_names = _JSON_LENGTHS if is_json else _CSV_LENGTHS
    first_rows = list(islice(records, ROWS_THAT_SHOW_THE_FORM))
    if not first_rows:
        return

    time_name = next((name for name in _UNIT_S_BY_NAME if name in first_rows[0].fields), _TIME[0])
    times = [row.number([time_name]) for row in first_rows]
    block_tokens = _block_tokens(first_rows, input_names)
    unit_s = _UNIT_S_BY_NAME.get(time_name) or _unix_unit_s(times)
    if not unit_s:
        unit_s = _json_unit_s(first_rows[0], times, block_tokens) if is_json else SECOND_S

    for record in chain(first_rows, records):
        # Subtracted first, because Unix time in seconds has few digits left for fractions.
        due_s = (record.number([time_name]) - times[0]) * unit_s
        input_len = record.count(input_names, MAX_INPUT_LEN)
        output_len = record.count(output_names, MAX_OUTPUT_LEN)
        if not (input_len and output_len):  # a request that failed when the trace was taken
            continue
        yield Item(
            input_len=input_len,
            output_len=output_len,
            due_s=due_s,
            blocks=_blocks(record, input_len, block_tokens or BLOCK_TOKENS),
            block_tokens=block_tokens if block_tokens and block_tokens != BLOCK_TOKENS else UNSET,
        )


def _unix_unit_s(times: Sequence[float]) -> float | None:
    """A date of this century has a size of its own in each unit."""
    earliest_s, latest_s = _UNIX_TIME_S
    for unit_s in (SECOND_S, MILLISECOND_S, 1e-6, 1e-9):
        if all(earliest_s < time * unit_s < latest_s for time in times):
            return unit_s
    return None


def _json_unit_s(first: FileRecord, times: Sequence[float], block_tokens: int | None) -> float:
    """Mooncake counts whole milliseconds. Qwen-Bailian gives the same name to seconds with fractions."""
    are_whole = all(time.is_integer() for time in times)
    if "parent_chat_id" in first.fields or (block_tokens == BAILIAN_BLOCK_TOKENS and not are_whole):
        return SECOND_S
    gaps = [later - earlier for earlier, later in pairwise(sorted(set(times)))]
    if not gaps:
        return MILLISECOND_S
    signs_of_ms = [are_whole, block_tokens == BLOCK_TOKENS, median(gaps) >= LEAST_USUAL_GAP_MS]
    if sum(signs_of_ms) >= 2:
        return MILLISECOND_S
    raise first.error(
        f"the timestamps, from {min(times):g} to {max(times):g}, may be seconds or milliseconds; "
        "rename timestamp to timestamp_s or timestamp_ms"
    )


def _block_tokens(rows: Sequence[FileRecord], input_names: Sequence[str]) -> int | None:
    """What a hash id stands for, if there are any. Mooncake's may cover only the start of a prompt."""
    hashed = [(row.count(input_names, MAX_INPUT_LEN), len(_hash_ids(row))) for row in rows]
    hashed = [(input_len, ids) for input_len, ids in hashed if input_len and ids]
    if not hashed:
        return None
    for size in _BLOCK_SIZES:
        if all(input_len // size <= ids <= math.ceil(input_len / size) for input_len, ids in hashed):
            return size
    return BAILIAN_BLOCK_TOKENS if "parent_chat_id" in rows[0].fields else BLOCK_TOKENS


def _hash_ids(record: FileRecord) -> list[int | float | str]:
    ids = record.fields.get("hash_ids") or []
    if not isinstance(ids, list) or not all(isinstance(block, int | float | str) for block in ids):
        raise record.error("hash_ids must be a list of ids")
    return ids


def _blocks(record: FileRecord, input_len: int, block_tokens: int) -> tuple[str, ...]:
    ids = _hash_ids(record)
    if len(ids) > math.ceil(input_len / block_tokens):
        raise record.error(f"{len(ids)} hash_ids are too many for {input_len} tokens, at {block_tokens} each")
    return tuple(str(block).removesuffix(".0") for block in ids)
