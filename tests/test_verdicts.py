import json
import subprocess
import sys
from itertools import permutations

import numpy as np
import pytest
from figures import cells_of, conclusions, measured, sweep_record
from helpers import ROOT
from msgspec.structs import replace

from orchestrator.analysis.bisection import bounds, next_position
from orchestrator.analysis.change_points import change_points
from orchestrator.analysis.differences import what_differed
from orchestrator.analysis.earlier_noise import with_earlier_noise
from orchestrator.analysis.history import histories
from orchestrator.analysis.judge import compare
from orchestrator.analysis.pairing import pair_up
from orchestrator.analysis.planned import planned_result
from orchestrator.analysis.policy import policy_for
from orchestrator.analysis.setups import describe_setup
from orchestrator.config.catalog import Catalog
from orchestrator.config.compose import compose
from orchestrator.records.failure import Cause
from orchestrator.records.measurement import GpuDescription, Provenance
from orchestrator.records.result import RULES, Score
from orchestrator.worker.profile import _Span, kernel_shares
from orchestrator.workflows.exit_codes import exit_for_comparison, exit_for_history

THROUGHPUT = RULES["output_throughput"]
POLICY = policy_for(compose([], Catalog()).compare)
QWEN = ("model=qwen2.5-7b", "backend=vllm")
# Output tokens/s, mean TTFT and mean TPOT of four identical launches on an H200.
IDENTICAL = [
    (3823.3, 517.1, 6.327),
    (3939.55, 477.525, 6.242),
    (3922.7, 484.5, 6.247),
    (3918.5, 486.25, 6.251),
]


CELLS = cells_of(*QWEN, "grid.input_len=1,2,3,4,5,6")


def launched(values, cell=0, metric="output_throughput", **fields):
    fields = {
        "status": "ok",
        "hardware": "GPU",
        "setup_id": "same",
        "per_launch": {metric: list(values)},
    } | fields
    return replace(planned_result(CELLS[cell]), **fields)


def change(base, new, metric="output_throughput", sweeps=("1", "2")):
    sides = [
        launched(values, 0, metric, sweep_id=sweep) for values, sweep in zip((base, new), sweeps, strict=True)
    ]
    return compare([tuple(sides)], POLICY)[0].judgements[0]


def verdicts(base, new):
    return [
        (j.metric, j.verdict, j.reason)
        for pair in compare(pair_up(base, new), POLICY)
        for j in pair.judgements
    ]


def test_no_two_identical_launches_raise_an_alarm():
    for base, new in permutations(IDENTICAL, 2):
        for metric, before, after in zip(
            ("output_throughput", "mean_ttft_ms", "mean_tpot_ms"), base, new, strict=True
        ):
            assert not change([before], [after], metric).is_change


def test_one_launch_with_noisy_rounds_settles_nothing():
    plain, fp8 = cells_of(*QWEN, "compression=1,2", "launches=1")
    for rounds, verdict in (((600, 604, 608), "improved"), ((350, 900, 450, 950, 700), "inconclusive")):
        base, new = measured(plain, [rounds]), measured(fp8, [(910, 912)])
        assert ("It pays" in conclusions([base, new])[0]) == (verdict == "improved")
        assert verdicts([base], [measured(plain, [(910, 912)])])[0][:2] == ("output_throughput", verdict)


def test_vllm_0_8_5_regressed_by_eight_percent(quick_cli, tmp_path):
    rates = {
        "0.8.4": [62.75, 63.09, 62.81, 62.78, 62.90, 62.79, 61.42],
        "0.8.5": [57.87, 57.91, 57.71, 57.74, 57.98, 57.80, 57.74],
    }
    for version, values in rates.items():
        (tmp_path / version).mkdir()
        for number, rate in enumerate(values):
            (tmp_path / version / f"{number}.txt").write_text(f"Request throughput (req/s):   {rate}\n")
    (found,) = json.loads(quick_cli("compare", "0.8.4", "0.8.5", "--format", "json", code=3).out)
    assert (found["verdict"], round(found["change_pct"], 1), found["new_launches"]) == ("regressed", -7.7, 7)
    assert -10 < found["low_pct"] < found["high_pct"] < -5
    assert "1 improved" in quick_cli("compare", "0.8.5", "0.8.4").out


