"""The ways in which benchmark clients have produced wrong numbers. Times are only ever bounded from the
side that a slow machine cannot break, or by a wide margin."""

import resource
import socket
import threading
import time
from itertools import pairwise

import pytest
from helpers import RECORDINGS
from hypothesis import given
from hypothesis import strategies as st
from scripted import (
    END,
    HANG_UP,
    HEAD,
    WHOLE_REPLY,
    chunk,
    delta,
    event,
    scripted,
    send,
    send_round,
    token,
    usage,
)

from orchestrator.analysis.validity import why_invalid
from orchestrator.load import client
from orchestrator.load.connection import Connection
from orchestrator.load.reply import Reply, Request
from orchestrator.load.sse import EventFramer
from orchestrator.load.target import Target
from orchestrator.records.failure import Cause


def one_reply(*steps, **options):
    with scripted(*steps) as target:
        (row,) = send(target, **options).to_pylist()
    return row


LINE = st.text(st.characters(codec="utf-8", exclude_characters="\r\n"), min_size=1, max_size=8).map(
    str.encode
)


@given(
    events=st.lists(st.lists(LINE, min_size=1, max_size=3), max_size=5),
    newline=st.sampled_from([b"\n", b"\r\n", b"\r"]),
    noise=st.sampled_from([[], [b": ping"], [b"event: x", b"id: 1"], [b": ping", b""], [b""]]),
    bom=st.sampled_from([b"", b"\xef\xbb\xbf"]),
    cuts=st.sets(st.integers(1, 200)),
)
def test_events_are_the_same_wherever_the_stream_is_split(events, newline, noise, bom, cuts):
    lines = [line for parts in events for line in [*noise, *(b"data: " + part for part in parts), b""]]
    stream = bom + b"".join(line + newline for line in lines)
    every_byte = range(1, len(stream))
    for edges in [sorted(cuts), every_byte, *([cut] for cut in every_byte)]:
        framer, edges = EventFramer(), [0, *(cut for cut in edges if cut < len(stream)), len(stream)]
        found = [data for start, end in pairwise(edges) for data in framer.feed(stream[start:end])]
        assert found == [b"\n".join(parts) for parts in events]


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
@pytest.mark.parametrize(("api", "input_tokens"), [("completion", 16), ("chat", 34)])
def test_real_streams_give_six_tokens_wherever_they_are_split(engine, api, input_tokens):
    stream = (RECORDINGS / f"cpu-{engine}-bf16/{api}.sse").read_bytes()
    for cut in range(1, len(stream)):
        reply = Reply(Request(wire=b"", output_tokens=6, input_tokens=input_tokens))
        reply.feed(stream[:cut], 1)
        reply.feed(stream[cut:], 2)
        assert (reply.problem(), len(reply.token_times_ns(True))) == (None, 6)


def test_tokens_are_counted_by_usage_not_by_events():
    row = one_reply(HEAD + token("a b c"), 0.2, token("d e", "length") + usage(5) + END, output_tokens=5)
    assert (row["error"], row["output_tokens"], len(row["itl_ms"])) == (None, 5, 1)
    assert row["tpot_ms"] == pytest.approx(row["itl_ms"][0] / 4)


@pytest.mark.parametrize(
    "filler", [delta(role="assistant", content=""), chunk(b": keep-alive\n\n"), token("")]
)
def test_only_a_generated_token_stops_the_clock(filler):
    row = one_reply(HEAD + filler, 0.2, delta(content="a") + delta("length", content="b") + usage(2) + END)
    assert (row["error"], row["ttft_ms"] >= 200) == (None, True)


@pytest.mark.parametrize("first", [delta(reasoning_content="a"), delta(reasoning="a"), token("")])
def test_a_reasoning_token_or_half_a_character_is_a_token(first):
    row = one_reply(HEAD + first, 0.2, delta("length", content="b") + usage(2) + END)
    assert row["e2el_ms"] - row["ttft_ms"] > 100


def test_a_late_finish_or_usage_event_is_not_a_token():
    row = one_reply(HEAD + token() + token(), 1.0, token("", "length") + usage(2) + END)
    assert (row["error"], row["e2el_ms"] < 1000) == (None, True)


@pytest.mark.parametrize(
    ("steps", "error"),
    [
        (
            [
                HEAD
                + token()
                + chunk(event(error={"message": "OOM"}))
                + token(finish="length")
                + usage(2)
                + END
            ],
            "OOM",
        ),
        ([HEAD + token(finish="stop") + usage(1) + END], "1 output tokens instead of 2"),
        ([HEAD + token() + token(finish="abort") + usage(2) + END], "finish reason abort"),
        ([HEAD + token() + token() + usage(2) + END], "finish reason missing"),
        ([HEAD + token() + token(finish="length") + END], "no usage"),
        (
            [HEAD + token() + token(finish="length") + usage(2, 5) + END],
            "counted 5 prompt tokens instead of 3",
        ),
        ([HEAD + chunk(b"data: {oops\n\n") + END], "malformed"),
        ([HEAD + token(), HANG_UP], "connection lost"),
        ([HANG_UP], "connection lost"),
        ([b"not http\r\n\r\n"], "connection lost"),
        ([b"HTTP/1.1 429 Busy\r\nContent-Length: 4\r\n\r\nslow"], "HTTP 429: slow"),
    ],
)
def test_only_a_proper_finish_with_the_expected_counts_is_a_success(steps, error):
    with scripted(*steps) as target:
        sent = send_round(target, count=2)
    invalid = why_invalid(sent.requests, sent.failures, None)
    assert invalid.reason.startswith("2 of 2 requests failed")
    assert error in invalid.reason
    is_dialect = "tokens" in error or "usage" in error
    otherwise = Cause.SETUP if is_dialect else Cause.REQUEST_FAILED
    assert invalid.cause == (Cause.ACCESS_REFUSED if "429" in error else otherwise)


