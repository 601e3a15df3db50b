"""A trace's columns, its dates or unit of time, and the size of its hash blocks."""

import json
import math
import tempfile
from contextlib import suppress
from datetime import datetime, timedelta
from itertools import accumulate
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.config.catalog import Catalog
from orchestrator.config.compose import compose
from orchestrator.errors import UsageError
from orchestrator.inputs import record_files, traces
from orchestrator.inputs.loads import expand_loads
from orchestrator.inputs.traces import read_trace
from orchestrator.load.prompts import Prompter
from orchestrator.load.target import Target
from orchestrator.records.method import Method

BAILIAN = {"chat_id": 1, "parent_chat_id": -1}
AZURE = "TIMESTAMP,ContextTokens,GeneratedTokens\n"


def rows_at(times, key="timestamp", **more):
    return [{key: time, "input_length": 64, "output_length": 20} | more for time in times]


def write(folder, rows):
    path = Path(folder) / "trace.jsonl"
    path.write_text("\n".join(map(json.dumps, rows)))
    return path


def table(folder, text):
    path = Path(folder) / "trace.csv"
    path.write_text(text)
    return path


def azure_at(folder, *times):
    return table(folder, AZURE + "".join(f'"{time}",900,12\n' for time in times))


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


@pytest.mark.parametrize(
    "text",
    [
        AZURE + "2023-11-16 18:17:03.9799600,900,12\n2023-11-16 18:17:05.9799600,120,30",
        "arrived_at,num_prefill_tokens,num_decode_tokens\n0.0,900,12\n2.0,120,30",
        "Timestamp,Session ID,Request tokens,Response tokens\n5,,900,12\n6,,7,0\n7,a,120,30",
        'timestamp,input_length,output_length,hash_ids\n0,900,12,"[0, 1]"\n2000,120,30,[2]',
        "timestamp_ms,prompt_tokens,completion_tokens\n1,900,12\n2001,120,30",
    ],
)
def test_each_publishers_columns_give_the_same_requests(tmp_path, text):
    items = read_trace(table(tmp_path, text), None, None)
    assert [(item.due_s, item.input_len, item.output_len) for item in items] == [(0, 900, 12), (2, 120, 30)]


@pytest.mark.parametrize(
    "dates",
    [
        ["2024-05-12 00:00:00+00:00", "2024-05-12 00:00:01.500000+00:00"],
        ["2024-10-15T23:59:59.269Z", "2024-10-16T00:00:00.769Z"],
        ["2024-05-10 09:00:00.1+05:30", "2024-05-09 20:30:01.6-0700"],
        ["10/05/2024 09:00:00.1", "10/05/2024 09:00:01.6"],
        ["12.05.2024 23:59:59,1", "13.05.2024 00:00:00,6"],
        ["5/12/24 11:59:59.1 PM", "5/13/24 12:00:00.6 AM"],
        ["5/10/2024 11:59:59.1 AM", "5/10/2024 12:00:00.6 PM"],
        ["31 Dec 2023 23:59:59.1", "1 Jan 2024 00:00:00.6"],
    ],
)
def test_dates_span_the_same_time_however_they_are_written(tmp_path, dates, capsys):
    assert [item.due_s for item in read_trace(azure_at(tmp_path, *dates), None, None)] == [0, 1.5]
    assert not capsys.readouterr().err