@pytest.mark.parametrize(
    ("base", "new", "verdict"),
    [
        ([100], [100], "inconclusive"),  # one launch has no spread, but noise is never zero
        ([100] * 3, [100] * 3, "unchanged"),
        ([100], [85], "inconclusive"),  # 5% is assumed
        ([100], [60], "regressed"),
        ([100, 100], [85, 85], "regressed"),
        ([70, 130], [50, 90], "inconclusive"),  # the data show more than is assumed
        ([100] * 30, [98] * 30, "unchanged"),  # certain, but within the threshold
        ([100] * 3, [94] * 3, "regressed"),
        ([90, 100, 110], [84, 94, 104], "inconclusive"),
        ([100] * 3, [110] * 3, "improved"),
    ],
)
def test_a_verdict_needs_both_certainty_and_size(base, new, verdict):
    assert change(base, new).verdict == verdict


def test_launches_of_one_sweep_are_pairs_and_those_of_two_are_not():
    base = [100, 130, 80, 115, 70]
    new = [0.9 * value * wobble for value, wobble in zip(base, (1, 1.01, 0.99, 1, 1.01), strict=True)]
    assert [change(base, new, sweeps=("1", sweep)).verdict for sweep in "12"] == ["regressed", "inconclusive"]


def test_launches_that_a_base_had_for_another_pair_do_not_count():
    assert change([100, 101] + [110] * 28, [100, 101], sweeps=("1", "1")).change_pct == pytest.approx(0)


def test_cells_that_share_a_launch_show_what_one_alone_cannot():
    shared = {"base": [100, 102, 98, 101, 99], "new": [101, 98, 102, 99, 100]}
    random = np.random.default_rng(0)

    def pair(cell, factor):
        sides = [np.array(shared[side]) * random.normal(1, 0.002, 5) for side in shared]
        return launched(sides[0], cell, sweep_id="1"), launched(sides[1] * factor, cell, sweep_id="2")

    pairs = [pair(cell, 0.96 if cell == 0 else 1) for cell in range(6)]
    found = [one.judgements[0].verdict for one in compare(pairs, POLICY)]
    assert found == ["regressed"] + ["unchanged"] * 5
    assert compare(pairs[:1] + [(launched([1], 1, model="other"),) * 2] * 23, POLICY)[0].regressed == []


@pytest.mark.parametrize(
    ("earlier", "fields", "verdict"),
    [
        ([[100, 101, 99, 100]] * 3, {}, "regressed"),
        ([[100, 101, 99, 100]] * 3, {"hardware": "another"}, "inconclusive"),
        ([[100] * 4, [90] * 4, [108] * 4], {}, "inconclusive"),  # the days differ, however steady each is
    ],
)
def test_earlier_sweeps_on_that_hardware_settle_what_one_launch_cannot(earlier, fields, verdict):
    (known,) = with_earlier_noise(
        [planned_result(CELLS[0])], [launched(values, **fields) for values in earlier]
    )
    pair = launched([100], sweep_id="1"), launched([92], sweep_id="2", earlier_noise=known.earlier_noise)
    assert compare([pair], POLICY)[0].judgements[0].verdict == verdict


def test_the_simulation_meets_its_targets_in_a_short_run():
    script = (
        "import json; from verdict_calibration import *; print(json.dumps(["
        "false_alarms(30, ab_sweep, LARGE, Machine(0.05), 5),"
        "false_alarms(30, stored, LARGE, Machine(0.05), 1),"
        "caught(20, ab_sweep, LARGE, Machine(0.013), 5)]))"
    )
    *alarms, caught = json.loads(
        subprocess.check_output([sys.executable, "-c", script], cwd=ROOT / "benchmarks")
    )
    assert (alarms, caught >= 0.9) == ([0, 0], True)


@pytest.mark.parametrize(
    ("new", "code"),
    [
        (launched([99]), 0),
        (launched([85]), 1),
        (launched([40]), 3),
        (launched([100], hardware="another"), 1),
        (launched([100], status="planned", per_launch={}), 1),
    ],
)
def test_a_comparison_that_cannot_tell_is_not_fine(new, code):
    assert exit_for_comparison(compare([(launched([100]), new)], POLICY)).code == code


