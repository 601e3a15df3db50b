"""One request, and what its stream of events says: when tokens came, how many, and whether it succeeded."""

from array import array
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from orchestrator.load.sse import EventFramer
from orchestrator.records.failure import Cause, Failure, cause_of_status
from orchestrator.text import one_line

MAX_ERROR_CHARS = 400
# Servers have their own finish reasons. Any other is a success if the counts are right.
_STOPPED_BY_THE_MODEL = ("stop", "eos_token", "stop_sequence", "tool_calls")
_CUT_OFF = ("abort", "cancelled", "content_filter", "error", "timeout")


class Request(Struct, frozen=True, kw_only=True):
    wire: bytes
    output_tokens: int
    may_stop_early: bool = False
    has_token_ids: bool = False
    is_probe: bool = False  # the model may stop before its first token
    input_tokens: int | None = None  # what the server must count, where that is known
    input_slack_tokens: int = 0
    cacheable_tokens: int = 0  # what a prefix cache may rightly serve
    keep_text: bool = False
    is_filler: bool = False  # it keeps the load up, and is sent only while an earlier request is open
    escort: "Request | None" = None  # more of its prompt, which goes just before it, in the same slot
    next_turn: "Callable[[Reply], Request] | None" = None  # makes it from this one's reply
    history_tokens: int = 0  # of a later turn: the prompt before it, which its own must exceed
    think_s: float = 0  # of a later turn: the pause after the reply before it
    due_s: float | None = None  # open loop: when to send, from the start of the round


class _Delta(Struct, gc=False):
    role: str | None = None
    content: str | list[Any] | None = None  # a list has parts, of text or of thinking
    reasoning: str | None = None
    reasoning_content: str | None = None
    tool_calls: Any = None


class _Choice(Struct, gc=False):
    text: str | None = None
    delta: _Delta | None = None
    finish_reason: str | None = None
    logprobs: Any = None


class _PromptDetails(Struct, gc=False):
    cached_tokens: int | None = None


class Usage(Struct, gc=False):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    prompt_tokens_details: _PromptDetails | None = None
    kv_cache_bytes: int | None = None  # that the prompt took, once compressed

    @property
    def cached_tokens(self) -> int | None:
        return self.prompt_tokens_details.cached_tokens if self.prompt_tokens_details else None


