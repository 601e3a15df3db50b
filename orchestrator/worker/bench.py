"""A ready server, and what it takes to put a workload's requests to it."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import msgspec

from orchestrator.load.client import run_round
from orchestrator.load.prompts import Prompter, TextCounts
from orchestrator.load.reply import Request
from orchestrator.load.table import SentRound, tabulate
from orchestrator.load.target import Target
from orchestrator.load.words import WORDS
from orchestrator.records.config import Config, Workload
from orchestrator.records.failure import Cause, Failure
from orchestrator.records.plan import Cell, Item
from orchestrator.worker.sampler import Sampler

PROBE_TOKENS, PROBE_WORDS = 8, 32
_REFUSALS_OF_TOKEN_IDS = (400, 422, 500)


class ProbeError(Exception):
    """A request around the timed rounds failed."""

    def __init__(self, reason: str, cause: Cause = Cause.SETUP, http_status: int | None = None) -> None:
        super().__init__(reason)
        self.failure = Failure(cause, reason, http_status)


def require_success(failures: Iterable[Failure | None]) -> None:
    failure = next(filter(None, failures), None)
    if failure:
        raise ProbeError(failure.reason, failure.cause, failure.http_status)


@dataclass
class Bench:
    config: Config
    target: Target
    served_model: str
    vocab_size: int
    seed: str
    repeat: int
    sampler: Sampler
    _takes_token_ids: bool | None = None
    _text_counts: dict[bytes, TextCounts] = field(default_factory=dict)

    def send(
        self, requests: Sequence[Request], concurrency: int | None, number: int, deadline_s: float
    ) -> SentRound:
        limit_s = deadline_s - time.monotonic()
        blanks_are_tokens = self.sampler.engine.installable
        finished = run_round(
            self.target, requests, concurrency, self.config.timeouts, limit_s, blanks_are_tokens
        )
        return tabulate(finished, self.repeat, number, blanks_are_tokens)

    def answers_to(self, questions: Sequence[Request], deadline_s: float) -> list[str]:
        """One at a time, since what else is in a batch can flip a greedy token."""
        replies = run_round(
            self.target, questions, 1, self.config.timeouts, deadline_s - time.monotonic()
        ).replies
        require_success(reply.problem() for reply in replies)
        return ["".join(reply.texts or ()) for reply in replies]

    def probe(self, cell: Cell, deadline_s: float) -> None:
        """Generates one token, and so learns whether the server takes token ids."""
        workload = msgspec.structs.replace(cell.workload, prefix_ratio=0)
        prompter = replace(self._prompter(cell), workload=workload)
        if not _needs_text(workload):
            try:
                (request,) = prompter.requests([Item(input_len=PROBE_TOKENS, output_len=1)], round_number=-1)
                self._prompt_tokens(request, deadline_s)
                self._takes_token_ids = True
                return
            except ProbeError as error:
                if error.failure.http_status not in _REFUSALS_OF_TOKEN_IDS:
                    raise
                self._takes_token_ids = False
        self._prompt_tokens(prompter.word_probe([]), deadline_s)

    def prompter(self, cell: Cell, deadline_s: float) -> Prompter:
        workload = cell.workload
        if not _needs_text(workload):
            if self._takes_token_ids is None:
                self.probe(cell, deadline_s)
            if self._takes_token_ids:
                return self._prompter(cell)
        prompter = self.text_prompter(cell, deadline_s)
        if (
            workload.input_len
            and prompter.units(int(workload.input_len * (1 - workload.input_range_ratio))) < 1
        ):
            raise ProbeError("the chat template alone fills the prompt; raise input_len")
        return prompter

    def text_prompter(self, cell: Cell, deadline_s: float) -> Prompter:
        workload, prompter = cell.workload, self._prompter(cell)
        key = msgspec.json.encode([workload.api, workload.extra_body])  # either may change the template
        if key not in self._text_counts:
            # Every word, in parts that fit the shortest context.
            parts = [[], *(WORDS[first : first + PROBE_WORDS] for first in range(0, len(WORDS), PROBE_WORDS))]
            bare, *others = (self._prompt_tokens(prompter.word_probe(part), deadline_s) for part in parts)
            if min(others) <= bare:
                raise ProbeError("the server's count of prompt tokens does not grow with the prompt")
            self._text_counts[key] = TextCounts(bare, sum(count - bare for count in others) / len(WORDS))
        return replace(prompter, text=self._text_counts[key])

    def _prompter(self, cell: Cell) -> Prompter:
        return Prompter(
            self.target, self.served_model, self.vocab_size, self.seed, cell.workload, cell.method
        )

    def _prompt_tokens(self, request: Request, deadline_s: float) -> int:
        sent = self.send([request], None, -1, deadline_s)
        require_success(sent.failures)
        return int(sent.requests["input_tokens"][0].as_py())


def _needs_text(workload: Workload) -> bool:
    return workload.api == "chat" or workload.text_prompts or bool(workload.prompts)
