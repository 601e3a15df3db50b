"""Finds the form of request that a server takes, by asking it. The wording of its errors is never read."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import msgspec
from msgspec import Struct

from orchestrator.load.prompts import Prompter
from orchestrator.load.reply import Reply, Request
from orchestrator.records.failure import Cause, Failure

_REFUSALS = (200, 400, 422, 500)  # TGI refuses with an error inside a stream, and LiteLLM with a 500
_NO_SUCH_ROUTE_OR_MODEL = (404, 405, 501)
# Leaving out one of these asks for the same work, or else the counts of each reply show that it did not.
_DISPENSABLE: dict[str, list[object]] = {
    "top_p": [1],
    "frequency_penalty": [0],
    "presence_penalty": [0],
    "repetition_penalty": [1],
    "ignore_eos": [True, False],
    "stream_options": [{"include_usage": True}],
}


class Dialect(Struct, frozen=True):
    takes_token_ids: bool = False
    refused_fields: frozenset[str] = frozenset()


@dataclass(frozen=True)
class DialectFinder:
    reply_to: Callable[[Request], Reply]

    def prompt_format(self, prompter: Prompter) -> Dialect | Failure:
        """Ids that are refused or miscounted, as when a BOS token is added, give way to text."""
        if prompter.vocab_size and not prompter.workload.needs_text:
            reply = self.reply_to(prompter.id_probe())
            failure = reply.problem()
            if failure and not (_is_refusal(failure) or failure.cause == Cause.SETUP):
                return failure
            # Random ids can make a model write bytes that are no UTF-8, and llama.cpp fails such a request.
            if not failure and not reply.is_from_llama_cpp:
                return Dialect(takes_token_ids=True, refused_fields=prompter.left_out)
        return self.reply_to(prompter.word_probe([])).problem() or Dialect(refused_fields=prompter.left_out)

    def whole_dialect(self, prompter: Prompter) -> Dialect | Failure:
        """Of a server that we know nothing about. A failure names the key that helps."""
        found = self._fields_and_format(prompter)
        if isinstance(found, Dialect):
            return found
        is_missing = found.http_status in _NO_SUCH_ROUTE_OR_MODEL
        if not (is_missing or _is_refusal(found) or found.cause == Cause.SETUP):
            return found
        other_api = "completions" if prompter.workload.api == "chat" else "chat"
        other_workload = msgspec.structs.replace(prompter.workload, api=other_api)
        if isinstance(self._fields_and_format(replace(prompter, workload=other_workload)), Dialect):
            return _setup_failure(found, f"it works with workload.api={other_api}")
        if found.cause != Cause.SETUP and (is_missing or found.http_status in range(400, 500)):
            advice = f"check the backend's address and its served_model, now {prompter.served_model!r}"
            return _setup_failure(found, advice)
        return found

    def _fields_and_format(self, prompter: Prompter) -> Dialect | Failure:
        found = self.prompt_format(prompter)
        if isinstance(found, Dialect) or not _is_refusal(found):
            return found
        names = frozenset(prompter.options)
        if self._refuses(replace(prompter, left_out=names)):
            return found
        refused = [
            name for name in sorted(names) if self._refuses(replace(prompter, left_out=names - {name}))
        ]
        for name in refused:
            if prompter.options[name] not in _DISPENSABLE.get(name, []):
                advice = f"it refuses the field {name}, which workload.extra_body.{name}=null removes"
                return _setup_failure(found, advice)
        return self.prompt_format(replace(prompter, left_out=frozenset(refused)))

    def _refuses(self, prompter: Prompter) -> bool:
        failure = self.reply_to(prompter.word_probe([])).problem()
        return failure is not None and _is_refusal(failure)


def with_advice_on_token_ids(failure: Failure) -> Failure:
    """For a server that passed the probe with token ids, and then fails on some."""
    if not _is_refusal(failure):
        return failure
    reason = f"{failure.reason}; if random token ids upset it, try workload.text_prompts=true"
    return msgspec.structs.replace(failure, reason=reason)


def _is_refusal(failure: Failure) -> bool:
    return failure.http_status in _REFUSALS


def _setup_failure(failure: Failure, advice: str) -> Failure:
    return Failure(Cause.SETUP, f"{failure.reason}; {advice}", failure.http_status)
