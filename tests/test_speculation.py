"""Acceptance is measured alike on every engine, and an unrealistic one is never sold as a gain."""

import json

import pytest
from figures import cells_of, concluded, measured, policy_with
from helpers import RECORDINGS, running_engine
from msgspec.structs import replace

from orchestrator.analysis.acceptance import acceptance
from orchestrator.analysis.curves import compression_curves
from orchestrator.analysis.differences import what_differed
from orchestrator.analysis.findings import annotate
from orchestrator.analysis.judge import compare
from orchestrator.analysis.planned import planned_result
from orchestrator.analysis.summary import summarize
from orchestrator.config.catalog import Catalog
from orchestrator.config.compose import compose
from orchestrator.engines import engine_for
from orchestrator.errors import UsageError
from orchestrator.load.target import Target
from orchestrator.records.measurement import LaunchFacts, Measurement
from orchestrator.store.foreign import read_results
from orchestrator.worker.bench import Bench
from orchestrator.worker.gpus import Gpus
from orchestrator.worker.measure import CellRun
from orchestrator.worker.sampler import Sampler, parse_series, wanted_lines

RECORDED = RECORDINGS / "cpu-vllm-ngram"
SMALL = ("model=smollm2-135m", "backend=vllm", "workload={requests:2,input_len:64,output_len:31}")
NATURAL = {"prompts": "mine.jsonl", "extra_body": {"ignore_eos": False}}
FOUR_DRAFT_TOKENS = ("--speculative-config", '{"num_speculative_tokens": 4}')


def read(kind, page, server_info=None):
    """As if the engine had counted all this in a cell's measured rounds."""
    engine = engine_for(kind)
    series = parse_series(wanted_lines(page, engine))
    sample, facts = engine.sample(series), engine.facts(None, series, lambda _: server_info or {}, "")
    launch = Measurement(
        cell=0,
        repeat=0,
        status="ok",
        drafts=sample.drafts_total,
        drafted_tokens=sample.drafted_tokens_total,
        accepted_tokens=sample.accepted_tokens_total,
        facts=LaunchFacts(tokens_per_draft=facts.tokens_per_draft),
    )
    return facts.speculation, acceptance([launch])


def test_a_real_vllms_counters_give_what_its_own_benchmark_reports():
    speculation, figures = read("vllm", (RECORDED / "metrics.txt").read_bytes())
    assert speculation == "num_speculative_tokens=4"
    for name in ("bench.json", "bench.txt"):
        (imported,), _ = read_results(RECORDED / name)
        assert {name: getattr(imported, name) for name in figures} == pytest.approx(figures, abs=0.005)
    assert len(figures) == 2
    assert imported.dataset == "random"


def test_sglang_has_no_counter_of_accepted_tokens_so_they_follow_from_its_others():
    # 10 requests of 31 tokens: one from the prefill, then 10 steps that each accept 2 of 4.
    page = b"sglang:generation_tokens_total 310\nsglang:num_requests_total 10\n"
    speculating = page + b"sglang:spec_verify_calls_total 100\nsglang:spec_accept_length 9\n"
    info = {"speculative_algorithm": "NGRAM", "speculative_num_draft_tokens": 5}
    assert read("sglang", speculating, info) == (
        "algorithm=NGRAM num_draft_tokens=5",
        {"acceptance_length": 3, "acceptance_rate": 0.5},
    )
    assert read("sglang", speculating, info | {"speculative_adaptive": True})[1] == {"acceptance_length": 3}
    assert read("sglang", page, {"speculative_algorithm": None}) == (None, {})


def on_the_fake_engine(*flags):
    """As an endpoint, whose counters hold other traffic, and whose warm-up accepts nothing."""
    overrides = [*SMALL, "rounds=1"]
    (cell,) = cells_of(*overrides)
    with running_engine("--tpot-ms", 12, *flags) as engine:
        accepted_tokens, engine.args.accepted_tokens = engine.args.accepted_tokens, 0
        engine.drafts = 1000
        target = Target(engine.url)
        sampler = Sampler(target, engine_for("endpoint"), Gpus(""))
        bench = Bench(compose(overrides, Catalog()), target, "fake", 1000, "", 0, sampler)
        steps = CellRun(bench, cell).run()
        with pytest.raises(StopIteration) as end:
            while True:
                if next(steps).text != "warming up":
                    engine.args.accepted_tokens = accepted_tokens
    measurement, requests = end.value.value
    return summarize(planned_result(cell), [measurement], requests)


def test_only_measured_rounds_count_and_itl_is_the_time_of_a_step():
    result = on_the_fake_engine(*FOUR_DRAFT_TOKENS, "--accepted-tokens", 2)
    assert (result.acceptance_length, result.acceptance_rate, result.buffered_share) == (3, 0.5, 0)
    assert result.mean_tpot_ms == pytest.approx(4, rel=0.5)
    assert result.mean_itl_ms == pytest.approx(3 * result.mean_tpot_ms)


def test_a_stream_of_several_tokens_an_event_is_still_seen_to_be_held_back():
    result = on_the_fake_engine(*FOUR_DRAFT_TOKENS, "--accepted-tokens", 2, "--buffered")
    assert (result.acceptance_length, result.mean_tpot_ms) == (3, None)


def result_of(speed, accepted_tokens=None, overrides=(), **changes):
    """It speculates if `accepted_tokens`, of 100 drafts of four, are given."""
    (cell,) = cells_of(*SMALL, *overrides)
    counts = {}
    if accepted_tokens is not None:
        counts = {"drafts": 100, "drafted_tokens": 400, "accepted_tokens": accepted_tokens}
        counts["speculation"] = "ngram"
    return replace(measured(cell, (speed, speed * 1.001, speed * 0.999), ttft_ms=5, **counts), **changes)


