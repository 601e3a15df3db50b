"""Servers whose true timing is known, and whose habits once gave wrong figures with the status `ok`."""

import json

import pyarrow as pa
import pytest
from figures import cells_of, policy_with
from helpers import running_engine
from msgspec.structs import replace
from scripted import END, HEAD, scripted, send, token, usage

from orchestrator.analysis.buffering import buffered_share
from orchestrator.analysis.findings import annotate
from orchestrator.analysis.identity import why_different
from orchestrator.analysis.metrics import measured
from orchestrator.analysis.planned import planned_result
from orchestrator.analysis.summary import launch_figures, summarize
from orchestrator.config.catalog import Catalog
from orchestrator.config.compose import compose
from orchestrator.engines import engine_for
from orchestrator.load.table import SCHEMA
from orchestrator.load.target import Target
from orchestrator.records.result import BACKEND
from orchestrator.worker.bench import Bench
from orchestrator.worker.gpus import Gpus
from orchestrator.worker.measure import CellRun
from orchestrator.worker.rate_search import Trial, best_rate, next_rate
from orchestrator.worker.sampler import Sampler


def measure(flags, *overrides, before_round=lambda name, args: None, kind="endpoint"):
    """The cell's result, and all its requests. `before_round` may change the server's settings."""
    overrides = ["model=smollm2-135m", "backend=vllm", "workload={input_len:128,output_len:16}", *overrides]
    (cell,) = cells_of(*overrides)
    flags = ["--no-metrics", *flags] if kind == "endpoint" else flags
    with running_engine(*flags) as engine:
        target = Target(engine.url)
        sampler = Sampler(target, engine_for(kind), Gpus(""))
        steps = CellRun(
            Bench(compose(overrides, Catalog()), target, "fake", 1000, "", 0, sampler), cell
        ).run()
        try:
            while True:
                before_round(next(steps).text, engine.args)
        except StopIteration as end:
            measurement, requests = end.value
    if measurement.status == "ok":
        measurement = replace(measurement, figures=launch_figures(measurement, requests))
    (result,) = annotate([summarize(planned_result(cell), [measurement], requests)], policy_with())
    return result, requests


def test_a_closed_loop_reports_its_steady_state_and_is_not_compared_with_a_burst():
    # One prefill at a time, of 50 ms, and then 600 ms of decoding: eight streams never wait for each other.
    server = ["--serial", "--ttft-ms", 50, "--tpot-ms", 40]
    steady, requests = measure(server, "workload.concurrency=8", "rounds=1")
    assert steady.mean_ttft_ms == pytest.approx(50, abs=25)
    assert steady.output_throughput == pytest.approx(8 * 16 / 0.65, rel=0.05)
    assert (steady.requests, steady.steady_state, steady.completed) == (32, True, 32 * steady.rounds)
    assert len(requests) == 8 + (8 + 32 + 7) * max(requests["round"].to_pylist())

    burst, _ = measure(server, "workload.concurrency=8", "workload.requests=8", "rounds=1")
    assert burst.mean_ttft_ms == pytest.approx(225, abs=40)
    assert "steady_state False against True" in why_different(
        replace(burst, requests=32), steady, along=BACKEND
    )


def test_a_single_stream_and_an_explicit_count_get_no_further_waves(plan):
    rows = plan("model=qwen2.5-7b", "backend=vllm", "grid.concurrency=[1,64]", "grid.requests=[null,64]")
    assert [(row["requests"], row["steady_state"]) for row in rows] == [
        (32, False),
        (64, False),
        (64, True),
        (64, False),
    ]


def test_a_stall_after_a_fast_round_counts_and_is_a_finding():
    def stall_once(name, args):
        args.ttft_ms = 850 if name == "round 1" else 100

    result, _ = measure([], "workload.requests=4", "rounds=3", before_round=stall_once)
    assert result.mean_ttft_ms == pytest.approx(350, abs=40)
    assert result.findings == ["round_stall"]


def test_a_tpot_that_grows_each_round_is_a_finding():
    def slow_down(_, args):
        args.tpot_ms += 5

    result, _ = measure(["--tpot-ms", 2.5], "workload.requests=4", "rounds=3", before_round=slow_down)
    assert result.findings == ["drift"]
    assert result.by_round["mean_tpot_ms"] == pytest.approx([12.5, 17.5, 22.5], abs=2)


