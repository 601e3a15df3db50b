"""A trace's unit of time and the size of its hash blocks."""

import json
import math
import tempfile
from contextlib import suppress
from itertools import accumulate
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.config.catalog import Catalog
from orchestrator.config.compose import compose
from orchestrator.errors import UsageError
from orchestrator.inputs.loads import expand_loads
from orchestrator.inputs.traces import read_trace
from orchestrator.load.prompts import Prompter
from orchestrator.load.target import Target
from orchestrator.records.method import Method

BAILIAN = {"chat_id": 1, "parent_chat_id": -1}


def rows_at(times, key="timestamp", **more):
    return [{key: time, "input_length": 64, "output_length": 20} | more for time in times]


def write(folder, rows):
    path = Path(folder) / "trace.jsonl"
    path.write_text("\n".join(map(json.dumps, rows)))
    return path


def load_of(path):
    ((_, load),) = expand_loads(compose([f"workload.trace={path}"], Catalog()), {})
    return load


@pytest.mark.parametrize(
    "rows",
    [
        rows_at([10.0, 11.4], **BAILIAN),
        rows_at([10.0, 11.4], **BAILIAN, hash_ids=[1, 2, 3, 4]),
        rows_at([10.0, 11.4], hash_ids=[1, 2, 3, 4]),
        rows_at([10.0, 11.4], "timestamp_s"),
        rows_at([0.5, 1400.5], "timestamp_ms"),
        rows_at([0.5, 1400.5], hash_ids=[1]),
        rows_at([0, 1400], hash_ids=[1, 2, 3, 4]),
        rows_at([1_799_000_000.1, 1_799_000_001.5]),
        rows_at([1_799_000_000_100_000, 1_799_000_001_500_000]),
    ],
)
def test_a_trace_spans_the_time_that_it_took(tmp_path, rows):
    assert [item.due_s for item in read_trace(write(tmp_path, rows), None, None)] == [0, 1.4]


def test_unix_milliseconds_in_a_csv_are_not_seconds(tmp_path):
    (tmp_path / "t.csv").write_text(
        "Timestamp,Request tokens,Response tokens\n1799000000100,4,2\n1799000001500,4,2"
    )
    assert read_trace(tmp_path / "t.csv", None, None)[-1].due_s == 1.4


@pytest.mark.parametrize("times", [[10.0, 11.4], [0, 1, 2, 4], [0.25, 310.5]])
def test_times_that_fit_either_unit_are_refused_with_the_fix(tmp_path, times):
    with pytest.raises(UsageError, match="seconds or milliseconds; rename timestamp to timestamp_s or"):
        read_trace(write(tmp_path, rows_at(times)), None, None)


def test_prompts_share_exactly_the_blocks_of_16_that_the_trace_says(tmp_path):
    rows = rows_at([1.5], **BAILIAN, hash_ids=[1, 2, 3, 4]) + rows_at([2.5], **BAILIAN, hash_ids=[1, 2, 8, 9])
    load = load_of(write(tmp_path, rows))
    prompter = Prompter(Target("http://x"), "m", 50_000, "7", load.workload, Method(kind="none"))
    requests = prompter.requests(list(load.items), 1)
    first, second = (json.loads(request.wire.partition(b"\r\n\r\n")[2])["prompt"] for request in requests)
    assert [a == b for a, b in zip(first, second, strict=True)] == [True] * 32 + [False] * 32
    assert requests[1].cacheable_tokens == 33  # one may match by chance


def test_a_mooncake_trace_keeps_the_digest_that_earlier_sweeps_stored(tmp_path):
    assert load_of(write(tmp_path, rows_at([0, 1400], hash_ids=[1]))).file_digest == "08284845ae5ea64e"


@settings(max_examples=50)
@given(
    st.lists(
        st.tuples(st.integers(0, 9000), st.integers(17, 3000), st.integers(1, 99)), min_size=1, max_size=6
    ),
    st.sampled_from([(1, 512, {}), (1000, 16, BAILIAN)]),
)
def test_mooncakes_and_bailians_forms_give_back_the_requests_that_were_written(requests, form):
    ms_in_a_unit, block_tokens, marks = form
    times_ms = list(accumulate(gap_ms for gap_ms, _, _ in requests))
    rows = [
        marks
        | {"timestamp": at_ms / ms_in_a_unit, "input_length": input_len, "output_length": output_len}
        | {"hash_ids": list(range(math.ceil(input_len / block_tokens)))}
        for at_ms, (_, input_len, output_len) in zip(times_ms, requests, strict=True)
    ]
    with tempfile.TemporaryDirectory() as folder:
        items = read_trace(write(folder, rows), None, None)
    assert [(item.input_len, item.output_len) for item in items] == [lengths[1:] for lengths in requests]
    assert [item.due_s for item in items] == [(at_ms - times_ms[0]) / 1000 for at_ms in times_ms]
    assert {item.block_tokens or 512 for item in items} == {block_tokens}


ANY_VALUE = (
    st.none() | st.integers() | st.floats() | st.text(max_size=5) | st.lists(st.integers(), max_size=5)
)


@settings(max_examples=100)
@given(
    st.lists(
        st.dictionaries(st.sampled_from([*rows_at([0])[0], "hash_ids"]), ANY_VALUE, max_size=2), max_size=3
    )
)
def test_any_values_in_a_trace_give_requests_in_order_or_a_message(changes):
    rows = [rows_at([1000 * position])[0] | change for position, change in enumerate(changes)]
    with tempfile.TemporaryDirectory() as folder, suppress(UsageError):
        times_s = [item.due_s for item in read_trace(write(folder, rows), None, None)]
        assert times_s == sorted(times_s)
        assert all(time_s >= 0 for time_s in times_s)
