"""Reads a timestamped trace: Mooncake's JSON Lines or BurstGPT's CSV."""

import math
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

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
_TIME = ("timestamp",)
_MOONCAKE = ["input_length", "input_tokens"], ["output_length", "output_tokens"]
_BURSTGPT = ["request_tokens"], ["response_tokens"]


def read_trace(path: Path, requests: int | None, max_input_len: int | None) -> list[Item]:
    """The first `requests` usable rows, in order of time, from time zero."""
    usable = (item for item in _items(path) if item.input_size <= (max_input_len or MAX_INPUT_LEN))
    items = sorted(islice(usable, requests or MAX_REQUESTS + 1), key=lambda item: item.due_s or 0)
    if len(items) > MAX_REQUESTS:
        raise UsageError(f"{path} has over {MAX_REQUESTS:,} requests; take the first with workload.requests")
    return [replace(item, due_s=round((item.due_s or 0.0) - (items[0].due_s or 0.0), 6)) for item in items]


def _items(path: Path) -> Iterator[Item]:
    if path.suffix.lower() in JSON_SUFFIXES:
        records, (input_names, output_names), unit_s = json_records(path), _MOONCAKE, 0.001
    elif path.suffix.lower() in (*CSV_SUFFIXES, ".txt"):
        records, (input_names, output_names), unit_s = csv_records(path, [_TIME, *_BURSTGPT]), _BURSTGPT, 1.0
    else:
        raise UsageError(f"{path}: a trace is Mooncake's .jsonl or BurstGPT's .csv")
    for record in records:
        due_s = record.number(_TIME) * unit_s
        input_len, output_len = (
            record.count(input_names, MAX_INPUT_LEN),
            record.count(output_names, MAX_OUTPUT_LEN),
        )
        if input_len and output_len:  # a zero is a request that failed when the trace was taken
            yield Item(
                input_len=input_len, output_len=output_len, due_s=due_s, blocks=_blocks(record, input_len)
            )


def _blocks(record: FileRecord, input_len: int) -> tuple[str, ...]:
    ids = record.fields.get("hash_ids") or []
    if not isinstance(ids, list) or not all(isinstance(block, int | float | str) for block in ids):
        raise record.error("hash_ids must be a list of ids")
    if len(ids) > math.ceil(input_len / BLOCK_TOKENS):
        raise record.error(f"{len(ids)} hash_ids are too many for {input_len} tokens, at {BLOCK_TOKENS} each")
    return tuple(str(block).removesuffix(".0") for block in ids)