def test_an_early_stop_counts_when_the_user_allows_it():
    assert one_reply(HEAD + token(finish="stop") + usage(1) + END, may_stop_early=True)["error"] is None


def test_a_body_may_end_with_its_connection():
    body = event(
        choices=[{"text": "a", "finish_reason": "length"}], usage={"prompt_tokens": 3, "completion_tokens": 2}
    )
    assert one_reply(b"HTTP/1.0 200 OK\r\n\r\n" + body, HANG_UP)["error"] is None


def test_no_pool_file_limit_or_proxy_caps_the_streams(monkeypatch):
    monkeypatch.setenv("http_proxy", "http://127.0.0.1:1")
    resource.setrlimit(resource.RLIMIT_NOFILE, (200, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    everyone = threading.Barrier(300)  # no reply starts until all requests are open
    with scripted(lambda _: everyone.wait(30), WHOLE_REPLY) as target:
        assert send(target, count=300)["error"].null_count == 300


def test_a_connection_that_the_server_closed_while_idle_is_not_a_failure():
    def close_on_reuse(handler):
        reused, handler.used = hasattr(handler, "used"), True
        return reused

    with scripted(close_on_reuse, WHOLE_REPLY) as target:
        assert send(target, count=4, concurrency=1)["error"].null_count == 4
    with scripted(WHOLE_REPLY, HANG_UP) as target:
        assert send(target, due_s=[0, 0.1, 0.2])["error"].null_count == 3


def test_open_loop_sends_on_time_and_counts_the_wait_while_closed_loop_holds_its_concurrency():
    one_at_a_time = threading.Lock()
    with scripted(
        lambda _: (one_at_a_time.acquire(), time.sleep(0.2), one_at_a_time.release()), WHOLE_REPLY
    ) as target:
        opened, closed = send(target, due_s=[0, 0.01, 0.02, 0.03]), send(target, count=4, concurrency=1)
    assert opened["start_s"].to_pylist() == pytest.approx([0, 0.01, 0.02, 0.03])
    assert min(opened["dispatch_lag_ms"].to_pylist()) >= 0
    assert max(opened["ttft_ms"].to_pylist()) >= 770
    assert closed["start_s"][3].as_py() >= 0.6


@pytest.fixture
def client_pauses(monkeypatch):
    """The client is away for 0.5 s after each send, as if it had lost its core."""
    real_send = Connection.send
    monkeypatch.setattr(Connection, "send", lambda *arguments: (real_send(*arguments), time.sleep(0.5)))


def test_a_pause_of_the_client_does_not_enter_a_time_that_the_kernel_stamped(client_pauses):
    row = one_reply(0.05, HEAD + token(), 0.6, token(finish="length") + usage(2) + END)
    assert 50 <= row["ttft_ms"] < 450


def test_a_client_that_missed_tokens_makes_the_cell_invalid(client_pauses):
    with scripted(HEAD + token(), 0.2, token(finish="length") + usage(2) + END) as target:
        assert why_invalid(send(target), [], None).cause == Cause.CLIENT_LAGGED


def test_a_client_that_sent_late_counts_from_the_due_time_and_makes_the_cell_invalid(client_pauses):
    with scripted(WHOLE_REPLY) as target:
        table = send(target, due_s=[0, 0.01])
    assert table["ttft_ms"][1].as_py() > table["dispatch_lag_ms"][1].as_py() >= 480
    assert why_invalid(table, [], None).cause == Cause.CLIENT_LAGGED


def test_a_clock_that_was_set_spoils_the_round(monkeypatch):
    monkeypatch.setattr(client, "_wall_clock_offset_ns", iter([0, 10**9]).__next__)
    assert "clock was set" in one_reply(WHOLE_REPLY)["error"]


def test_a_timeout_is_a_recorded_result():
    pings = [chunk(b": ping\n\n"), 0.05] * 100
    row = one_reply(HEAD + token(), *pings, timeouts={"stall_s": 0.3})
    assert ("timeouts.stall_s" in row["error"], row["ttft_ms"] is not None) == (True, True)
    assert "timeouts.cell_s" in one_reply(HEAD, *[token(), 0.05] * 100, limit_s=0.3)["error"]


def test_a_quiet_stretch_of_the_schedule_is_no_stall():
    with scripted(WHOLE_REPLY) as target:
        assert send(target, due_s=[0, 1.0], timeouts={"stall_s": 0.6})["error"].null_count == 2


def test_a_server_that_is_down_or_never_shakes_hands_is_a_result():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        assert (
            "timeouts.connect_s"
            in send(Target(f"https://{address}"), timeouts={"connect_s": 0.2})["error"][0].as_py()
        )
    assert "cannot connect" in send(Target(f"http://{address}"))["error"][0].as_py()