def test_a_stream_that_was_held_back_proves_only_throughput_and_e2el():
    server = ["--buffered", "--ttft-ms", 100, "--tpot-ms", 20]
    result, requests = measure(server, "workload.requests=2", "workload.max_tpot_ms=5", "rounds=2")
    unproven = (
        result.mean_ttft_ms,
        result.mean_tpot_ms,
        result.p99_itl_ms,
        result.cold_mean_ttft_ms,
        result.attainment,
    )
    assert (result.status, result.findings, unproven) == ("ok", ["stream_buffered"], (None,) * 5)
    assert (result.mean_e2el_ms, result.output_throughput) == pytest.approx((400, 2 * 16 / 0.4), rel=0.1)
    assert result.per_launch.keys() == {"output_throughput", "request_throughput", "mean_e2el_ms"}
    assert not requests["ttft_ms"].null_count  # what arrived when is still on record

    search = ["workload={requests:2,rate:search,max_tpot_ms:5}", "rounds=1"]
    assert measure(server, *search)[0].max_rate is None


@pytest.mark.parametrize(
    ("ttft_ms", "gap_ms"), [(10_000, 5.0), (200, 0.5)], ids=["long prefill", "fast engine"]
)
def test_a_true_stream_is_not_taken_for_a_held_one(ttft_ms, gap_ms):
    row = {"launch": 0, "round": 1, "output_tokens": 256, "ttft_ms": ttft_ms, "itl_ms": [gap_ms] * 255}
    assert buffered_share(pa.Table.from_pylist([row], SCHEMA)) == 0


def test_cached_tokens_in_usage_make_a_cell_invalid_without_any_metrics():
    result, _ = measure(["--cached-in-usage", 127], "workload.requests=4", "rounds=1")
    assert (result.status, result.cause, result.mean_ttft_ms) == ("invalid", "prefix_cache_hit", None)
    assert measure(["--cached-in-usage", 1], "workload.requests=4", "rounds=1")[0].status == "ok"


def test_a_request_that_was_dropped_and_sent_again_keeps_its_clock_and_is_counted():
    server = ["--ttft-ms", 100, "--drop-request", 5]  # after the probe and the warm-up, on a used connection
    result, requests = measure(server, "workload={requests:4,concurrency:1}", "rounds=2")
    assert (result.status, result.resent_requests, result.discarded_rounds) == ("ok", 1, 0)
    assert "connections_dropped" in result.findings
    assert max(measured(requests)["ttft_ms"].to_pylist()) == pytest.approx(900, abs=80)


@pytest.mark.parametrize("blanks_are_tokens", [False, True])
def test_empty_events_do_not_keep_a_stalled_stream_alive(blanks_are_tokens):
    late_reply = token() + token(finish="length") + usage(2) + END
    with scripted(HEAD, *[token(""), 0.05] * 60, late_reply) as target:
        (row,) = send(target, timeouts={"stall_s": 0.3}, blanks=blanks_are_tokens).to_pylist()
    assert "timeouts.stall_s" in row["error"]


def test_an_endpoint_gets_new_prompts_when_a_sweep_is_resumed(project):
    with running_engine() as endpoint:
        project.write_sweep({"prod": {"kind": "endpoint", "url": endpoint.url}})
        project.run()
        (entry,) = project.folder.glob("runs/sweeps/*/0-0.json")
        entry.write_text("torn")
        project.cli("resume", "latest")
    prompts = [json.dumps(body["prompt"]) for body in endpoint.bodies]
    assert len(set(prompts)) == len(prompts) > 24


def test_long_replies_meet_a_full_load_until_they_end(tmp_path):
    lengths = [4] * 10 + [120, 4]
    rows = [json.dumps({"prompt": f"Why {n}?", "output_len": length}) for n, length in enumerate(lengths)]
    (tmp_path / "p.jsonl").write_text("\n".join(rows))
    workload = f"workload={{prompts:'{tmp_path}/p.jsonl',input_len:null,output_len:null,concurrency:4}}"
    result, _ = measure(["--shared-decode", "--ttft-ms", 4, "--tpot-ms", 4], workload, "rounds=1")
    assert result.steady_state
    assert result.output_throughput == pytest.approx(1000 / 4, rel=0.08)


def test_the_opening_bursts_wait_is_no_queue_time_of_the_steady_state():
    server = ["--serial", "--ttft-ms", 20, "--tpot-ms", 8]
    burst, _ = measure(server, "workload.requests=4", "rounds=1", kind="vllm")
    assert burst.mean_queue_ms == pytest.approx(30, abs=10)
    steady, _ = measure(server, "workload.concurrency=4", "rounds=1", kind="vllm")
    assert steady.mean_queue_ms is None


