"""Five public investigations, and one H200 run, each with the answer that people needed."""

import pyarrow as pa
import pytest
from figures import analysed, cells_of, conclusions, policy_with
from helpers import one
from msgspec.structs import replace

from orchestrator.analysis.judge import Judge
from orchestrator.analysis.validity import client_lag
from orchestrator.records.measurement import Readings, Sample
from orchestrator.records.result import Score
from orchestrator.worker.provenance import sign_of_profiler
from orchestrator.worker.sampler import longest_idle_s


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    monkeypatch.setattr("socket.socket.connect", lambda *_: pytest.fail("plan used the network"))


@pytest.mark.parametrize(
    ("sweep", "cells", "requests", "gpus"),
    [
        ("mla_vs_gqa", 4, 100, 1),
        ("mla_vs_gqa_online", 2, 1000, 1),
        ("kv_compress", 7, 1000, 1),
        ("engine_variants", 8, 50, 8),
        ("version_regression", 2, 1000, 1),
        ("mid_length_cliff", 6, 2, 8),
        ("kv_methods", 24, 32, 1),
    ],
)
def test_each_sweep_plans_offline_at_its_original_size(plan, quick_cli, sweep, cells, requests, gpus):
    gpu = ["ray.gpus=1"] if sweep == "kv_methods" else []
    rows = [row for row in plan(f"+sweep={sweep}", *gpu) if row["status"] == "planned"]
    assert (len(rows), rows[0]["requests"], rows[0]["gpus"]) == (cells, requests, gpus)
    assert "fits up to" in quick_cli("plan", f"+sweep={sweep}").out


def test_adapting_a_sweep_meets_its_traps_before_any_gpu_time(plan, quick_cli):
    assert "weights_too_large" in plan("+sweep=kv_compress", "model=llama-3.1-70b")[0]["findings"]
    refusal = quick_cli("plan", "+sweep=kv_compress", "workload.input_len=6000", code=2).err
    assert "set grid.input_len" in refusal
    assert (
        plan("+sweep=kv_compress", "workload.input_len=6000", "grid.input_len=null")[0]["input_len"] == 6000
    )


def test_mla_grows_the_cache_of_the_3b_model_before_any_gpu_time(plan):
    rows = plan("+sweep=mla_vs_gqa")
    small, large, mha = (
        one(rows, model=m, compression="mla:512") for m in ("qwen2.5-3b", "qwen2.5-7b", "llama-2-7b")
    )
    assert "from 512 to 576 elements per token and layer" in small["finding_details"]["cache_grows"]
    assert (large["findings"], large["compression_rate"], mha["compression_rate"]) == (
        [],
        1024 / 576,
        8192 / 576,
    )
    assert one(rows, model="qwen2.5-7b", compression=1)["kv_capacity_planned_tokens"] == pytest.approx(
        1_029_600, rel=0.02
    )


def test_mla_holds_more_tokens_for_the_7b_model_but_its_kernel_is_slower():
    _, mla = rows = analysed(
        cells_of("+sweep=mla_vs_gqa", "model=qwen2.5-7b"),
        {"tokens_per_s": [649.57], "kv_capacity_tokens": 1_029_600, "attention_backend": "Flash Attention"},
        {"tokens_per_s": [417.59], "kv_capacity_tokens": 1_808_608, "attention_backend": "Triton MLA"},
    )
    assert (mla.findings, round(mla.compression_rate_observed, 2)) == (["kernel_changed"], 1.76)
    assert "Triton MLA" in mla.finding_details["kernel_changed"]
    (answer,) = conclusions(rows)
    assert "0.64x at 16,384" in answer
    assert "It does not pay" in answer


def test_online_the_baseline_only_repeats_the_offered_load_and_mla_falls_behind():
    plain, mla = analysed(
        cells_of("+sweep=mla_vs_gqa_online"),
        {"ttft_ms": 360, "tpot_ms": 30},
        {"ttft_ms": (600, 33_000), "tpot_ms": 44},
    )
    assert plain.finding_details["load_bound"].startswith("0.972 requests/s is just the offered 1")
    assert ("load_bound" in mla.findings, "overloaded" in plain.findings) == (False, False)
    assert "mean 16.8 s, against 0.36 s" in mla.finding_details["overloaded"]
    assert mla.mean_e2el_ms == pytest.approx(mla.mean_ttft_ms + 999 * mla.mean_tpot_ms)


