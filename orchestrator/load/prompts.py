"""Gives a round's items their content: seeded, of exact length, and never twice in a launch."""

import hashlib
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any, cast

import msgspec
import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from orchestrator.inputs.traces import BLOCK_TOKENS
from orchestrator.load.images import marked_image, synthetic_image
from orchestrator.load.messages import Message, as_chat, as_one_text
from orchestrator.load.reply import Reply, Request
from orchestrator.load.target import Target
from orchestrator.load.words import WORDS
from orchestrator.records.config import Workload
from orchestrator.records.method import Method, RateMethod
from orchestrator.records.plan import Item

# Defaults differ by engine, version and model, so none is left to them.
SAMPLING = {
    "temperature": 0.0,
    "top_p": 1.0,
    "frequency_penalty": 0.0,
    "presence_penalty": 0.0,
    "repetition_penalty": 1.0,
    "ignore_eos": True,
}
FIRST_WORD = "The"  # at the start of a text, other words may take several tokens
TAG_WORDS = 4  # random words before the user's own prompt keep it out of the prefix cache
INEXACT_SLACK = 0.1
PROBE_TOKENS = 8
_WORDS = np.array(WORDS, dtype=object)
LaterTurn = tuple[Message, int]  # what the user says next, and the length of the reply


@dataclass(frozen=True)
class TextCounts:
    """How a server counts our text, found by asking it."""

    template_tokens: int
    tokens_per_word: float


