"""Reads the user's own prompts: ShareGPT or other JSON, JSON Lines, CSV, or one to a line."""

import math
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from orchestrator.inputs.record_files import (
    CSV_SUFFIXES,
    JSON_SUFFIXES,
    FileRecord,
    csv_records,
    json_records,
    named_fields,
    open_text,
)
from orchestrator.records.config import MAX_OUTPUT_LEN
from orchestrator.records.plan import Item

DEFAULT_MOST_PROMPTS = 1000
# Planning has no tokenizer, and so gives the same answer offline and for every model.
USUAL_BYTES_PER_TOKEN, MOST_BYTES_PER_TOKEN = 4, 8
_PROMPT = ("prompt", "text")
_OUTPUT_LEN = ("output_len", "output_length", "output_tokens", "max_tokens")
_LABELS_OF_TOTALS = ("total", "totals", "grand total", "subtotal", "sum")
_ROLES = {
    "human": "user",
    "gpt": "assistant",
    "chatgpt": "assistant",
    "bing": "assistant",
    "bard": "assistant",
}
_KNOWN_ROLES = ("user", "assistant", "system", "developer", "tool")


def read_prompts(
    path: Path, requests: int | None, max_input_len: int | None, output_len: int, seed: int
) -> list[Item]:
    """A seeded sample in the file's order, or the whole file as often as `requests` needs."""
    most_bytes = max_input_len * USUAL_BYTES_PER_TOKEN if max_input_len else math.inf
    every_item = (_item(record, output_len) for record in _records(path))
    items = [item for item in every_item if item and item.input_size <= most_bytes]
    count = requests or min(len(items), DEFAULT_MOST_PROMPTS)
    if count < len(items):
        return [items[index] for index in sorted(random.Random(seed).sample(range(len(items)), count))]
    return [items[index % len(items)] for index in range(count)] if items else []


def _records(path: Path) -> Iterator[FileRecord]:
    if path.suffix.lower() in JSON_SUFFIXES:
        yield from json_records(path)
    elif path.suffix.lower() in CSV_SUFFIXES:
        for record in csv_records(path, [_PROMPT]):
            if str(record.get(_PROMPT)).strip(" :").lower() in _LABELS_OF_TOTALS:
                raise record.error(
                    "this looks like a row of totals; delete it, or give such a prompt as JSON"
                )
            yield record
    else:
        with open_text(path) as file:
            yield from (
                FileRecord(path, line, {"prompt": text}) for line, text in enumerate(file, 1) if text.strip()
            )


def _item(record: FileRecord, output_len: int) -> Item | None:
    if "conversations" in record.fields or "messages" in record.fields:
        turns = _turns(record, record.get(("conversations", "messages")))
        asked = [position for position, (role, text) in enumerate(turns) if role == "user" and text]
        if not asked:  # ShareGPT has conversations that are empty, or only an answer
            _refuse_unknown_roles(record, turns)
            return None
        # ShareGPT is benchmarked by its first question; `messages` are a request, and go whole.
        first, last = (asked[0], asked[0]) if "conversations" in record.fields else (0, asked[-1])
        messages, answer = turns[first : last + 1], turns[last + 1 : last + 2]
        if answer and answer[0][1]:
            output_len = min(math.ceil(_size(record, answer[0][1]) / USUAL_BYTES_PER_TOKEN), MAX_OUTPUT_LEN)
    else:
        prompt = record.get(_PROMPT)
        if not (isinstance(prompt, str) and prompt.strip()):
            raise record.error("expected text in `prompt`, or `messages` or `conversations`")
        messages = [("user", prompt.strip())]
    if record.get(_OUTPUT_LEN) is not None:
        output_len = record.count(_OUTPUT_LEN, MAX_OUTPUT_LEN)
        if not output_len:
            raise record.error("output_len must be 1 or more")
    for _, text in messages:
        if "\0" in text:
            raise record.error("the prompt has a NUL character; save the file as UTF-8")
        _size(record, text)
    return Item(messages=tuple(messages), output_len=output_len)


def _turns(record: FileRecord, turns: Any) -> list[tuple[str, str]]:
    if not isinstance(turns, list) or not all(isinstance(turn, dict) for turn in turns):
        raise record.error("a conversation must be a list of objects")
    pairs = [
        (t.get("from", t.get("role")), t.get("value", t.get("content"))) for t in map(named_fields, turns)
    ]
    if not all(isinstance(part, str) for pair in pairs for part in pair):
        raise record.error("each turn needs text in `from` and `value`, or in `role` and `content`")
    return [(_role(str(role)), str(text).strip()) for role, text in pairs]


def _role(written: str) -> str:
    role = written.strip().lower()
    return _ROLES.get(role, role)


def _refuse_unknown_roles(record: FileRecord, turns: list[tuple[str, str]]) -> None:
    """One of them may be the question, and the conversation would be left out without a word."""
    for role, _ in turns:
        if role not in _KNOWN_ROLES:
            raise record.error(f"no turn is from `user` or `human`, and the role {role[:40]!r} is unknown")


def _size(record: FileRecord, text: str) -> int:
    try:
        return len(text.encode())
    except UnicodeError:
        raise record.error("the text has half of a surrogate pair, which no tokenizer takes") from None
