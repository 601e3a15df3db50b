"""The recall suite's items: numbers planted in filler, and a question that one of them answers."""

import random
import re
from collections.abc import Callable

from msgspec import Struct

from orchestrator.analysis.recall import task_of
from orchestrator.load.prompts import TAG_WORDS
from orchestrator.load.words import WORDS

DIGITS = 4  # several tokens, since an engine takes a reply's first from the uncompressed prompt
GOLDEN_RATIO = 1.618034  # any run of its multiples spreads evenly
_KEYS = ("red", "blue", "green", "black", "white", "gold", "brown", "yellow")
_FILLER = (
    " the day is long.",
    " we go down to the water.",
    " people come and go.",
    " there is work to do.",
    " it is a good year.",
)
_TOKEN = re.compile(r"[A-Za-z]+| (?=\d)|\S")  # at most: some tokenizers join digits


class RecallItem(Struct, frozen=True):
    context: str
    question: str
    answer: str


class _Task(Struct, frozen=True, kw_only=True):
    facts: list[str]  # in their order. The first holds the answer
    distractors: list[str]
    question: str


def recall_item(seed: int, number: int, tokens: int) -> RecallItem:
    """Every backend and compression gets the same, so their marks can be paired."""
    draw = random.Random(f"{seed}/{tokens}/{number}")
    codes = [str(code) for code in draw.sample(range(10 ** (DIGITS - 1), 10**DIGITS), 4)]
    task = _TASKS[task_of(number)](draw.sample(_KEYS, len(_KEYS)), codes)
    room = tokens - TAG_WORDS - _tokens("".join(task.facts) + task.question)

    depth = (0.5 + number * GOLDEN_RATIO) % 1
    depths = [depth, *sorted(draw.uniform(depth, 1) for _ in task.facts[1:])]
    placed = list(zip(depths, task.facts, strict=True))
    for sentence in task.distractors:
        if _tokens(sentence) <= room:
            room -= _tokens(sentence)
            placed.append((draw.random(), sentence))
    filler_tokens = {sentence: _tokens(sentence) for sentence in _FILLER}
    while room >= filler_tokens[sentence := draw.choice(_FILLER)]:
        room -= filler_tokens[sentence]
        placed.append((draw.random(), sentence))

    opening = " ".join(draw.choices(WORDS, k=TAG_WORDS + max(0, room)))  # no two share a prefix
    context = opening + "".join(sentence for _, sentence in sorted(placed))
    return RecallItem(context, task.question, f" {codes[0]}")


def _several_keys(keys: list[str], codes: list[str]) -> _Task:
    asked, *others = map(_code_of, keys, codes)
    return _Task(facts=[asked], distractors=others, question=_what_is(keys[0]))


def _several_values(keys: list[str], codes: list[str]) -> _Task:
    owners = [keys[0], keys[0], keys[1], keys[1]]
    sentences = [f" One code for {key} is {code}." for key, code in zip(owners, codes, strict=True)]
    question = f" What are the two codes for {keys[0]}? One code for {keys[0]} is {codes[1]} and the other is"
    return _Task(facts=sentences[:2], distractors=sentences[2:], question=question)


def _tracing(keys: list[str], codes: list[str]) -> _Task:
    return _Task(
        facts=[_code_of(keys[0], codes[0]), _same_as(keys[1], keys[0]), _same_as(keys[2], keys[1])],
        distractors=[_code_of(keys[3], codes[1]), _same_as(keys[4], keys[3])],
        question=f"{_what_is(keys[2])} the number",
    )


def _code_of(key: str, code: str) -> str:
    return f" The code for {key} is {code}."


def _same_as(key: str, other: str) -> str:
    return f" We give {key} the same code as {other}."


def _what_is(key: str) -> str:
    return f" What is the code for {key}? The code for {key} is"


def _tokens(text: str) -> int:
    return len(_TOKEN.findall(text))


_TASKS: dict[str, Callable[[list[str], list[str]], _Task]] = {
    "keys": _several_keys,
    "values": _several_values,
    "tracing": _tracing,
}
