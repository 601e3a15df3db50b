"""Servers other than vLLM and SGLang: measured if their counts are right, or else refused with a remedy."""

import json
import threading
from contextlib import contextmanager
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise

import pytest
from helpers import RECORDINGS
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from scripted import event

from orchestrator.config.catalog import Catalog
from orchestrator.config.compose import compose
from orchestrator.load.reply import Reply, Request
from orchestrator.records.failure import Cause
from orchestrator.records.measurement import Outcome
from orchestrator.records.plan import Hardware, Launch
from orchestrator.worker.launch import LaunchRun
from orchestrator.workflows.planning import plan_of

MS = 1_000_000


def recording(name):
    return (RECORDINGS / f"dialects/{name}.sse").read_bytes()


def choice(text=None, finish=None, **fields):
    return event(choices=[{"text": text, "finish_reason": finish}], **fields)


def counts(output_tokens, input_tokens=3, **more):
    return {"prompt_tokens": input_tokens, "completion_tokens": output_tokens, **more}


def reply_to(*events, output_tokens=2, **expected):
    """The events come 10 ms apart."""
    reply = Reply(Request(wire=b"", output_tokens=output_tokens, keep_text=True, **expected))
    for number, data in enumerate(events, 1):
        reply.feed(data, 10 * MS * number)
    return reply