def test_eviction_cannot_help_a_batch_that_fits_and_its_high_rates_are_one_budget(plan):
    rows = plan("+sweep=kv_compress")
    collapsed = ["rates_collapse", "not_kv_bound"]
    assert [row["findings"] for row in rows] == [[], ["not_kv_bound"], *[collapsed] * 5]
    details = rows[-1]["finding_details"]
    assert "rates 4, 8, 16, 32, 64 are all the same 128-token budget" in details["rates_collapse"]
    assert "the 256 running sequences take 256,000 of" in details["not_kv_bound"]
    assert f"inputs over {rows[0]['max_fitting_input_len']:,} tokens" in details["not_kv_bound"]
    assert "a kv_budget under 34GiB" in details["not_kv_bound"]
    for tighter in (
        "kv_budget=33GiB",
        "assume_gpu=l4",
        f"grid.input_len={rows[0]['max_fitting_input_len'] + 1}",
    ):
        assert "not_kv_bound" not in plan("+sweep=kv_compress", tighter)[1]["findings"]


def test_the_faster_engine_depends_on_the_length_but_one_launch_cannot_show_the_crossing():
    cells = cells_of("+sweep=engine_variants", "model=deepseek-r1")

    def answer(launches):
        speeds = [1134.17, 527.55, 1085.57, 865.80]
        (sentence,) = conclusions(
            analysed(cells, *({"tokens_per_s": [speed] * launches} for speed in speeds))
        )
        return sentence

    assert "0.96x at 3,000, 1.64x at 6,000" in answer(1)
    assert "cross" not in answer(1)
    assert "v1 was 4% slower at 3,000 tokens, but one launch is too few to be sure" in answer(1)
    assert "They cross: v0 leads up to about 3,200 input tokens, then v1. Real traffic may" in answer(6)


def test_speed_comes_with_its_accuracy():
    cells = cells_of(
        "+sweep=engine_variants", "model=deepseek-v2-lite", "grid.input_len=3000", "dummy_weights=false"
    )
    figures = [
        {"tokens_per_s": [s] * 3, "eval_scores": {"gsm8k": Score(a, 0.048)}}
        for s, a in ((3318.92, 0.66), (3841.07, 0.65))
    ]
    (answer,) = conclusions(analysed(cells, *figures))
    assert answer.endswith("v1 is faster. Quality: gsm8k 0.65 ± 0.048 against 0.66 ± 0.048.")
    cells = cells_of("model=qwen2.5-7b", "backend=vllm", "compression=1,2")
    for score, findings in ((0.65, []), (0.0, ["quality_drop"])):
        rows = analysed(cells, *({"eval_scores": {"gsm8k": Score(value, 0.048)}} for value in (0.66, score)))
        assert rows[1].findings == findings


def test_the_newer_version_regressed_by_eight_percent():
    old = [62.75, 63.09, 62.81, 62.78, 62.90, 62.79, 61.42]
    new = [57.87, 57.91, 57.71, 57.74, 57.98, 57.80, 57.74]
    rows = analysed(
        cells_of("+sweep=version_regression", "workload.rate=null"),
        *({"tokens_per_s": [125 * r for r in side]} for side in (old, new)),
    )
    found = Judge([rows], policy_with()).figure(*rows, "request_throughput")
    assert (found.verdict, round(found.change_pct)) == ("regressed", -8)
    assert -11 < found.low_pct < -7.9 < found.high_pct < -4
    assert "vllm@0.8.4 is faster" in conclusions(rows)[0]


def test_a_profiled_run_says_so():
    sign = sign_of_profiler(["python"], {"VLLM_TORCH_PROFILER_DIR": "/traces"}, "")
    (row,) = analysed(cells_of("model=qwen2.5-vl-3b", "backend=vllm"), {"profiler": sign})
    assert "VLLM_TORCH_PROFILER_DIR" in row.finding_details["profiler_on"]
    assert sign_of_profiler(["nsys", "profile", "server"], {}, "") == "nsys"
    assert (
        sign_of_profiler(["/nsys-notes/server", "--x"], {"CUDA_LAUNCH_BLOCKING": "0"}, "profiler_config=None")
        is None
    )