def verdicts(base, new, *overrides):
    (compared,) = compare([(base, new)], policy_with(*overrides))
    return {judgement.metric: judgement.verdict for judgement in compared.judgements}


@pytest.mark.parametrize(
    ("workload", "flaw"),
    [
        (NATURAL | {"prompts": None}, "synthetic prompts"),
        (NATURAL | {"dummy_weights": True}, "dummy weights"),
        (NATURAL | {"extra_body": {}}, "text past the end of each reply"),
    ],
)
def test_no_gain_is_claimed_from_an_unrealistic_acceptance(workload, flaw):
    plain, fast = result_of(1000, **workload), result_of(3000, 300, backend="vllm@2", **workload)
    sweep = concluded([plain, fast])
    assert [cell.findings for cell in sweep.cells] == [[], ["unrealistic_acceptance"]]
    reason = f"other speculation, whose gain cannot be measured on {flaw}"
    assert sweep.conclusions == [f"vllm@2 cannot be compared with {plain.backend}: {reason}."]
    assert set(verdicts(plain, fast).values()) == {"incomparable"}


def test_a_gain_on_natural_text_is_claimed():
    plain, fast = result_of(1000, **NATURAL), result_of(3000, 300, backend="vllm@2", **NATURAL)
    sweep = concluded([plain, fast])
    assert not sweep.cells[1].findings and "vllm@2 is faster" in sweep.conclusions[0]
    assert (plain.acceptance_rate, plain.acceptance_length) == (None, None)


def test_between_sides_that_speculate_alike_a_verdict_stands_with_acceptance_as_its_cause():
    base, new = result_of(3000, 200), result_of(1000, 0)
    assert verdicts(base, new)["output_throughput"] == "regressed"
    assert verdicts(base, new, "compare.metrics=[acceptance_length]") == {"acceptance_length": "regressed"}
    assert what_differed(base, new, {})[:2] == ["acceptance_length: 3 -> 1", "acceptance_rate: 0.5 -> 0"]


@pytest.mark.parametrize(
    ("accepted_tokens", "said"), [(101, "It pays"), (300, "no speed-up is given for fp8")]
)
def test_a_compression_gets_no_credit_for_an_unrealistic_acceptance(accepted_tokens, said):
    results = [result_of(1000, 100), result_of(2000, accepted_tokens, ["compression=fp8"])]
    (sentence,) = concluded(results).conclusions
    assert said in sentence and "synthetic prompts" in sentence
    assert len(compression_curves(results, policy_with())) == (said == "It pays")  # the charts draw these


def test_an_unrealistic_acceptance_wins_no_recommendation():
    plain = result_of(1000, settings={"args.k": 0})
    short = result_of(2000, 100, settings={"args.k": 2}, speculation="2")
    long = result_of(3000, 100, settings={"args.k": 4}, speculation="4")
    sweep = concluded([plain, short, long])
    assert [(cell.best, cell.pareto) for cell in sweep.cells] == [
        (True, True),
        (False, False),
        (False, False),
    ]
    assert "2 cells could not be ranked" in sweep.conclusions[0]
    assert "none is recommended" in concluded([short, long]).conclusions[0]
    real = concluded([replace(result, **NATURAL) for result in (plain, short, long)])
    assert real.cells[2].best


@pytest.mark.parametrize(
    ("overrides", "findings"),
    [
        (["+backends.vllm.args.speculative_config={method:ngram}"], ["unrealistic_acceptance"]),
        (["backend=sglang", "+backends.sglang.args.speculative_algorithm=NGRAM"], ["unrealistic_acceptance"]),
        (["model=deepseek-v2-lite", "dummy_weights=true"], ["unrealistic_routing"]),
        (["model=deepseek-v2-lite"], []),
        (["model=qwen2.5-7b", "dummy_weights=true", "compression=mla:512"], []),  # it names unused experts
    ],
)
def test_a_plan_warns_before_any_gpu_time_is_spent(overrides, findings):
    (result,) = annotate(list(map(planned_result, cells_of(*SMALL, *overrides))), policy_with())
    assert [name for name in result.findings if name.startswith("unrealistic")] == findings


def test_experts_with_dummy_weights_are_ranked_against_no_other_model():
    dense = result_of(1000, dummy_weights=True)
    sparse = result_of(3000, model="sparse", has_experts=True, dummy_weights=True)
    assert [cell.best for cell in concluded([dense, sparse], "compare.models=true").cells] == [True, False]
    settings = [replace(sparse, settings={"args.k": value}) for value in (1, 2)]
    assert "Real traffic may differ: dummy weights" in concluded(settings).conclusions[0]


def test_an_import_says_what_its_acceptance_cannot_show(tmp_path):
    def imported(**fields):
        (tmp_path / "a.jsonl").write_text(json.dumps({"output_throughput": 9, "completed": 1} | fields))
        (result,) = annotate(read_results(tmp_path / "a.jsonl")[0], policy_with())
        return result

    random = imported(accept_length=2.5, dataset_name="random-ids")
    assert (random.acceptance_length, random.findings) == (2.5, ["unrealistic_acceptance"])
    assert "since it started" in random.note
    assert not imported(accept_length=2.5, dataset_name="sharegpt").findings
    assert "does not name" in imported(spec_decode_acceptance_length=2.5).note
    assert imported(accept_length=None, dataset_name="random").speculation is None
    with pytest.raises(UsageError, match="acceptance_rate_pct"):
        imported(acceptance_rate=45)
    (tmp_path / "b.txt").write_text("Output token throughput (tok/s): 9\nAccept length:    2.50\n")
    assert read_results(tmp_path / "b.txt")[0][0].acceptance_length == 2.5
