"""Puts the recall suite's items to a server, under one cell's method."""

import math
import time

from msgspec.structs import replace

from orchestrator.engines import engine_for
from orchestrator.load.recall_items import DIGITS, recall_item
from orchestrator.load.reply import Reply
from orchestrator.plan.quality import ANSWER_TOKENS, SPARE_TOKENS
from orchestrator.records.measurement import Answer
from orchestrator.records.plan import Cell
from orchestrator.records.result import RecallMode
from orchestrator.worker.bench import Bench, ProbeError

LIKELIEST_TOKENS = 5


class Examiner:
    def __init__(self, bench: Bench, cell: Cell, context_tokens: int) -> None:
        self._bench, self._engine = bench, engine_for(cell.setup.backend.kind)
        if self._engine.installable:  # in a chat, a model may talk or think before it answers
            workload = replace(cell.workload, api="completions", images=0)
            cell = replace(cell, load=replace(cell.load, workload=workload))
        self._is_chat = cell.workload.api == "chat"
        self._asks_for_logprobs = not self._is_chat
        self._tokens = prompt_tokens(cell, context_tokens)
        self._prompter = bench.text_prompter(cell, time.monotonic() + bench.config.timeouts.cell_s)

    def answers_to(self, number: int) -> list[Answer]:
        """With the question known and, where the engine can hold it back, unknown."""
        item = recall_item(self._bench.config.seed, number, self._prompter.units(self._tokens) + 1)
        held_back: dict[RecallMode, str | None] = {"known": None, "unknown": item.question}
        answers = []
        for mode, question in held_back.items():
            fields = self._engine.recall_fields(item.answer, question)
            if fields is not None:
                reply = self._ask(item.context + item.question, fields)
                text = "".join(reply.texts or ())
                is_right = self._is_right(text, item.answer.strip())
                answers.append(Answer(number, mode, is_right, text, list(map(_ranked, reply.top_logprobs))))
        return answers

    def _is_right(self, text: str, code: str) -> bool:
        return code in text if self._is_chat else text.lstrip().startswith(code)

    def _ask(self, text: str, fields: dict[str, object]) -> Reply:
        output_tokens = ANSWER_TOKENS if self._is_chat else DIGITS + 1
        if self._asks_for_logprobs:
            with_logprobs = fields | {"logprobs": LIKELIEST_TOKENS}
            try:
                return self._bench.ask(
                    self._prompter.question(text, self._tokens, output_tokens, with_logprobs)
                )
            except ProbeError as error:
                if not error.failure.http_status:
                    raise
                self._asks_for_logprobs = False
        return self._bench.ask(self._prompter.question(text, self._tokens, output_tokens, fields))


def prompt_tokens(cell: Cell, context_tokens: int) -> int:
    """The cell's input length, or one that stands for those of its file."""
    workload = cell.workload
    tokens = workload.input_len or cell.load.least_tokens - (workload.output_len or 0)
    return min(tokens, context_tokens - ANSWER_TOKENS - SPARE_TOKENS) if cell.probed else tokens


def _ranked(logprobs: dict[str, float]) -> list[tuple[str, float]]:
    by_rank = sorted(logprobs, key=logprobs.__getitem__, reverse=True)
    return [(token, round(math.exp(logprobs[token]), 4)) for token in by_rank]