def test_a_later_day_settles_the_order_of_day_and_month(tmp_path):
    path = azure_at(tmp_path, *(f"{day}/05/2024 09:00:00.5" for day in (11, 12, 13)))
    assert [item.due_s for item in read_trace(path, 2, None)] == [0, 86_400]


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (
            ["10/05/2024 23:59:59.1", "11/05/2024 00:00:00.6"],
            "line 3: .* 1 or 31 days .* order of day and month",
        ),
        (["13/05/2024 09:00:00.1", "05/14/2024 09:00:00.1"], "not in the form of the other rows"),
        (["2024-02-30 09:00:00.1"], "is no date"),
        (["5/10/2024 9:00", "5/10/2024 9:01"], "line 2: .* seconds cut off"),
        (["2024-05-10 09:00:00", "2024-05-10 09:00:00"], "seconds cut off"),
        (["00:00.1", "00:01.6"], "date cut off"),
        (["2024-05-10", "2024-05-10"], "no time of day"),
        ([45422.375001, 45422.375019], "count of days"),
        (["1.71533E+12", "1.71533E+12"], "last digits cut off"),
        (["2024-05-10 09:00:00.1", "2024-05-10 09:00:01.6Z"], "time zone"),
        (["2024-05-10 09:00:00.1", "Total"], "line 3: timestamp must be a date"),
        ([0, 1500, 4000], "seconds or milliseconds"),
    ],
)
def test_times_that_lost_their_meaning_are_refused_with_the_cause(tmp_path, times, message):
    with pytest.raises(UsageError, match=message):
        read_trace(azure_at(tmp_path, *times), None, None)


def test_dates_without_fractions_are_replayed_with_a_remark(tmp_path, capsys):
    path = azure_at(tmp_path, "5/10/2024 9:00:00", "5/10/2024 9:00:01")
    assert read_trace(path, None, None)[-1].due_s == 1
    assert "whole seconds" in capsys.readouterr().err


@settings(max_examples=60)
@given(
    st.datetimes(datetime(2020, 1, 1), datetime(2030, 1, 1)),
    st.timedeltas(timedelta(minutes=1), timedelta(days=40)),
    st.sampled_from(["%Y-%m-%dT%H", "%d/%m/%Y %H", "%m/%d/%Y %H", "%d.%m.%y %H", "%y/%m/%d %H"]),
)
def test_two_dates_give_their_true_distance_or_ask_for_the_order(first, distance, day_and_hour):
    dates = [date.strftime(f"{day_and_hour}:%M:%S.%f") for date in (first, first + distance)]
    with tempfile.TemporaryDirectory() as folder:
        try:
            outcome = read_trace(azure_at(folder, *dates), None, None)[-1].due_s
        except UsageError as error:
            outcome = str(error)
    if isinstance(outcome, str):
        assert "order of day and month" in outcome
        assert not day_and_hour.startswith("%Y")
    else:
        assert outcome == distance.total_seconds()


def test_vidurs_ids_of_the_reply_are_no_part_of_the_prompt(tmp_path):
    header = "arrived_at,num_prefill_tokens,num_decode_tokens,block_hash_ids,block_size\n"
    (item,) = read_trace(table(tmp_path, header + '0.0,40,30,"[7, 8, 9, 10]",16'), None, None)
    assert (item.blocks, item.block_tokens) == (("7", "8"), 16)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        (
            "t.csv",
            "num_prefill_tokens,num_decode_tokens,pd_ratio\n30,3,10",
            "no arrival times.*workload.rate",
        ),
        ("t.jsonl", '{"input_length": 30, "output_length": 3}', "no arrival times"),
        ("t.csv", "TIMESTAMP,ContextTokens\n0,3", "none named response_tokens or .*generatedtokens"),
        ("t.jsonl", "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "git lfs pull"),
        ("t.csv.gz", "", "unpack it"),
    ],
)
def test_a_file_that_cannot_be_replayed_says_why(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(UsageError, match=message):
        read_trace(tmp_path / name, None, None)


def test_only_the_first_rows_of_a_huge_table_are_read(tmp_path, monkeypatch):
    monkeypatch.setattr(record_files, "MAX_FILE_BYTES", 10_000)
    monkeypatch.setattr(record_files.csv, "field_size_limit", lambda _: None)  # it would outlast the test
    monkeypatch.setattr(traces, "MAX_REQUESTS", 1200)
    path = azure_at(tmp_path, *["2024-05-10 09:00:00.1"] * 1100, *["never read"] * 200)
    assert len(read_trace(path, 1050, None)) == 1050
    with pytest.raises(UsageError, match="over 1,200 requests; take the first"):
        read_trace(path, None, None)
