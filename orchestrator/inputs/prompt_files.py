"""Reads the user's own prompts: ShareGPT, MT-bench or other JSON, JSON Lines, CSV, or one to a line."""

import math
import random
from collections.abc import Iterator
from dataclasses import replace as changed
from pathlib import Path

from msgspec import UNSET, Struct
from msgspec.structs import replace

from orchestrator.errors import UsageError
from orchestrator.inputs.conversations import PROMPT, Message, messages_of
from orchestrator.inputs.images import read_image
from orchestrator.inputs.record_files import (
    CSV_SUFFIXES,
    JSON_SUFFIXES,
    MAX_FILE_BYTES,
    FileRecord,
    csv_records,
    json_records,
    open_text,
)
from orchestrator.records.config import MAX_OUTPUT_LEN
from orchestrator.records.plan import Item

DEFAULT_MOST_PROMPTS = 1000
# Planning has no tokenizer, and so gives the same answer offline and for every model.
USUAL_BYTES_PER_TOKEN, MOST_BYTES_PER_TOKEN = 4, 8
_OUTPUT_LEN = ("output_len", "output_length", "output_tokens", "max_tokens")
_LABELS_OF_TOTALS = ("total", "totals", "grand total", "subtotal", "sum")


class _Turn(Struct, frozen=True):
    """Its images are read only if it is chosen."""

    item: Item
    images: tuple[str, ...]
    place: FileRecord


def read_prompts(
    path: Path, requests: int | None, max_input_len: int | None, output_len: int, seed: int, turns: int
) -> list[Item]:
    """A seeded sample in the file's order, or the whole file as often as `requests` needs."""
    most_bytes = max_input_len * USUAL_BYTES_PER_TOKEN if max_input_len else math.inf
    every = (_turns(record, output_len, turns) for record in _records(path))
    found = [one for one in every if len(one) == turns and _last_input_bytes(one) <= most_bytes]
    count = requests or min(len(found), DEFAULT_MOST_PROMPTS)
    if count < len(found):
        found = [found[index] for index in sorted(random.Random(seed).sample(range(len(found)), count))]
    items, image_bytes = [], 0
    for conversation in found:
        first, *later = map(_with_images, conversation)
        items.append(replace(first, later_turns=tuple(later) or UNSET))
        image_bytes += sum(len(image) for turn in items[-1].turns for image in turn.images or ())
        if image_bytes > MAX_FILE_BYTES:
            raise UsageError(f"the images of {path} are past the limit of 1 GiB; lower workload.requests")
    return [items[index % len(items)] for index in range(count)] if items else []


def _records(path: Path) -> Iterator[FileRecord]:
    if path.suffix.lower() in JSON_SUFFIXES:
        yield from json_records(path)
    elif path.suffix.lower() in CSV_SUFFIXES:
        for record in csv_records(path, [PROMPT]):
            if str(record.get(PROMPT)).strip(" :").lower() in _LABELS_OF_TOTALS:
                raise record.error(
                    "this looks like a row of totals; delete it, or give such a prompt as JSON"
                )
            yield record
    else:
        with open_text(path) as file:
            yield from (
                FileRecord(path, line, {"prompt": text}) for line, text in enumerate(file, 1) if text.strip()
            )


def _turns(record: FileRecord, output_len: int, turns: int) -> list[_Turn]:
    """At most so many."""
    messages = messages_of(record)
    asked = [place for place, message in enumerate(messages) if message.is_question]
    if not asked:
        return []
    if "conversations" in record.fields:  # ShareGPT is benchmarked from its first question
        spans = [(asked[0], asked[0])]
    else:  # `messages` are one request, and go whole
        spans = [(0, asked[-1] if turns == 1 and "messages" in record.fields else asked[0])]
    spans += [(place, place) for place in asked[1:turns]]
    found = []
    for first, last in spans:
        sent = messages[first : last + 1]
        item = Item(
            messages=tuple((message.role, _checked(record, message.text)) for message in sent),
            output_len=_output_len(record, messages[last + 1 : last + 2], output_len),
        )
        images = tuple(image for message in sent for image in message.images)
        found.append(_Turn(item, images, changed(record, fields={})))
    return found


def _output_len(record: FileRecord, following: list[Message], default: int) -> int:
    if record.get(_OUTPUT_LEN) is not None:
        output_len = record.count(_OUTPUT_LEN, MAX_OUTPUT_LEN)
        if not output_len:
            raise record.error("output_len must be 1 or more")
        return output_len
    if following and following[0].text and following[0].role != "user":
        return min(math.ceil(_size(record, following[0].text) / USUAL_BYTES_PER_TOKEN), MAX_OUTPUT_LEN)
    return default


def _last_input_bytes(turns: list[_Turn]) -> int:
    replies_bytes = USUAL_BYTES_PER_TOKEN * sum(turn.item.output_len for turn in turns[:-1])
    return replies_bytes + sum(turn.item.input_size for turn in turns)


def _with_images(turn: _Turn) -> Item:
    return replace(turn.item, images=tuple(read_image(turn.place, source) for source in turn.images) or UNSET)


def _checked(record: FileRecord, text: str) -> str:
    if "\0" in text:
        raise record.error("the prompt has a NUL character; save the file as UTF-8")
    _size(record, text)
    return text


def _size(record: FileRecord, text: str) -> int:
    try:
        return len(text.encode())
    except UnicodeError:
        raise record.error("the text has half of a surrogate pair, which no tokenizer takes") from None