@dataclass(frozen=True)
class Prompter:
    """`seed` holds nothing about the backend, so compared cells get the same prompts."""

    target: Target
    served_model: str
    vocab_size: int
    seed: str
    workload: Workload
    method: Method
    text: TextCounts | None = None  # None: send token ids
    image_tokens: int = 0  # that a request's synthetic images take
    left_out: frozenset[str] = frozenset()  # fields that the server refuses

    def requests(self, items: list[Item], round_number: int) -> list[Request]:
        fresh = self._random(round_number)
        if items[0].messages:
            return self._own(items, fresh)
        block_tokens = items[0].block_tokens or BLOCK_TOKENS
        block = cache(lambda name: self._draw(self._random(round_number, name), block_tokens))
        uses = Counter(name for item in items for name in item.blocks)
        longest = 2 * (self.workload.input_len or 0)
        prefix = cache(lambda number: self._draw(self._random("prefix", number), longest))
        requests = []
        for position, item in enumerate(items):
            parts = [block(name) for name in item.blocks]
            cacheable = block_tokens * sum(uses[name] > 1 for name in item.blocks)
            if self.workload.prefix_ratio:
                cacheable = int(self.workload.prefix_ratio * item.input_size)
                parts = [prefix(position % self.workload.prefixes)[: self.units(cacheable)]]
            length = self.units(item.input_size)
            parts.append(self._draw(fresh, max(0, length - sum(map(len, parts)))))
            units = np.concatenate(parts)[:length]
            escort_tokens = self.method.escort_tokens(item.input_size)
            if escort_tokens:
                requests.append(self._escorted(item, units, escort_tokens, fresh))
            else:
                requests.append(self._synthetic(item, units, cacheable, fresh))
        return requests

    def word_probe(self, words: list[str], images: tuple[str, ...] = ()) -> Request:
        wire = self._wire([Message("user", " ".join([FIRST_WORD, *words]), images)], 1)
        return Request(wire=wire, output_tokens=1, is_probe=True)

    def id_probe(self) -> Request:
        ids = self._draw(self._random("probe"), PROBE_TOKENS).tolist()
        return Request(wire=self._wire(ids, 1), output_tokens=1, input_tokens=PROBE_TOKENS, is_probe=True)

    def image_probe(self, items: Sequence[Item]) -> Request:
        """The bare word probe, with a request's images."""
        own = next((turn for item in items for turn in item.turns if turn.images), None)
        random = self._random("probe")
        return self.word_probe([], _marked(own, random) if own else self._synthetic_images(random))

    def question(self, text: str, input_tokens: int, output_tokens: int, fields: dict[str, Any]) -> Request:
        fields = self.method.request_fields(input_tokens) | fields
        wire = self._wire([Message("user", text)], output_tokens, fields)
        return Request(wire=wire, output_tokens=output_tokens, is_probe=True, keep_text=True)

    def prompt_of(self, input_tokens: int, fields: dict[str, Any]) -> Request:
        """The same one under every method, for one output token."""
        units = self._draw(np.random.default_rng(0), self.units(input_tokens))
        wire = self._wire(self._as_prompt(units), 1, self.method.request_fields(input_tokens) | fields)
        return Request(wire=wire, output_tokens=1, is_probe=True)

    def units(self, tokens: int) -> int:
        """How many ids or words make a prompt of this many tokens."""
        if self.text is None:
            return tokens
        return max(0, round((tokens - self.text.template_tokens) / self.text.tokens_per_word))

    def _draw(self, random: np.random.Generator, count: int) -> NDArray[Any]:
        if self.text:
            return _WORDS[random.integers(0, len(_WORDS), count)]
        # Special tokens sit at either end of a vocabulary.
        return random.integers(self.vocab_size // 50, self.vocab_size * 9 // 10, count)

    def _synthetic_images(self, random: np.random.Generator) -> tuple[str, ...]:
        return tuple(synthetic_image(*self.workload.image_sides, random) for _ in range(self.workload.images))

    def _as_prompt(self, units: NDArray[Any], images: tuple[str, ...] = ()) -> list[Any]:
        if self.text:
            return [Message("user", " ".join([FIRST_WORD, *units.tolist()]), images)]
        return list(units.tolist())

    def _escorted(
        self, item: Item, units: NDArray[Any], escort_tokens: int, fresh: np.random.Generator
    ) -> Request:
        evicted = replace(item, input_len=escort_tokens, output_len=1)
        kept = replace(item, input_len=item.input_size - escort_tokens)
        escort = self._synthetic(evicted, units[:escort_tokens], 0, fresh)
        return replace(self._synthetic(kept, units[escort_tokens:], 0, fresh), escort=escort)

    def _synthetic(
        self, item: Item, units: NDArray[Any], cacheable: int, fresh: np.random.Generator
    ) -> Request:
        prompt = self._as_prompt(units, self._synthetic_images(fresh))
        slack = 0
        if self.text and self.text.tokens_per_word != 1:
            slack = math.ceil(INEXACT_SLACK * item.input_size + 2 * self.text.tokens_per_word)
        later = [(self._later_words(turn, fresh), turn.output_len) for turn in item.later_turns or ()]
        return self._request(item, prompt, later, cacheable + slack, slack)

    def _later_words(self, turn: Item, fresh: np.random.Generator) -> Message:
        tokens_per_word = self.text.tokens_per_word if self.text else 1
        (message,) = self._as_prompt(self._draw(fresh, round((turn.input_size - 1) / tokens_per_word)))
        return cast(Message, message)

    def _own(self, items: list[Item], fresh: np.random.Generator) -> list[Request]:
        keep = self.workload.keep_prefixes
        tag_of_pass = cache(lambda _: " ".join(self._draw(fresh, TAG_WORDS)))
        seen: Counter[object] = Counter()
        requests = []
        for position, item in enumerate(items):
            seen[item.messages] += 1
            first, *rest = _messages(item, fresh)
            tag = tag_of_pass(seen[item.messages] if keep else position)
            prompt = [replace(first, text=f"{tag}\n{first.text}"), *rest]
            later = [(_messages(turn, fresh)[0], turn.output_len) for turn in item.later_turns or ()]
            requests.append(self._request(item, prompt, later, item.input_size if keep else 0, 0))
        return requests

    def _request(
        self, item: Item, prompt: list[Any], later: Sequence[LaterTurn], cacheable: int, slack: int
    ) -> Request:
        # Random prompts share a first token or a few first words by chance, and all share the template.
        by_chance = (
            self.text.template_tokens + math.ceil(TAG_WORDS * self.text.tokens_per_word) if self.text else 1
        )
        fields = self.method.request_fields(item.input_len) if item.input_len else {}
        return Request(
            wire=self._wire(prompt, item.output_len, fields),
            output_tokens=item.output_len,
            may_stop_early=self.workload.may_stop_early,
            has_token_ids=self.text is None,
            input_tokens=item.input_len and item.input_len + self.image_tokens,
            input_slack_tokens=slack,
            cacheable_tokens=cacheable + by_chance,
            due_s=item.due_s,
            keep_text=bool(later),
            next_turn=partial(self._next_turn, prompt, len(prompt), later) if later else None,
        )

    def _next_turn(
        self, history: list[Message], replies_from: int, later: Sequence[LaterTurn], reply: Reply
    ) -> Request:
        """Made while the clock runs, since it holds the server's own reply."""
        (question, output_tokens), *rest = later
        history = [*history, Message("assistant", "".join(reply.texts or ())), question]
        return Request(
            wire=self._wire(history, output_tokens, replies_from=replies_from),
            output_tokens=output_tokens,
            may_stop_early=self.workload.may_stop_early,
            cacheable_tokens=(reply.usage.prompt_tokens or 0) + (reply.usage.completion_tokens or 0),
            history_tokens=reply.usage.prompt_tokens or 0,
            is_filler=reply.request.is_filler,
            keep_text=bool(rest),
            think_s=self.workload.think_time_s,
            next_turn=partial(self._next_turn, history, replies_from, rest) if rest else None,
        )

    def _wire(
        self,
        prompt: list[Any],
        output_tokens: int,
        fields: dict[str, Any] | None = None,
        replies_from: int | None = None,
    ) -> bytes:
        """`prompt` is token ids, or messages."""
        body = {"model": self.served_model, "stream": True, **self.options, "max_tokens": output_tokens}
        body |= fields or {}
        if self.workload.api == "chat":
            body["messages"] = as_chat(prompt)
            return self.target.post_bytes("/v1/chat/completions", msgspec.json.encode(body))
        is_ids = isinstance(prompt[0], int)
        body["prompt"] = prompt if is_ids else as_one_text(prompt, replies_from or len(prompt))
        return self.target.post_bytes("/v1/completions", msgspec.json.encode(body))

    @cached_property
    def options(self) -> dict[str, Any]:
        """The fields of a request that are neither its prompt nor its length."""
        fields = {"stream_options": {"include_usage": True}, **SAMPLING, **self.workload.extra_body}
        wanted = {name: value for name, value in fields.items() if value is not None}
        return {name: value for name, value in wanted.items() if name not in self.left_out}

    def _random(self, *purpose: object) -> np.random.Generator:
        if isinstance(self.method, RateMethod):  # its rates may share a launch, and so a prefix cache
            purpose = (*purpose, self.method)
        digest = hashlib.sha256(msgspec.json.encode([self.seed, self.workload, *purpose])).digest()
        return np.random.default_rng(int.from_bytes(digest))


def _messages(item: Item, random: np.random.Generator) -> list[Message]:
    *earlier, last = (Message(role, text) for role, text in item.messages)
    return [*earlier, replace(last, images=_marked(item, random))]


def _marked(item: Item, random: np.random.Generator) -> tuple[str, ...]:
    return tuple(marked_image(content, random) for content in item.images or ())
