"""A quick check, with no download, that the model still reads its prompt: it must recall a planted number."""

import random

from msgspec import Struct

from orchestrator.load.prompts import TAG_WORDS
from orchestrator.load.words import WORDS
from orchestrator.plan.quality import ANSWER_TOKENS, SPARE_TOKENS
from orchestrator.records.plan import Cell
from orchestrator.worker.bench import Bench

MIN_QUESTIONS, MAX_QUESTIONS, REQUESTS_PER_QUESTION = 2, 8, 4
# One token for each word and full stop.
_FILLER = (
    "the day is long",
    "we go down to the water",
    "people come and go",
    "there is work to do",
    "it is a good year",
)
_FACT = " The secret number is {}. Remember it."
_QUESTION = " What is the secret number? The secret number is"
_FACT_AND_QUESTION_TOKENS = 26


class Recall(Struct, frozen=True):
    accuracy: float
    answers: list[str]


def recall(bench: Bench, cell: Cell, context_tokens: int, deadline_s: float) -> Recall:
    """Every backend and compression gets the same questions, so their greedy answers can be compared."""
    workload = cell.workload
    count = min(max((workload.requests or 0) // REQUESTS_PER_QUESTION, MIN_QUESTIONS), MAX_QUESTIONS)
    prompter = bench.text_prompter(cell, deadline_s)
    tokens = min(
        cell.load.least_tokens - (workload.output_len or 0), context_tokens - ANSWER_TOKENS - SPARE_TOKENS
    )
    tokens = min(tokens, workload.input_len or tokens)
    filler_words = prompter.units(tokens) - _FACT_AND_QUESTION_TOKENS - TAG_WORDS
    draw = random.Random(f"{bench.config.seed}/{tokens}")
    numbers = [str(draw.randrange(10_000, 100_000)) for _ in range(count)]
    texts = [_text(draw, filler_words, number, (n + 0.5) / count) for n, number in enumerate(numbers)]
    answers = bench.answers_to([prompter.question(text, tokens, ANSWER_TOKENS) for text in texts], deadline_s)
    return Recall(
        sum(number in answer for number, answer in zip(numbers, answers, strict=True)) / count, answers
    )


def _text(draw: random.Random, filler_words: int, number: str, depth: float) -> str:
    sentences = []
    while True:
        sentence = draw.choice(_FILLER)
        filler_words -= len(sentence.split()) + 1
        if filler_words < 0:
            break
        sentences.append(f" {sentence}.")
    sentences.insert(round(depth * len(sentences)), _FACT.format(number))
    return " ".join(draw.choices(WORDS, k=TAG_WORDS)) + "".join(sentences) + _QUESTION
