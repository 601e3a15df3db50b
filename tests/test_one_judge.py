"""Every verb that speaks of a difference gives the same verdict on the same cells."""

import json
import shutil
from functools import partial

import pytest
from figures import cells_of, concluded, measured, policy_with, sweep_record
from helpers import Project, one
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from orchestrator.analysis.history import histories
from orchestrator.analysis.judge import compare
from orchestrator.analysis.pairing import pair_up
from orchestrator.api import Results
from orchestrator.records.failure import Cause
from orchestrator.records.result import Score
from orchestrator.store.location import store_in
from orchestrator.store.tracking import Tracker
from orchestrator.store.whole_sweep import store_whole

POLICY = policy_with()
OLD, NEW = cells_of("model=qwen2.5-7b", "backend=vllm@1,vllm@2")
LAUNCHES = st.lists(st.floats(800, 1200), min_size=1, max_size=4)


def throughput_verdict(base, new):
    (pair,) = compare(pair_up([base], [new]), POLICY)
    return pair.judgements[0].verdict


def throughput_series(*results):
    sweeps = [(sweep_record(number), [result]) for number, result in enumerate(results)]
    return [series for series in histories(sweeps, POLICY) if series.metric == "output_throughput"]


@pytest.fixture
def store(tmp_path):
    (tmp_path / "runs").mkdir()
    shutil.copy(Project.empty_database, tmp_path / "runs/mlflow.db")
    return partial(store_whole, Tracker(store_in(tmp_path / "runs"), create=True))


@given(LAUNCHES, LAUNCHES)
def test_the_answer_words_the_verdict_of_compare_and_history_claims_no_more(before, after):
    base, new = measured(OLD, before), measured(NEW, after)
    verdict = throughput_verdict(base, new)
    (answer,) = concluded([base, new]).conclusions
    assert ("vllm@1 is faster" in answer, "vllm@2 is faster" in answer) == (
        verdict == "regressed",
        verdict == "improved",
    )
    (series,) = throughput_series(base, new)
    assert [change.verdict for change in series.changes] in ([], [verdict])


def test_one_launch_a_side_does_not_settle_seven_percent():
    base, new = measured(OLD, [1000]), measured(NEW, [930])
    assert throughput_verdict(base, new) == "inconclusive"
    assert "Neither is shown to be faster. vllm@2 was 7% slower" in concluded([base, new]).conclusions[0]


def test_history_heeds_noisy_rounds_as_compare_does():
    steady, noisy = (1000, 1001, 1002), (400, 1000, 700)
    assert throughput_series(measured(OLD, [steady]), measured(OLD, [(620, 621)]))[0].has_regressed
    assert throughput_verdict(measured(OLD, [steady]), measured(OLD, [noisy])) == "inconclusive"
    assert throughput_series(measured(OLD, [steady]), measured(OLD, [noisy]))[0].changes == []


def test_the_answer_compares_with_the_base_that_the_sweep_names():
    (answer,) = concluded([measured(OLD, [1000]), measured(NEW, [500])], "compare.base=vllm@2").conclusions
    assert "vllm@1 has 2.00x at 1,024 input tokens (output tokens/s, against vllm@2)" in answer


def test_two_backends_out_of_several_get_the_verdict_that_their_sweep_gave(store, quick_cli, tmp_path):
    cells = cells_of("model=qwen2.5-7b", f"backend={[f'vllm@{n}' for n in range(9)]}")
    results = [measured(cell, [680 if cell.index == 1 else 1000]) for cell in cells]
    assert throughput_verdict(*results[:2]) == "regressed"  # alone, there are fewer chances of a false alarm
    store("1", "many", concluded(results))
    found = json.loads(quick_cli("compare", "vllm@0", "vllm@1", "--format", "json", code=1).out)
    assert one(found, metric="output_throughput")["verdict"] == "inconclusive"
    found = json.loads(quick_cli("compare", "vllm@1", "vllm@0", "--format", "json").out)
    assert one(found, metric="output_throughput")["verdict"] == "inconclusive"
    assert "vllm@1 was 32% slower" in " ".join(Results(tmp_path / "runs").answer())


def test_another_kv_budget_is_another_cell_everywhere():
    large, small = (
        cells_of("model=qwen2.5-7b", "backend=vllm", f"kv_budget={size}")[0] for size in ("16GiB", "4GiB")
    )
    base, new = measured(large, [1000]), measured(small, [500])
    assert throughput_verdict(base, new) == "incomparable"
    assert [len(series.runs) for series in throughput_series(base, new)] == [1, 1]


def test_backends_that_are_not_alike_get_no_speed_up_and_the_answer_says_why():
    (answer,) = concluded([measured(OLD), replace(measured(NEW), hardware="L4")]).conclusions
    assert answer == "vllm@2 cannot be compared with vllm@1: other hardware: hardware GPU against L4."


