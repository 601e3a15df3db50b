"""A ready server, and what it takes to put a workload's requests to it."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import msgspec

from orchestrator.load.client import Round, run_round
from orchestrator.load.prompts import Prompter, TextCounts
from orchestrator.load.reply import Reply, Request
from orchestrator.load.table import SentRound, tabulate
from orchestrator.load.target import Target
from orchestrator.load.words import WORDS
from orchestrator.records.config import Config
from orchestrator.records.failure import Cause, Failure
from orchestrator.records.plan import Cell
from orchestrator.worker.dialect import Dialect, DialectFinder, with_advice_on_token_ids
from orchestrator.worker.sampler import Sampler

PROBE_WORDS = 32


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
    _dialects: dict[bytes, Dialect] = field(default_factory=dict)
    _text_counts: dict[bytes, TextCounts] = field(default_factory=dict)

    def send(
        self, requests: Sequence[Request], concurrency: int | None, number: int, deadline_s: float
    ) -> SentRound:
        finished = self._run(requests, concurrency, deadline_s)
        sent = tabulate(finished, self.repeat, number, blanks_are_tokens=self.sampler.engine.installable)
        if self.sampler.engine.installable or not requests[0].has_token_ids:
            return sent
        return SentRound(sent.requests, [with_advice_on_token_ids(failure) for failure in sent.failures])

    def ask(self, request: Request) -> Reply:
        """Alone, since what else is in a batch can flip a greedy token."""
        reply = self._reply_to(request, time.monotonic() + self.config.timeouts.cell_s)
        require_success([reply.problem()])
        return reply

    def probe(self, cell: Cell, deadline_s: float) -> None:
        """Generates one token. The first time, it learns the server's dialect."""
        dialect = self._dialects.get(_kind_of_request(cell))
        if dialect is None:
            self._dialect(cell, deadline_s)
            return
        prompter = self._prompter(cell, dialect)
        request = prompter.id_probe() if dialect.takes_token_ids else prompter.word_probe([])
        self._prompt_tokens(request, deadline_s)

    def prompter(self, cell: Cell, deadline_s: float) -> Prompter:
        workload = cell.workload
        dialect = self._dialect(cell, deadline_s)
        if dialect.takes_token_ids:
            return self._prompter(cell, dialect)
        prompter = self.text_prompter(cell, deadline_s)
        if (
            workload.input_len
            and prompter.units(int(workload.input_len * (1 - workload.input_range_ratio))) < 1
        ):
            raise ProbeError("the chat template alone fills the prompt; raise input_len")
        if cell.load.has_images:
            image_tokens = self._image_tokens(cell, prompter, deadline_s)
            return replace(prompter, image_tokens=image_tokens if workload.images else 0)
        return prompter

    def _image_tokens(self, cell: Cell, prompter: Prompter, deadline_s: float) -> int:
        bare = self._prompt_tokens(prompter.word_probe([]), deadline_s)
        tokens = self._prompt_tokens(prompter.image_probe(cell.load.items), deadline_s) - bare
        if tokens < 1:
            raise ProbeError("the server counts no tokens for an image, so it may not have looked at it")
        return tokens

    def text_prompter(self, cell: Cell, deadline_s: float) -> Prompter:
        workload = cell.workload
        prompter = self._prompter(cell, self._dialect(cell, deadline_s))
        key = msgspec.json.encode([workload.api, workload.extra_body])  # either may change the template
        if key not in self._text_counts:
            # Every word, in parts that fit the shortest context.
            parts = [[], *(WORDS[first : first + PROBE_WORDS] for first in range(0, len(WORDS), PROBE_WORDS))]
            bare, *others = (self._prompt_tokens(prompter.word_probe(part), deadline_s) for part in parts)
            if min(others) <= bare:
                raise ProbeError("the server's count of prompt tokens does not grow with the prompt")
            self._text_counts[key] = TextCounts(bare, sum(count - bare for count in others) / len(WORDS))
        return replace(prompter, text=self._text_counts[key])

    def dialect_note(self, cell: Cell) -> str | None:
        """Of a cell that has been probed."""
        refused = sorted(self._dialects[_kind_of_request(cell)].refused_fields)
        return f"sent without {', '.join(refused)}, which the server refuses" if refused else None

    def _dialect(self, cell: Cell, deadline_s: float) -> Dialect:
        kind = _kind_of_request(cell)
        if kind not in self._dialects:
            finder = DialectFinder(lambda request: self._reply_to(request, deadline_s))
            prompter = self._prompter(cell, Dialect())
            is_ours = self.sampler.engine.installable
            found = finder.prompt_format(prompter) if is_ours else finder.whole_dialect(prompter)
            if isinstance(found, Failure):
                raise ProbeError(found.reason, found.cause, found.http_status)
            self._dialects[kind] = found
        return self._dialects[kind]

    def _prompter(self, cell: Cell, dialect: Dialect) -> Prompter:
        return Prompter(
            self.target,
            self.served_model,
            self.vocab_size,
            self.seed,
            cell.workload,
            cell.method,
            left_out=dialect.refused_fields,
        )

    def _run(self, requests: Sequence[Request], concurrency: int | None, deadline_s: float) -> Round:
        limit_s = deadline_s - time.monotonic()
        blanks_are_tokens = self.sampler.engine.installable
        return run_round(self.target, requests, concurrency, self.config.timeouts, limit_s, blanks_are_tokens)

    def _reply_to(self, request: Request, deadline_s: float) -> Reply:
        return self._run([request], None, deadline_s).replies[0]

    def _prompt_tokens(self, request: Request, deadline_s: float) -> int:
        reply = self._reply_to(request, deadline_s)
        require_success([reply.problem()])
        return reply.usage.prompt_tokens or 0


def _kind_of_request(cell: Cell) -> bytes:
    workload = cell.workload
    return msgspec.json.encode([workload.api, workload.extra_body, workload.needs_text])