def test_a_stall_in_the_first_round_of_the_steady_state_counts():
    def stall_once(name, args):
        args.tpot_ms = 30 if name == "round 1" else 20

    # The burst takes 1.8 times as long as a request does later, and so is slower than the stall.
    server = ["--serial", "--ttft-ms", 40]
    result, _ = measure(server, "workload.concurrency=8", "rounds=2", before_round=stall_once)
    assert result.by_round["mean_tpot_ms"] == pytest.approx([30, 20], abs=2)


def test_a_few_streams_that_were_held_back_are_left_out_of_ttft_and_tpot():
    server = ["--buffer-every", 4, "--ttft-ms", 50, "--tpot-ms", 20]
    result, _ = measure(server, "workload.requests=8", "workload.max_ttft_ms=100", "rounds=2")
    assert (result.findings, result.buffered_share, result.attainment) == (["stream_buffered"], 0.25, None)
    assert result.mean_tpot_ms == pytest.approx(20, abs=1)
    assert result.mean_ttft_ms == pytest.approx(50, abs=35)  # with them it is 127


def test_a_busy_engines_late_first_tokens_count():
    on_time = {"launch": 0, "round": 1, "output_tokens": 64, "ttft_ms": 100, "itl_ms": [10] * 63}
    late = on_time | {"ttft_ms": 200, "itl_ms": [0.01] * 10 + [10] * 53}
    assert buffered_share(pa.Table.from_pylist([late, *[on_time] * 3], SCHEMA)) == 0


def test_replies_that_may_stop_early_get_filler_enough_or_else_the_cell_is_invalid():
    server = ["--shared-decode", "--ttft-ms", 4, "--tpot-ms", 4, "--long-every"]
    workload = [
        "workload={concurrency:4,requests:16,steady_state:true}",
        "+workload.extra_body.ignore_eos=false",
    ]
    result, _ = measure([*server, 16], *workload, "workload.output_len=60", "rounds=1")
    assert result.output_throughput == pytest.approx(1000 / 4, rel=0.15)


def test_a_stall_in_the_first_round_counts_when_the_warm_up_is_only_its_opening():
    def stall_once(name, args):
        args.tpot_ms = 30 if name == "round 1" else 20

    workload = "workload={concurrency:8,requests:32}"
    result, _ = measure(["--serial", "--ttft-ms", 40], workload, "rounds=2", before_round=stall_once)
    assert result.by_round["mean_tpot_ms"] == pytest.approx([30, 20], abs=2)


def test_one_disturbed_trial_does_not_end_a_rate_search_early():
    trials = []
    while rate := next_rate(100, trials):
        is_disturbed = len(trials) == 1
        trials.append(Trial(rate, rate <= 80 and not is_disturbed, 1))
    assert best_rate(trials) == pytest.approx(78, abs=2)


def test_a_trial_that_looks_held_back_once_is_tried_again():
    trials = []

    def hold_back_once(name, args):
        trials.extend([name] if name.startswith("trying") else [])
        args.buffered = len(trials) == 1

    workload = "workload={requests:2,rate:search,max_tpot_ms:50}"
    result, _ = measure(["--tpot-ms", 5], workload, "rounds=1", before_round=hold_back_once)
    assert result.max_rate > 0


def test_a_trace_that_builds_a_queue_is_overloaded(tmp_path):
    # Far enough apart that a busy server, which has a thread for each, still takes them in their order.
    rows = [json.dumps({"timestamp_ms": 40 * n, "input_length": 16, "output_length": 1}) for n in range(24)]
    (tmp_path / "t.jsonl").write_text("\n".join(rows))
    workload = f"workload={{trace:'{tmp_path}/t.jsonl',input_len:null,output_len:null}}"
    result, _ = measure(["--serial", "--ttft-ms", 140], workload, "rounds=1")
    assert "overloaded" in result.findings


def test_shared_prefixes_of_a_file_get_no_further_waves(plan, tmp_path):
    (tmp_path / "p.txt").write_text("Why?\nHow?\nWhen?\n")
    workload = "workload={prompts:p.txt,concurrency:2}"
    rows = plan("model=qwen2.5-7b", "backend=vllm", workload, "grid.keep_prefixes=[false,true]")
    assert [row["steady_state"] for row in rows] == [True, False]