class _Event(Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: Usage | None = None
    timings: Any = None  # llama.cpp's
    error: Any = None
    message: Any = None  # older engines send an error's fields bare


_decode = msgspec.json.Decoder(_Event).decode


def _text_of_part(part: object) -> str:
    if isinstance(part, list):
        return "".join(map(_text_of_part, part))
    if isinstance(part, dict):
        return _text_of_part(part.get("text") or part.get("thinking"))
    return part if isinstance(part, str) else ""


class Reply:
    """Events are reduced to their times as they come: kept whole, a long round's would fill the memory."""

    def __init__(self, request: Request, number: int = 0) -> None:
        self.request = request
        self.number, self.turn = number, 1  # the turns of a conversation share its number
        self.escort = Reply(request.escort, number) if request.escort else None
        self.due_ns = 0  # open loop: by the schedule; closed loop: when a slot came free
        self.sent_ns = 0  # for the first time
        self.ended_ns = 0
        self.resends = 0
        self.events_ns = array("q")
        self.blank_events: list[int] = []  # positions in events_ns of the events with empty text
        # How late a time can be, when the client read several events at once and so got one time for all.
        self.first_read_lag_ns = self.worst_read_lag_ns = 0
        self.usage = Usage()
        self.finish_reason: str | None = None
        self.finished_ns = 0
        self.is_from_llama_cpp = False
        self.failure: Failure | None = None
        self.hung_up = False  # a failure, unless the stream had finished: a body may end with its connection
        self.texts: list[str] | None = [] if request.keep_text else None
        self.top_logprobs: list[dict[str, float]] = []  # by token, where texts are kept
        self.status = 200
        self._error_body = b""
        self._framer = EventFramer()

    def next_turn(self) -> "Reply | None":
        """Once it has ended. A conversation stops at a failure."""
        if not self.request.next_turn or self.problem():
            return None
        following = Reply(self.request.next_turn(self), self.number)
        following.turn = self.turn + 1
        following.due_ns = self.ended_ns + int(1e9 * following.request.think_s)
        # Or else a round would hold each history once for every turn.
        self.request, self.texts = replace(self.request, wire=b"", next_turn=None), None
        return following

    def feed(self, received: bytes, at_ns: int) -> None:
        if self.status != 200:
            self._error_body = (self._error_body + received)[: 8 * MAX_ERROR_CHARS]
            return
        for data in self._framer.feed(received):
            if data == b"[DONE]" or not data:
                continue
            event = _decode(data)
            if event.error or event.message:
                reason = f"error in the stream: {data.decode(errors='replace')}"
                self.fail(Cause.REQUEST_FAILED, reason, self.status)
            elif event.choices:
                choice = event.choices[0]
                if choice.finish_reason:
                    self.finish_reason = choice.finish_reason
                    self.finished_ns = self.finished_ns or at_ns
                if self.texts is not None and isinstance(choice.logprobs, dict):
                    self.top_logprobs += filter(None, choice.logprobs.get("top_logprobs") or ())
                text: Any = choice.text
                delta = choice.delta
                if delta:
                    text = delta.reasoning_content or delta.reasoning or delta.tool_calls or delta.content
                    if type(text) is list and not delta.tool_calls:
                        text = _text_of_part(text)
                    if delta.role and not text:
                        text = None
                if text is not None:
                    if not text:
                        self.blank_events.append(len(self.events_ns))
                    elif self.texts is not None:
                        self.texts.append(str(text))
                    self.events_ns.append(at_ns)
            if event.usage:
                if self.finish_reason:
                    self._add_usage(event.usage, event.timings)
                else:
                    self.usage = event.usage  # some servers send a running count with every token

    def _add_usage(self, told: Usage, timings: object) -> None:
        """The last usage may come in parts, or again as zeros. A count that was told stands."""
        usage = self.usage
        usage.prompt_tokens = told.prompt_tokens or usage.prompt_tokens
        usage.completion_tokens = told.completion_tokens or usage.completion_tokens
        usage.kv_cache_bytes = told.kv_cache_bytes or usage.kv_cache_bytes
        details = told.prompt_tokens_details
        if isinstance(timings, dict) and "predicted_n" in timings:
            self.is_from_llama_cpp = True
            details = details or _PromptDetails(timings.get("cache_n"))
        if details and (details.cached_tokens or not usage.prompt_tokens_details):
            usage.prompt_tokens_details = details

    def fail(self, cause: Cause, reason: str, http_status: int | None = None) -> None:
        self.failure = self.failure or Failure(cause, one_line(reason, MAX_ERROR_CHARS), http_status)

    def token_times_ns(self, blanks_are_tokens: bool) -> "array[int]":
        times_ns = self._times_of_token_events_ns(blanks_are_tokens)
        if self._ended_with_unseen_tokens(times_ns):
            return times_ns + array("q", [self.finished_ns])
        return times_ns

    def _times_of_token_events_ns(self, blanks_are_tokens: bool) -> "array[int]":
        """A token that is half a character has no text yet, but some servers send empty events as filler.

        vLLM and SGLang never do. For other servers the blanks count only if the server's token count
        needs every one of them, or every one but that which closes the stream.
        """
        count = self.usage.completion_tokens or 0
        events = len(self.events_ns)
        if not self.blank_events or events == count or (blanks_are_tokens and events < count):
            return self.events_ns
        closes_with_a_blank = self.blank_events[-1] == events - 1 and self.events_ns[-1] == self.finished_ns
        if closes_with_a_blank and events - 1 == count:
            return self.events_ns[:-1]
        blanks = set(self.blank_events)
        return array("q", (at_ns for position, at_ns in enumerate(self.events_ns) if position not in blanks))

    def _ended_with_unseen_tokens(self, times_ns: "array[int]") -> bool:
        """llama.cpp sends no event for half a character, and LiteLLM none for any token without text.

        With fewer events than tokens, a finish that is late enough for more tokens is taken as the last.
        """
        count = self.usage.completion_tokens or 0
        if len(times_ns) >= count or not self.finished_ns:
            return False
        if not times_ns:
            return count == 1  # of several, nothing tells when the first came
        token_ns = (self.finished_ns - self.sent_ns) / count
        return self.finished_ns - times_ns[-1] > token_ns / 2

    def progress_ns(self, blanks_are_tokens: bool) -> int:
        """When its last token came. Empty events that may be filler, or outnumber its tokens, are none."""
        last = len(self.events_ns) - 1
        for blank in reversed(self.blank_events):
            if blank != last or (blanks_are_tokens and blank < self.request.output_tokens):
                break
            last -= 1
        return self.events_ns[last] if last >= 0 else 0

    def problem(self) -> Failure | None:
        """Why this request does not count, once its stream has ended."""
        if self.status != 200:
            reason = f"HTTP {self.status}: {self._error_body.decode(errors='replace')}"
            return Failure(cause_of_status(self.status), one_line(reason, MAX_ERROR_CHARS), self.status)
        own = self.failure or self._flaw_of_stream() or self._flaw_of_counts()
        return own or (self.escort.problem() if self.escort else None)

    def _flaw_of_stream(self) -> Failure | None:
        if self.finish_reason and self.finish_reason not in _CUT_OFF:
            return None
        if self._framer.holds_plain_json and not self.events_ns:
            return Failure(Cause.SETUP, "the server answers in one piece, and must stream to be measured")
        if self.hung_up and not self.finish_reason:
            return Failure(Cause.REQUEST_FAILED, "connection lost: the server closed it")
        reason = f"the stream ended with finish reason {self.finish_reason or 'missing'}"
        return Failure(Cause.REQUEST_FAILED, reason)

    def _flaw_of_counts(self) -> Failure | None:
        """A server that finishes properly with other counts has its own dialect. It has not failed."""
        request = self.request
        input_tokens = self.usage.prompt_tokens
        output_tokens = self.usage.completion_tokens or 0
        has_stopped = self.finish_reason in _STOPPED_BY_THE_MODEL
        text_events = len(self.events_ns) - len(self.blank_events)
        is_empty = has_stopped and not text_events
        if not input_tokens or not (output_tokens or is_empty):
            if self.hung_up:
                return Failure(Cause.REQUEST_FAILED, "connection lost: the server closed it")
            return Failure(Cause.SETUP, "the server sent no usage, or zeros, so tokens cannot be counted")
        if request.input_tokens and abs(input_tokens - request.input_tokens) > request.input_slack_tokens:
            return Failure(
                Cause.SETUP,
                f"the server counted {input_tokens} prompt tokens instead of {request.input_tokens}; "
                "raise its context length if it cuts prompts, or try workload.text_prompts=true",
            )
        if input_tokens <= request.history_tokens:
            return Failure(
                Cause.SETUP,
                f"the server counted {input_tokens} prompt tokens after a turn of {request.history_tokens}, "
                "so it cuts the history; raise its context length",
            )
        if output_tokens == request.output_tokens:
            return None
        miscount = f"{output_tokens} output tokens instead of {request.output_tokens}"
        if output_tokens > request.output_tokens or (text_events > output_tokens and not has_stopped):
            return Failure(
                Cause.SETUP,
                f"{miscount}: the server ignores max_tokens, or a proxy counts with its own tokenizer; "
                "try the other workload.api",
            )
        if not has_stopped:
            return Failure(Cause.REQUEST_FAILED, f"{miscount}; the server's context may be too short")
        if request.is_probe or (request.may_stop_early and output_tokens):
            return None
        if request.may_stop_early:
            return Failure(Cause.SETUP, "the model stopped before its first token; try workload.prompts")
        return Failure(
            Cause.SETUP,
            f"{miscount}: the server stopped early, as one does that lacks ignore_eos; "
            "lower workload.output_len, or accept shorter replies with workload.extra_body.ignore_eos=false",
        )
