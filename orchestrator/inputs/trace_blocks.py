"""A trace's hash ids: equal ids stand for equal blocks of prompt."""

import json
import math
from collections.abc import Sequence
from contextlib import suppress

from orchestrator.inputs.record_files import FileRecord
from orchestrator.records.config import MAX_INPUT_LEN

MOONCAKE_BLOCK_TOKENS, BAILIAN_BLOCK_TOKENS = 512, 16
_BLOCK_SIZES = (MOONCAKE_BLOCK_TOKENS, 256, 128, 64, 32, BAILIAN_BLOCK_TOKENS)
_VIDUR_IDS = "block_hash_ids"


def tokens_per_block(rows: Sequence[FileRecord], input_names: Sequence[str]) -> int | None:
    """What a hash id stands for, if there are any. Mooncake's may cover only the start of a prompt."""
    if rows[0].get([_VIDUR_IDS]):
        return _stated_block_tokens(rows[0])
    hashed = [(row.count(input_names, MAX_INPUT_LEN), len(_ids(row, "hash_ids"))) for row in rows]
    hashed = [(input_len, ids) for input_len, ids in hashed if input_len and ids]
    if not hashed:
        return None
    for size in _BLOCK_SIZES:
        if all(input_len // size <= ids <= math.ceil(input_len / size) for input_len, ids in hashed):
            return size
    return BAILIAN_BLOCK_TOKENS if "parent_chat_id" in rows[0].fields else MOONCAKE_BLOCK_TOKENS


def prompt_blocks(record: FileRecord, input_len: int, block_tokens: int) -> tuple[str, ...]:
    if record.fields.get(_VIDUR_IDS):
        if _stated_block_tokens(record) != block_tokens:
            raise record.wrong(["block_size"], "the same in every row")
        ids = _ids(record, _VIDUR_IDS)[: input_len // block_tokens]  # the rest stand for the reply
    else:
        ids = _ids(record, "hash_ids")
    if len(ids) > math.ceil(input_len / block_tokens):
        raise record.error(f"{len(ids)} hash_ids are too many for {input_len} tokens, at {block_tokens} each")
    return ids


def _stated_block_tokens(record: FileRecord) -> int:
    block_tokens = record.count(["block_size"], MAX_INPUT_LEN)
    if not block_tokens:
        raise record.wrong(["block_size"], "1 or more")
    return block_tokens


def _ids(record: FileRecord, name: str) -> tuple[str, ...]:
    ids = record.fields.get(name)
    if not ids:
        return ()
    if isinstance(ids, str):  # a cell of a table
        with suppress(ValueError, RecursionError):
            ids = json.loads(ids)
    if not isinstance(ids, list) or not set(map(type, ids)) <= {int, float, str}:
        raise record.wrong([name], "a list of ids")
    return tuple(str(block).removesuffix(".0") for block in ids)