@pytest.mark.parametrize(("warm_ttft_ms", "finding"), [(900, "cold_start_stall"), (90_000, "length_cliff")])
def test_the_slow_length_stalled_before_its_first_token_once_or_always(warm_ttft_ms, finding):
    samples = [
        Sample(second, 0, Readings(gpu_utilization=0.0 if second <= 89 else 0.9)) for second in range(95)
    ]
    stalled = {
        "ttft_ms": warm_ttft_ms,
        "cold_ttft_ms": 90_000,
        "gpu_idle_s": longest_idle_s(samples, open_loop=False),
    }
    figures = [{"ttft_ms": 150}, stalled, {"ttft_ms": 20_000}]
    cells = cells_of("+sweep=mid_length_cliff", "backend=flashinfer_mla")
    short, middle, long = analysed(cells, *({"tpot_ms": 1000 / 52, **given} for given in figures))
    assert (short.findings, set(middle.findings), long.findings) == (
        [],
        {"gpu_idle_stall", finding},
        [],
    )
    assert "idle for 89 s" in middle.finding_details["gpu_idle_stall"]
    assert "took up to 90 s, and decoding ran at 52 tokens/s" in middle.finding_details["gpu_idle_stall"]
    assert longest_idle_s(samples, open_loop=True) == 0  # nothing shows that a request was open


def test_on_an_h200_fp8_pays_once_the_batch_stops_fitting():
    cells = [
        c
        for c in cells_of("+sweep=kv_methods", "backend=vllm", "compression=1,2")
        if c.workload.output_len == 512
    ]
    full = {"samples": [{"kv_usage": 0.97, "waiting": 15}]}
    plain, fp8 = (
        {"kv_capacity_tokens": 149_792},
        {"kv_capacity_tokens": 299_584, "samples": [{"kv_usage": 0.66, "waiting": 8}]},
    )
    rows = analysed(
        cells,
        {"tokens_per_s": [3823], **plain},
        {"tokens_per_s": [1193], **plain, **full},
        {"tokens_per_s": [3928], **fp8},
        {"tokens_per_s": [1613], **fp8},
    )
    assert [row.findings for row in rows] == [[], ["kv_bound"], ["not_kv_bound"], []]
    assert "1.03x at 1,024, 1.35x at 8,192" in conclusions(rows)[0]
    assert "35% faster at 8,192 tokens, but one launch is too few" in conclusions(rows)[0]
    assert "It pays from 8,192" in conclusions(rows, "compare.noise_pct.output_throughput=1.3")[0]


def test_a_lagging_client_is_a_finding():
    lags = {"ttft_lag_ms": [30.0], "ttft_ms": [80.0]}
    failure = client_lag(pa.table(lags))
    figures = {"status": "invalid", "cause": failure.cause, "reason": failure.reason}
    (row,) = analysed(cells_of("model=qwen2.5-7b", "backend=vllm"), figures)
    assert (row.findings, row.mean_ttft_ms) == (["client_bound"], None)


def test_a_hair_of_difference_is_no_crossing_and_a_missing_base_is_not_replaced():
    cells = cells_of("model=qwen2.5-7b", "backend=vllm,sglang,sglang@1", "grid.input_len=1024,8192")
    rows = analysed(cells, *({"tokens_per_s": [speed] * 3} for speed in (1000, 1000, 1004, 800, 500, 500)))
    assert "Where they clearly differ, vllm is faster" in conclusions(rows)[-1]
    assert "Neither is shown" in conclusions(rows, "compare.noise_pct.output_throughput=10")[-1]
    rows[1] = replace(rows[1], status="skipped")
    assert not any("8,192" in sentence for sentence in conclusions(rows, "compare.base=null"))


def test_gauges_that_never_saw_the_load_are_null_not_zero():
    samples = [{"kv_usage": 0, "running": 0, "gpu_power_w": 300}]
    (row,) = analysed(cells_of("model=qwen2.5-7b", "backend=vllm"), {"samples": samples})
    assert (row.kv_usage_peak, row.running_mean, row.gpu_power_w_mean) == (None, None, 300)
