"""One request, and what its stream of events says: when tokens came, how many, and whether it succeeded."""

from array import array
from typing import Any

import msgspec
from msgspec import Struct

from orchestrator.load.sse import EventFramer
from orchestrator.records.failure import Cause, Failure, cause_of_status
from orchestrator.text import one_line

MAX_ERROR_CHARS = 400


class Request(Struct, frozen=True, kw_only=True):
    wire: bytes
    output_tokens: int
    may_stop_early: bool = False
    input_tokens: int | None = None  # what the server must count, where that is known
    input_slack_tokens: int = 0
    cacheable_tokens: int = 0  # what a prefix cache may rightly serve
    keep_text: bool = False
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


class _PromptDetails(Struct, gc=False):
    cached_tokens: int | None = None


class Usage(Struct, gc=False):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    prompt_tokens_details: _PromptDetails | None = None

    @property
    def cached_tokens(self) -> int | None:
        return self.prompt_tokens_details.cached_tokens if self.prompt_tokens_details else None


class _Event(Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: Usage | None = None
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

    def __init__(self, request: Request) -> None:
        self.request = request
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
        self.failure: Failure | None = None
        self.hung_up = False  # a failure, unless the stream had finished: a body may end with its connection
        self.texts: list[str] | None = [] if request.keep_text else None
        self.status = 200
        self._error_body = b""
        self._framer = EventFramer()

    def feed(self, received: bytes, at_ns: int) -> None:
        if self.status != 200:
            self._error_body = (self._error_body + received)[: 8 * MAX_ERROR_CHARS]
            return
        for data in self._framer.feed(received):
            if data == b"[DONE]" or not data:
                continue
            event = _decode(data)
            if event.usage:
                self.usage = event.usage
            if event.error or event.message:
                self.fail(Cause.REQUEST_FAILED, f"error in the stream: {data.decode(errors='replace')}")
            elif event.choices:
                choice = event.choices[0]
                if choice.finish_reason:
                    self.finish_reason = choice.finish_reason
                text = choice.text
                delta = choice.delta
                if delta:
                    content = (
                        _text_of_part(delta.content) if isinstance(delta.content, list) else delta.content
                    )
                    text = delta.reasoning_content or delta.reasoning or delta.tool_calls or content
                    if delta.role and not text:
                        continue
                if text is not None:
                    if not text:
                        self.blank_events.append(len(self.events_ns))
                    elif self.texts is not None:
                        self.texts.append(str(text))
                    self.events_ns.append(at_ns)

    def fail(self, cause: Cause, reason: str) -> None:
        self.failure = self.failure or Failure(cause, one_line(reason, MAX_ERROR_CHARS))

    def token_times_ns(self, blanks_are_tokens: bool) -> "array[int]":
        """A token that is half a character has no text yet, but some servers send empty events as filler.

        vLLM and SGLang never do. For other servers the blanks count only if the server's token count
        needs every one of them.
        """
        count = self.usage.completion_tokens or 0
        events = len(self.events_ns)
        if not self.blank_events or events == count or (blanks_are_tokens and events < count):
            return self.events_ns
        blanks = set(self.blank_events)
        return array("q", (at_ns for position, at_ns in enumerate(self.events_ns) if position not in blanks))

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
        if self.failure:
            return self.failure
        flaw = self._flaw_of_stream()
        return Failure(Cause.REQUEST_FAILED, flaw) if flaw else None

    def _flaw_of_stream(self) -> str | None:
        request = self.request
        input_tokens, output_tokens = self.usage.prompt_tokens, self.usage.completion_tokens
        if self.hung_up and not self.finish_reason:
            return "connection lost: the server closed it"
        if self.finish_reason not in ("length", "stop"):
            return f"the stream ended with finish reason {self.finish_reason or 'missing'}"
        if output_tokens is None or input_tokens is None:
            return "the server sent no usage, so tokens cannot be counted"
        stopped_early = self.finish_reason == "stop" and 0 < output_tokens < request.output_tokens
        if output_tokens != request.output_tokens and not (stopped_early and request.may_stop_early):
            return f"{output_tokens} output tokens instead of {request.output_tokens}"
        if request.input_tokens and abs(input_tokens - request.input_tokens) > request.input_slack_tokens:
            return f"the server counted {input_tokens} prompt tokens instead of {request.input_tokens}"
        return None