@pytest.mark.parametrize(
    ("values", "code"),
    [
        ([100], 1),
        ([100, 101], 0),
        ([100, 118, 86], 1),
        ([100, 101, 100, 50], 3),
        ([100] * 6 + [70] + [100] * 6, 0),
    ],
)
def test_history_takes_noise_and_a_lone_outlier_for_no_step(values, code):
    history = histories([(sweep_record(n), [launched([value])]) for n, value in enumerate(values)], POLICY)
    assert (exit_for_history(history, str(len(values) - 1)).code, bool(history[0].changes)) == (
        code,
        code == 3,
    )
    assert exit_for_history(history, "one that measured nothing").code == (code or 1)


def test_a_gain_is_never_told_without_its_catch():
    cells = cells_of(*QWEN, "compression=1,2", "grid.input_len=256,2048")
    crashed = {"status": "failed", "cause": Cause.ENGINE_EXITED, "reason": "out of memory"}
    rows = [measured(cell, [1000] * 3) for cell in cells[:2]]
    rows += [measured(cells[2], [1500] * 3), measured(cells[3], **crashed)]
    assert "It pays from 256 input tokens, but it failed at 2,048 tokens." in conclusions(rows)[0]


def test_long_values_show_the_words_that_differ_and_a_gain_can_be_what_moved_most():
    words = " ".join(f"--flag-{number} {number}" for number in range(40))
    setups = {
        name: {"argument": {"command": f"{words} --batch {size}"}} for name, size in (("a", 8), ("b", 64))
    }
    base = launched([1], setup_id="a", mean_ttft_ms=62, mean_e2el_ms=139)
    new = launched([1], setup_id="b", mean_ttft_ms=8, mean_e2el_ms=99)
    command, phases = what_differed(base, new, setups)
    assert command == "argument: command ... --batch 8 -> ... --batch 64"
    assert phases.startswith("prefill or queueing moved most")


@pytest.mark.parametrize(
    ("overrides", "changes", "reason"),
    [
        ([], {"hardware": "L4"}, "other hardware: hardware GPU against L4"),
        (["workload.output_len=9"], {}, "other workload: output_len 256 against 9"),
        (["kv_budget=4GiB"], {}, "other KV budget: kv_budget_bytes None against 4294967296"),
        (["dummy_weights=true"], {}, "other weights: dummy_weights False against True"),
    ],
)
def test_unlike_cells_are_incomparable_and_say_why(overrides, changes, reason):
    base, new = (
        measured(*cells_of(*QWEN)),
        replace(measured(*cells_of(*QWEN, *overrides), tokens_per_s=[10]), **changes),
    )
    assert {found[1:] for found in verdicts([base], [new])} == {("incomparable", reason)}


@pytest.mark.parametrize(
    ("cause", "verdict"), [(Cause.ENGINE_EXITED, "regressed"), (Cause.WORKER_LOST, "inconclusive")]
)
def test_a_new_failure_is_a_regression_by_its_cause_whatever_its_words(cause, verdict):
    (cell,) = cells_of(*QWEN)
    good, bad = measured(cell), measured(cell, status="failed", cause=cause, reason="the engine said so")
    assert verdicts([good], [bad]) == [("status", verdict, "new is failed: the engine said so")]
    assert verdicts([bad], [good])[0][1] == "inconclusive"


def test_cells_are_matched_across_versions_and_a_missing_one_is_reported():
    base = [
        measured(c) for c in cells_of("model=qwen2.5-7b", "backend=vllm@1,sglang@1", "grid.input_len=1,2")
    ]
    new = [measured(c) for c in cells_of("model=qwen2.5-7b", "backend=sglang@2,vllm@2", "grid.input_len=2,3")]
    pairs = [[row and (row.backend, row.input_len) for row in pair] for pair in pair_up(base, new)]
    assert (pairs[0], pairs[2]) == ([("sglang@1", 2), ("sglang@2", 2)], [("vllm@1", 2), ("vllm@2", 2)])
    assert (
        sorted(reason for *_, reason in verdicts(base, new) if reason)
        == ["missing in base"] * 2 + ["missing in new"] * 2
    )


def test_a_faster_version_that_answers_wrongly_has_regressed():
    (cell,) = cells_of(*QWEN)
    base, new = (
        measured(cell, eval_scores={"gsm8k": Score(score, error)})
        for score, error in ((0.66, 0.048), (0.0, 0.0))
    )
    assert ("eval/gsm8k", "regressed", None) in verdicts([base], [new])