@pytest.mark.parametrize(
    "worse", [{"tokens_per_s": [500]}, {"status": "failed", "cause": Cause.ENGINE_EXITED}]
)
def test_a_cell_that_went_wrong_and_left_the_grid_ends_with_the_next_accepted_sweep(store, quick_cli, worse):
    stays, leaves = cells_of("model=qwen2.5-7b", "backend=vllm", "grid.input_len=1,2")
    nights = [
        [measured(stays), measured(leaves)],
        [measured(stays), measured(leaves, **worse)],
        [measured(stays)],
    ]
    for number, results in enumerate(nights):
        store(str(number), "night", concluded(results), started_ms=10**12 + number)
    quick_cli("history", code=3)
    quick_cli("history", "--accept", "latest")
    quick_cli("history")


@pytest.mark.parametrize(("perplexity", "has_dropped"), [(900, True), (9.1, False), (8, False)])
def test_a_score_without_a_standard_error_is_judged_too(perplexity, has_dropped):
    def scored(cell, value, speed=1000):
        return measured(cell, [speed], eval_scores={"wikitext/word_perplexity": Score(value, None)})

    plain, fp8 = cells_of("model=qwen2.5-7b", "backend=vllm", "compression=1,2")
    sweep = concluded([scored(plain, 9), scored(fp8, perplexity, speed=1500)])
    assert ("quality_drop" in sweep.cells[1].findings) == has_dropped
    assert ("Quality dropped" in sweep.conclusions[0]) == has_dropped
    (pair,) = compare([(scored(OLD, 9), scored(NEW, perplexity))], POLICY)
    assert [judgement.metric for judgement in pair.regressed] == (
        ["eval/wikitext/word_perplexity"] if has_dropped else []
    )
    assert ("Quality dropped" in concluded([pair.base, pair.new]).conclusions[0]) == has_dropped


def history_of_nights(*nights):
    return histories([(sweep_record(number), results) for number, results in enumerate(nights)], POLICY)


def stands_worse(history):
    return any(series.has_regressed or series.failure for series in history)


def test_one_noisy_sweep_after_many_steady_ones_is_no_step():
    steady, noisy = measured(OLD, [(1000, 1001, 1002)]), measured(OLD, [(400, 1000, 700)])
    assert not stands_worse(history_of_nights(*[[steady]] * 20, [noisy]))


def test_history_follows_a_backend_by_its_name_wherever_the_grid_has_it():
    fast, slow = measured(OLD, [1000]), measured(NEW, [600])
    assert not stands_worse(history_of_nights([fast, slow], [slow, fast], [slow]))
    assert stands_worse(history_of_nights([fast], [slow]))


def test_a_failure_ends_when_the_cell_works_again_with_other_weights():
    crashed = measured(OLD, status="failed", cause=Cause.ENGINE_EXITED)
    nights = [[measured(OLD, weights="a")], [crashed], [measured(OLD, weights="b")]]
    assert [stands_worse(history_of_nights(*nights[:count])) for count in (2, 3)] == [True, False]


@pytest.mark.parametrize("written_otherwise", [{"gpu_type": "h100"}, {"extra_body": {"b": 2, "a": 1}}])
def test_another_way_to_write_a_cell_is_the_same_cell(written_otherwise):
    base = replace(measured(OLD, [1000]), extra_body={"a": 1, "b": 2})
    new = replace(replace(measured(OLD, [500]), extra_body=base.extra_body), **written_otherwise)
    assert throughput_verdict(base, new) == "regressed"
    assert stands_worse(history_of_nights([base], [new]))


def test_a_search_that_meets_no_limit_is_never_the_faster_one():
    old, new = cells_of("model=qwen2.5-7b", "backend=vllm@1,vllm@2", "workload={rate:search,max_ttft_ms:9}")
    base, lost = measured(old, [1000], max_rate=4), measured(new, [2000])
    assert throughput_verdict(base, lost) == "regressed"
    assert not any("faster" in sentence for sentence in concluded([base, lost]).conclusions)
    assert stands_worse(history_of_nights([base], [lost], [lost]))


def test_a_sweeps_own_thresholds_hold_for_every_verb_unless_others_are_typed(store, quick_cli):
    for number, speed in enumerate((1000, 600)):
        stored = concluded(
            [measured(OLD, [speed] * 3)],
            "compare.thresholds_pct.output_throughput=50",
            "compare.metrics=[output_throughput]",
        )
        store(str(number), "night", stored, started_ms=10**12 + number)
    for verb in (["compare", "previous", "latest"], ["history"]):
        quick_cli(*verb)
        quick_cli(*verb, "compare.thresholds_pct.output_throughput=3", code=3)