def times_ms(reply):
    return [at_ns // MS for at_ns in reply.token_times_ns(False)]


# One stream.


@pytest.mark.parametrize(
    ("name", "input_tokens", "cached_tokens", "text"),
    [
        ("llamacpp-completion", 4, 0, " ocean is a liquid"),
        ("llamacpp-chat", 34, 0, "The water of the"),
        ("litellm-completion", 4, 3, " ocean is a liquid"),
        ("litellm-chat", 34, 33, "The water of the"),
    ],
)
@given(cuts=st.sets(st.integers(1, 2500), max_size=12), newline=st.sampled_from([b"\n", b"\r\n", b"\r"]))
def test_a_real_stream_says_the_same_under_any_split(name, input_tokens, cached_tokens, text, cuts, newline):
    stream = recording(name).replace(b"\n", newline)
    edges = [0, *sorted(cut for cut in cuts if cut < len(stream)), len(stream)]
    pieces = [stream[start:end] for start, end in pairwise(edges)]
    reply = reply_to(*pieces, output_tokens=4, input_tokens=input_tokens)
    assert (reply.problem(), reply.usage.cached_tokens, "".join(reply.texts)) == (None, cached_tokens, text)

    # A token has the time of the read that completed its event.
    token_ends = [stream.index(2 * newline, stream.index(f'"{token}"'.encode())) for token in reply.texts]
    last_bytes = [end + len(newline) for end in token_ends]
    assert times_ms(reply) == [10 * sum(edge <= last_byte for edge in edges) for last_byte in last_bytes]


def test_content_may_be_a_list_of_parts():
    thinking = [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm"}]}]
    contents = [[], thinking, [{"type": "text", "text": " yes"}]]
    deltas = [event(choices=[{"delta": {"role": "assistant", "content": parts}}]) for parts in contents]
    reply = reply_to(*deltas, choice(finish="length", usage=counts(2)))
    assert (reply.problem(), reply.texts, times_ms(reply)) == (None, ["Hm", " yes"], [20, 30])


@pytest.mark.parametrize("finish", ["eos_token", "stop_sequence", "model_length"])
def test_a_finish_reason_of_the_servers_own_is_a_success_with_the_right_counts(finish):
    assert reply_to(choice("a", ""), choice("b", finish, usage=counts(2))).problem() is None


def test_the_early_stop_of_tgi_counts_only_when_the_user_allows_it():
    stream = choice("a", "eos_token", usage=counts(1))
    assert reply_to(stream, may_stop_early=True).problem() is None
    assert "workload.extra_body.ignore_eos=false" in reply_to(stream).problem().reason


CACHED = {"prompt_tokens_details": {"cached_tokens": 2}}
ZEROS = counts(0, 0, prompt_tokens_details={"cached_tokens": 0})


@pytest.mark.parametrize(
    "usages",
    [
        pytest.param([None, counts(2, **CACHED), None], id="in the last choice"),
        pytest.param([counts(1), counts(2), counts(2, **CACHED)], id="running"),
        pytest.param([ZEROS, ZEROS, counts(2, **CACHED)], id="zeros first"),
        pytest.param([None, counts(2, **CACHED), ZEROS], id="zeros last"),
        pytest.param([None, counts(2, **CACHED), counts(2)], id="again without details"),
        pytest.param([{"prompt_tokens": 3, **CACHED}, None, {"completion_tokens": 2}], id="in parts"),
    ],
)
def test_usage_counts_wherever_it_comes(usages):
    first, second, last = usages
    reply = reply_to(choice("a", usage=first), choice("b", "length", usage=second), event(usage=last))
    assert (reply.problem(), reply.usage.prompt_tokens, reply.usage.cached_tokens) == (None, 3, 2)


def test_the_cache_hits_of_llama_cpp_are_read_from_its_timings_too():
    timings = {"cache_n": 2, "predicted_n": 2}
    assert (
        reply_to(choice("a"), choice("b", "length", usage=counts(2), timings=timings)).usage.cached_tokens
        == 2
    )


@pytest.mark.parametrize(
    ("usage", "said"),
    [(counts(2, 0), "no usage"), (counts(0), "no usage"), (counts(1), "tokenizer"), (counts(3), "tokenizer")],
)
def test_counts_that_cannot_be_right_are_no_failure_of_the_engine(usage, said):
    failure = reply_to(choice("a"), choice("b", "length", usage=usage)).problem()
    assert (failure.cause, said in failure.reason) == (Cause.SETUP, True)


def test_a_connection_lost_before_the_usage_is_a_failure_of_the_engine():
    reply = reply_to(choice("a"), choice("b", "length"))
    reply.hung_up = True
    assert reply.problem().cause == Cause.REQUEST_FAILED


def test_a_reply_lasts_until_its_last_token_though_no_event_shows_it():
    emoji, finish, *_ = recording("llamacpp-half-a-character").split(b"\n\n")
    reply = reply_to(b"", b"", emoji + b"\n\n", b"", finish + b"\n\n", output_tokens=5)
    assert (reply.problem(), times_ms(reply)) == (None, [30, 50])
    assert times_ms(reply_to(choice(finish="length", usage=counts(1)), output_tokens=1)) == [10]


def test_a_prompt_finish_after_events_of_several_tokens_is_no_token():
    reply = reply_to(choice("a b"), choice("c d") + choice("", "length", usage=counts(4)), output_tokens=4)
    assert times_ms(reply) == [10, 20]


def test_tokens_without_text_count_beside_an_empty_event_that_closes_the_stream():
    events = [choice(""), choice("a"), choice(""), choice("", "length", usage=counts(3))]
    assert times_ms(reply_to(*events, output_tokens=3)) == [10, 20, 30]


# A launch against an endpoint.


def standard(body, extra_tokens=0, most_tokens=99, **fields):
    """The status and body of a reply. A word is a token."""
    prompt = body.get("prompt") or body["messages"][0]["content"]
    input_tokens = len(prompt.split() if isinstance(prompt, str) else prompt) + extra_tokens
    output_tokens = min(body["max_tokens"], most_tokens)
    finish = "length" if output_tokens == body["max_tokens"] else "stop"
    fields = {"usage": counts(output_tokens, input_tokens), **fields}
    return 200, choice(" a") * output_tokens + choice("", finish, **fields)


def has_ids(body):
    return isinstance(body.get("prompt"), list)


def tgi(body):
    if has_ids(body):
        return 422, b"Failed to deserialize the JSON body"
    if body.get("top_p", 0.5) >= 1:
        return 200, event(error={"message": "`top_p` must be > 0.0 and < 1.0", "http_status_code": 422})
    return standard(body)


def refusing(*names):
    return lambda body: (400, b"{}") if body.keys() & names else standard(body)


@contextmanager
def serving(answer):
    bodies = []

    class Handler(BaseHTTPRequestHandler):
        def log_message(self, *_):
            pass

        def send(self, status, content):
            self.wfile.write(
                b"HTTP/1.0 %d X\r\nContent-Length: %d\r\n\r\n%b" % (status, len(content), content)
            )

        def do_GET(self):
            self.send(*((200, b'{"data": [{"id": "m"}]}') if self.path == "/v1/models" else (404, b"")))

        def do_POST(self):
            bodies.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send(*answer(bodies[-1]))

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", bodies
        finally:
            server.shutdown()


@cache
def planned(*overrides):
    overrides = [
        "model=smollm2-135m",
        "backends={other:{kind:endpoint,url:'http://127.0.0.1:1'}}",
        "backend=other",
        "rounds=1",
        "workload={requests:2,input_len:32,output_len:16}",
        *overrides,
    ]
    config = compose(overrides, Catalog())
    cells = plan_of(config, Catalog(), Hardware(has_gpu=False)).cells
    return config, Launch(0, 0, 0, cells[0].setup, 128, cells, is_compared=False)


@pytest.fixture
def measure(monkeypatch, tmp_path):
    """Gives the measurement of each cell, and the last request that the server saw."""
    for module in ("analysis.validity", "worker.measure"):  # the server shares this process with the client
        monkeypatch.setattr(f"orchestrator.{module}.client_lag", lambda _: None)

    def run(answer, *overrides):
        config, launch = planned(*overrides)
        with serving(answer) as (url, bodies):
            setup = replace(launch.setup, backend=replace(launch.setup.backend, url=url))
            events = list(LaunchRun(replace(launch, setup=setup), None, (), config, str(tmp_path)).run())
        return [found.measurement for found in events if isinstance(found, Outcome)], bodies[-1]

    return run


@pytest.mark.parametrize(
    "answer",
    [
        pytest.param(lambda body: standard(body, extra_tokens=1), id="adds a BOS token"),
        pytest.param(lambda body: standard(body, extra_tokens=20 * has_ids(body)), id="reads ids as text"),
        pytest.param(
            lambda body: (200, event(error="ids")) if has_ids(body) else standard(body), id="in stream"
        ),
        pytest.param(lambda body: standard(body, timings={"predicted_n": 1}), id="llama.cpp"),
    ],
)
def test_a_server_that_is_unsafe_with_token_ids_gets_text_of_the_same_length(measure, answer):
    (measurement,), body = measure(answer)
    assert (measurement.status, measurement.prompt_format) == ("ok", "text")
    assert b'"prompt_tokens": 32,' in answer(body)[1]


@pytest.mark.parametrize(
    ("answer", "left_out", "prompt_format"),
    [
        (tgi, ["top_p"], "text"),
        (refusing("ignore_eos", "repetition_penalty"), ["ignore_eos", "repetition_penalty"], "token ids"),
        (refusing("stream_options"), ["stream_options"], "token ids"),
    ],
)
def test_only_the_refused_fields_are_left_out_and_the_result_says_so(
    measure, answer, left_out, prompt_format
):
    (measurement,), body = measure(answer)
    _, usual_body = measure(standard)
    assert (measurement.status, measurement.prompt_format) == ("ok", prompt_format)
    assert sorted(usual_body.keys() - body.keys()) == left_out
    assert ", ".join(left_out) in measurement.note


def test_errors_that_pass_take_no_field_away(measure):
    errors = [(500, b"{}")] * 2
    (measurement,), body = measure(lambda body: errors.pop() if errors else standard(body))
    assert (measurement.status, measurement.note, has_ids(body)) == ("ok", None, True)


def zeros_on_completions(body):
    return (200, recording("litellm-zeros")) if "prompt" in body else standard(body)


@pytest.mark.parametrize(
    ("answer", "key"),
    [
        (zeros_on_completions, "workload.api=chat"),
        (lambda body: (404, b"") if "prompt" in body else standard(body), "workload.api=chat"),
        (lambda body: standard(body, most_tokens=11), "workload.extra_body.ignore_eos=false"),
        (refusing("temperature"), "workload.extra_body.temperature=null"),
    ],
)
def test_another_workload_is_never_measured_unasked_and_the_key_that_is_named_helps(measure, answer, key):
    (refused,), _ = measure(answer)
    assert (refused.status != "ok", refused.cause, key in refused.reason) == (True, Cause.SETUP, True)
    (measurement,), _ = measure(answer, key)
    assert measurement.status == "ok"


def test_without_ignore_eos_a_reply_must_still_have_its_full_length(measure):
    (measurement,), _ = measure(lambda body: (400, b"") if "ignore_eos" in body else standard(body, 0, 11))
    assert (measurement.status, measurement.cause) == ("invalid", Cause.SETUP)


def test_a_field_of_the_users_own_is_never_left_out(measure):
    (measurement,), _ = measure(refusing("top_p"), "workload.extra_body.top_p=0.9")
    assert (measurement.cause, "extra_body.top_p=null" in measurement.reason) == (Cause.SETUP, True)


def test_the_cells_of_the_api_that_works_are_measured(measure):
    measurements, _ = measure(zeros_on_completions, "grid.api=[completions,chat]")
    assert [(found.status, found.cause) for found in measurements] == [("failed", Cause.SETUP), ("ok", None)]


def test_a_model_that_stops_at_once_on_the_probe_is_measured(measure):
    (measurement,), _ = measure(lambda body: standard(body, most_tokens=0 if body["max_tokens"] == 1 else 99))
    assert measurement.status == "ok"


def test_a_server_that_fails_on_some_token_ids_is_told_of_text(measure):
    (measurement,), _ = measure(lambda body: (500, b"") if body["max_tokens"] > 1 else standard(body))
    assert (measurement.cause, "text_prompts=true" in measurement.reason) == (Cause.REQUEST_FAILED, True)


@pytest.mark.parametrize(
    ("answer", "cause", "said"),
    [
        ((404, b"no such model"), Cause.SETUP, "served_model"),
        ((400, b"Invalid model name"), Cause.SETUP, "served_model"),
        ((200, b'{"choices": [{"text": "a"}]}'), Cause.SETUP, "must stream"),
        ((200, choice("a", "length")), Cause.SETUP, "no usage"),
        ((500, b"dead"), Cause.REQUEST_FAILED, "dead"),
        ((200, event(error="dead")), Cause.REQUEST_FAILED, "dead"),
        ((429, b"slow"), Cause.ACCESS_REFUSED, "slow"),
    ],
)
def test_a_probe_that_fails_in_every_form_has_the_right_cause(measure, answer, cause, said):
    (measurement,), _ = measure(lambda _: answer)
    assert (measurement.status, measurement.cause, said in measurement.reason) == ("failed", cause, True)