def test_causes_come_likeliest_first_and_leave_out_what_always_differs():
    (cell,), setups, rows = cells_of(*QWEN), {}, []
    for numpy, port, kernel, share, tpot_ms in (
        ("2.2.4", 1, "FLASH_ATTN", 0.142, 10),
        ("2.2.6", 2, "TRITON", 0.388, 11),
    ):
        key, described = describe_setup(
            Provenance(
                packages={"numpy": numpy}, engine_settings={"port": port}, gpus=[GpuDescription(driver=port)]
            )
        )
        setups[key] = described
        result = measured(cell, attention_backend=kernel, tpot_ms=tpot_ms)
        rows.append(replace(result, setup_id=key, kernel_shares={"attention": share}))
    assert what_differed(*rows, setups) == [
        "attention_backend: FLASH_ATTN -> TRITON",
        "package: numpy 2.2.4 -> 2.2.6",
        "machine: driver 1 -> 2",
        "decode moved most: decode 2,550.0 -> 2,805.0 ms, prefill or queueing 100.0 -> 100.0 ms for "
        "each request",
        "share of kernel time: attention 14.2% -> 38.8%",
    ]


def test_a_cpu_operator_is_not_charged_for_those_that_it_calls():
    spans = [
        _Span("linear", "cpu_op", ts=0, dur=50),
        _Span("mm", "cpu_op", ts=5, dur=40),
        _Span("mm", "cpu_op", ts=60, dur=50),
    ]
    assert kernel_shares(spans) == {"mm": 0.9, "linear": 0.1}


def noisy(levels, seed=0):
    return np.asarray(levels) * np.exp(np.random.default_rng(seed).normal(0, 0.013, len(levels)))


def test_history_finds_steps_and_drift_but_not_noise():
    assert [change_points("", noisy([100] * 60, seed), THROUGHPUT, 5) for seed in range(100)] == [[]] * 100
    down, up = change_points("", noisy([100] * 20 + [92] * 15 + [100] * 10), THROUGHPUT, 5)
    assert [(p.kind, p.first, round(p.judgement.change_pct / 4)) for p in (down, up)] == [
        ("step", 20, -2),
        ("step", 35, 2),
    ]
    (drift,) = change_points("", noisy(np.linspace(100, 90, 60)), THROUGHPUT, 5)
    assert (drift.kind, drift.judgement.change_pct) == ("drift", pytest.approx(-10, abs=1.5))


def test_an_accepted_change_is_the_new_baseline():
    (cell,) = cells_of(*QWEN)

    def throughput_history(accepted):
        sweeps = [sweep_record(n, accepted=1.0 if n == accepted else None) for n in range(10)]
        return histories(
            [(s, [measured(cell, [100 if n < 5 else 60])]) for n, s in enumerate(sweeps)], POLICY
        )[0]

    found = [throughput_history(accepted) for accepted in (None, 2, 5)]
    assert [
        (one.has_regressed, [(c.first.sweep.id, c.is_accepted) for c in one.changes]) for one in found
    ] == [
        (True, [("5", False)]),
        (True, [("5", False)]),
        (False, [("5", True)]),
    ]


@pytest.mark.parametrize(
    ("first_bad", "broken", "found"),
    [(1, [], (0, 1)), (11, [8], (10, 11)), (9, [8], (7, 9)), (16, [], (15, 16))],
)
def test_bisection_steps_around_versions_that_do_not_run(first_bad, broken, found):
    marks = {0: "good", 16: "bad"}
    while (position := next_position(marks)) is not None:
        marks[position] = "skipped" if position in broken else "bad" if position >= first_bad else "good"
    assert (bounds(marks), len(marks) <= 8) == (found, True)


def test_history_keeps_the_sides_of_an_ab_apart_and_reports_a_cell_that_now_fails():
    old, new = cells_of("model=qwen2.5-7b", "backend=vllm@1,vllm@2")
    nights = [[measured(old, [100]), measured(new, [100 if night < 5 else 90])] for night in range(15)]
    nights[-1][0] = measured(old, status="failed", cause=Cause.ENGINE_EXITED, reason="why")
    sweeps = [(sweep_record(n), rows) for n, rows in enumerate(nights)]
    found = [one for one in histories(sweeps, POLICY) if one.metric == "output_throughput"]
    assert [(one.has_regressed, one.failure_text) for one in found] == [
        (False, "14: why"),
        (True, None),
    ]
