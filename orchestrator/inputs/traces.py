"""Reads a timestamped trace: Azure's, BurstGPT's, Mooncake's, Qwen-Bailian's, Vidur's, or the user's own."""

from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from msgspec import UNSET
from msgspec.structs import replace

from orchestrator.errors import UsageError
from orchestrator.inputs.record_files import (
    CSV_SUFFIXES,
    JSON_SUFFIXES,
    MAX_TITLE_LINES,
    FileRecord,
    MissingColumns,
    csv_records,
    json_records,
    open_text,
)
from orchestrator.inputs.trace_blocks import MOONCAKE_BLOCK_TOKENS, prompt_blocks, tokens_per_block
from orchestrator.inputs.trace_times import NO_ARRIVAL_TIMES, TIME_NAMES, arrival_clock
from orchestrator.records.config import MAX_INPUT_LEN, MAX_OUTPUT_LEN, MAX_REQUESTS
from orchestrator.records.plan import Item

BLOCK_TOKENS = MOONCAKE_BLOCK_TOKENS  # of an item that states none
ROWS_THAT_SHOW_THE_FORM = 1000
_LENGTH_NAMES = (
    ("request_tokens", "response_tokens"),  # BurstGPT
    ("input_length", "output_length"),  # Mooncake, Qwen-Bailian
    ("contexttokens", "generatedtokens"),  # Azure
    ("context_tokens", "generated_tokens"),
    ("num_prefill_tokens", "num_decode_tokens"),  # Vidur
    ("input_tokens", "output_tokens"),
    ("prompt_tokens", "completion_tokens"),
)
_INPUT_NAMES, _OUTPUT_NAMES = zip(*_LENGTH_NAMES, strict=True)


def read_trace(path: Path, requests: int | None, max_input_len: int | None) -> list[Item]:
    """The first `requests` usable rows, in order of time, from time zero."""
    too_many = UsageError(f"{path} has over {MAX_REQUESTS:,} requests; take the first with workload.requests")
    if not (requests or max_input_len) and _has_too_many_rows(path):
        raise too_many
    usable = _items(path, max_input_len or MAX_INPUT_LEN)
    items = sorted(islice(usable, requests or MAX_REQUESTS + 1), key=lambda item: item.due_s or 0)
    if len(items) > MAX_REQUESTS:
        raise too_many
    return [replace(item, due_s=round((item.due_s or 0.0) - (items[0].due_s or 0.0), 6)) for item in items]


def _has_too_many_rows(path: Path) -> bool:
    """Counting a table's lines is far quicker than reading them."""
    if path.suffix.lower() not in CSV_SUFFIXES:
        return False
    with open_text(path, of_any_size=True) as file:
        rows = filter(str.strip, file)
        return any(islice(rows, MAX_TITLE_LINES + 1 + MAX_REQUESTS, None))


def _items(path: Path, max_input_len: int) -> Iterator[Item]:
    records = _records(path)
    first_rows = list(islice(records, ROWS_THAT_SHOW_THE_FORM))
    if not first_rows:
        return
    input_names, output_names = _length_names(first_rows[0])
    block_tokens = tokens_per_block(first_rows, input_names)
    seconds_after_first = arrival_clock(first_rows, block_tokens)
    block_tokens = block_tokens or BLOCK_TOKENS

    for record in chain(first_rows, records):
        due_s = seconds_after_first(record)
        input_len = record.count(input_names, MAX_INPUT_LEN)
        output_len = record.count(output_names, MAX_OUTPUT_LEN)
        has_failed = not (input_len and output_len)  # when the trace was taken
        if has_failed or input_len > max_input_len:
            continue
        yield Item(
            input_len=input_len,
            output_len=output_len,
            due_s=due_s,
            blocks=prompt_blocks(record, input_len, block_tokens),
            block_tokens=UNSET if block_tokens == BLOCK_TOKENS else block_tokens,
        )


def _records(path: Path) -> Iterator[FileRecord]:
    if path.suffix.lower() in JSON_SUFFIXES:
        yield from json_records(path)
    elif path.suffix.lower() in (*CSV_SUFFIXES, ".txt"):
        try:
            # A week of Azure's traffic is past the limit of size, and only its first rows are read.
            yield from csv_records(path, [TIME_NAMES, _INPUT_NAMES, _OUTPUT_NAMES], of_any_size=True)
        except MissingColumns as error:
            if error.missing == [TIME_NAMES]:
                raise UsageError(f"{path} {NO_ARRIVAL_TIMES}") from None
            raise
    else:
        raise UsageError(
            f"{path}: a trace is a .csv, .tsv, .json or .jsonl file; unpack it, or save it as one"
        )


def _length_names(first: FileRecord) -> tuple[list[str], list[str]]:
    """Every spelling. The file's own comes first, because a message names that one."""
    own = next((pair for pair in _LENGTH_NAMES if first.fields.keys() & pair), None)
    if not own:
        raise first.error("expected a request with timestamp, input_length and output_length")
    return [own[0], *_INPUT_NAMES], [own[1], *_OUTPUT_NAMES]
