"""Settings as axes, and the answer that picks among them."""

import json
import subprocess
import sys

import pytest
from figures import cells_of, concluded, measured
from helpers import ROOT, fake_command, fake_vllm, one, running_engine
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from orchestrator.analysis.conclusions import with_conclusions
from orchestrator.analysis.policy import policy_for
from orchestrator.config.catalog import Catalog
from orchestrator.config.compose import compose
from orchestrator.plan.serving import serve_command
from orchestrator.records.plan import Hardware
from orchestrator.records.sweep import SweepResults
from orchestrator.worker import rate_search
from orchestrator.workflows.planning import plan_of

ON_A_GPU = ("model=qwen2.5-7b", "ray.gpus=2")
SEQUENCES = "grid.args.max_num_seqs=[8,64,256]"


def test_an_argument_goes_to_the_engine_that_has_it_and_its_variants_are_no_regressions(plan, quick_cli):
    axes = ["grid.args.max-num-seqs=[8,64]", "grid.env.MY_MODE=[a,b]", "grid.kv_budget=[4GiB]"]
    rows = plan(*ON_A_GPU, "backend=[vllm,sglang]", *axes, "grid.tensor_parallel=[2]")
    assert [(row["backend"], row["args.max_num_seqs"], row["env.MY_MODE"], row["batch"]) for row in rows] == [
        *(("vllm", size, mode, min(size, 32)) for size in (8, 64) for mode in "ab"),
        *(("sglang", None, mode, 32) for mode in "ab"),
    ]
    assert {(row["kv_budget"], row["kv_budget_bytes"], row["gpus"]) for row in rows} == {("4GiB", 2**32, 2)}
    shown = quick_cli("plan", *ON_A_GPU, "backend=vllm", SEQUENCES, "gpu_hour_price=2").out
    assert "3 launches, and more for the contenders" in shown
    assert "Expected GPU time: " in shown
    assert "at a cost of" in shown


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["grid.args.port=[1,2]"], "is set by the orchestrator"),
        (["grid.args=[1,2]"], "grid.args.NAME=[1,2]"),
        (["grid.env.HF_TOKEN=[a,b]"], "would put a secret"),
        (["grid.tensor_parallel=[0]"], "grid.tensor_parallel"),
        (["grid.kv_budget=[lots]"], "such as 8GiB"),
        (["search.budget_s=100"], "settings to choose from"),
        (["backend=[vllm,sglang]", SEQUENCES, "compare.base=vllm"], "applies to only one of them"),
        (["workload.concurrency=search"], "needs a limit"),
        (["concurrency=[1,8]"], "grid.concurrency=[1,8]"),
        (["workload.concurrency=[1,8]"], "grid.concurrency=[1,8]"),
        (["model=acme-70b"], "'acme-70b'; give a hub id"),
    ],
)
def test_a_mistake_gets_advice_that_works(quick_cli, overrides, message):
    assert message in quick_cli("plan", *ON_A_GPU, "backend=vllm", *overrides, code=2).err


def test_the_best_meets_the_limits_and_is_ranked_per_gpu():
    cells = cells_of(
        "model=qwen2.5-7b", "backend=vllm", "grid.tensor_parallel=[1,2,4]", "workload.max_ttft_ms=200"
    )
    figures = [(1000, 100), (1800, 100), (8000, 900)]
    stored = concluded(
        [measured(cell, [speed] * 3, ttft_ms) for cell, (speed, ttft_ms) in zip(cells, figures, strict=True)]
    )
    assert [(row.best, row.output_throughput_per_gpu) for row in stored.cells] == [
        (True, pytest.approx(1000)),
        (False, pytest.approx(900)),
        (False, pytest.approx(2000)),
    ]
    assert stored.conclusions == [
        "qwen2.5-7b in=1024 within TTFT 200 ms: tensor_parallel=1 is best, with 1,000 output tokens/s "
        "per GPU and 100% of requests within the limits over 3 launches. The runner-up is "
        "tensor_parallel=2, 10.0% behind; the gap is settled. 1 of 3 did not meet the limits."
    ]
    none = concluded([measured(cell, [1000], ttft_ms=900) for cell in cells])
    assert ("nothing meets the limits" in none.conclusions[0], any(row.best for row in none.cells)) == (
        True,
        False,
    )


def test_with_prices_the_cheapest_is_best_and_the_front_has_what_nothing_beats_twice():
    cells = cells_of(
        "model=qwen2.5-7b", "backend=vllm", "grid.gpu_type=[h100,l4]", "grid.args.max_num_seqs=[8,64]"
    )
    rows = [measured(cell, tpot_ms=tpot_ms) for cell, tpot_ms in zip(cells, (10, 30, 11, 40), strict=True)]
    rows[2] = replace(rows[2], output_throughput=1.2 * rows[0].output_throughput)
    sweep = SweepResults(rows, gpu_hour_price={"h100": 4.0, "l4": 0.5})
    found = with_conclusions(sweep, policy_for(compose([], Catalog()).compare)).cells
    assert [(row.best, row.pareto) for row in found] == [
        (False, True),
        (True, False),
        (False, True),
        (False, False),
    ]
    assert found[1].cost_per_million_output_tokens == pytest.approx(0.5e6 / 3600 / rows[1].output_throughput)


def test_models_are_set_against_each_other_only_when_asked():
    cells = cells_of("model=[qwen2.5-7b,qwen2.5-3b]", "backend=vllm")
    rows = [measured(cell, [speed] * 3) for cell, speed in zip(cells, (1000, 2000), strict=True)]
    assert concluded(rows).conclusions == []
    (answer,) = concluded(rows, "compare.models=true").conclusions
    assert ("qwen2.5-3b is best" in answer, "says nothing of its quality" in answer) == (True, True)


def test_a_sweep_relaunches_only_the_contenders_and_can_be_extended_and_deleted(project):
    grid = {"args": {"tpot_ms": [10, 13, 40], "ttft_ms": [20]}}
    compare = {"noise_pct": {"output_throughput": 2}, "max_launches": 5}
    backends = {"fake": fake_vllm(trace=str(project.trace))}
    project.write_sweep(backends, grid, {"max_ttft_ms": 500, "requests": 1}, rounds=1, compare=compare)
    printed = project.run("ray.gpus=2").stdout
    rows = project.export()
    assert [(row["args.tpot_ms"], row["best"], row["launches"] >= 3) for row in rows] == [
        (10, True, True),
        (13, False, True),
        (40, False, False),
    ]
    assert "args.tpot_ms=10 is best" in printed
    assert "--tpot-ms 10" in rows[0]["serve_command"]
    assert "dummy" not in rows[0]["serve_command"]
    assert "by earlier sweeps" in project.cli("plan", *project.sweep, "ray.gpus=2").stdout

    before = len(project.engines())
    assert (
        "old values too" in project.cli("resume", "latest", "grid.args.tpot_ms=[10,50,60,70]", code=2).stderr
    )
    project.cli("resume", "latest", "grid.args.tpot_ms=[50,10,13,40]")
    assert [engine["args"]["tpot_ms"] for engine in project.engines()[before:]] == [50]
    assert [row["args.tpot_ms"] for row in project.export()] == [10, 13, 40, 50]
    assert "nothing left" in project.cli("resume", "latest").stderr
    project.assert_whole(["ok"] * 4)

    assert "--yes" in project.cli("delete", "latest", code=2).stderr
    project.cli("delete", "latest", "--yes")
    assert json.loads(project.cli("list", "--format", "json").stdout) == []
    assert not [path for path in project.folder.glob("runs/*/**/*") if path.is_file()]


def test_a_search_leaves_cells_untried_and_a_command_takes_arguments(project):
    backend = fake_command("--trace", project.trace, "--ttft-ms={args.wait}")
    grid = {"args": {"tpot_ms": [1, 2, 3, 4, 5, 6], "wait": [10, 20, 30, 40, 50]}}
    project.write_sweep({"fake": backend}, grid, {"requests": 1}, rounds=1, search={"budget_s": 2})
    project.run()
    rows = project.export()
    tried = [row for row in rows if row["status"] == "ok"]
    assert {row["cause"] for row in rows if row not in tried} == {"not_tried"}
    started = {(engine["args"]["tpot_ms"], engine["args"]["ttft_ms"]) for engine in project.engines()}
    assert started == {(row["args.tpot_ms"], row["args.wait"]) for row in tried}
    assert one(rows, best=True) in tried


def test_the_search_meets_its_target_in_a_short_run():
    script = "import search_quality as s; print([list(s.share_of_the_best('chat', n)) for n in range(3)])"
    shares, times = zip(
        *json.loads(subprocess.check_output([sys.executable, "-c", script], cwd=ROOT / "benchmarks")),
        strict=True,
    )
    assert (sorted(shares)[1] >= 0.97, max(times) <= 0.2) == (True, True)


@given(st.integers(0, 1100), st.integers(1, 1024))
def test_the_search_for_users_ends_within_five_percent_of_the_most_that_pass(capacity, most):
    trials = []
    while users := rate_search.next_users(most, trials):
        trials.append(rate_search.Trial(users, users <= capacity, 1))
    assert min(capacity, most) / 1.05 <= (rate_search.best_rate(trials) or 0) <= min(capacity, most)
    assert len(trials) <= 15


def test_one_line_measures_a_running_server_and_finds_its_most_users(project):
    project.write_sweep({})
    load = ["workload.input_len=16", "workload.output_len=4", "rounds=1"]
    with running_engine(
        "--served-model-name", "acme/private-70b", "--shared-decode", "--tpot-ms", 20
    ) as server:
        project.cli(f"url={server.url}", "grid.concurrency=[1,2]", "workload.requests=2", *load)
        rows = project.export()
        project.cli(f"url={server.url}", "workload.concurrency=search", "workload.max_tpot_ms=70", *load)
    assert [(row["model"], row["status"], row["prompt_format"]) for row in rows] == [
        ("acme/private-70b", "ok", "text")
    ] * 2
    assert rows[0]["output_throughput_per_user"] == pytest.approx(50, rel=0.2)
    (row,) = project.export()
    assert (row["concurrency"], row["max_users"], row["best"]) == ("search", 3, True)


def test_a_clearly_slower_alternative_does_not_settle_the_gap_to_the_runner_up():
    axes = ("grid.args.max_num_seqs=[64,128]", "grid.concurrency=[1,32]", "workload.max_ttft_ms=200")
    cells = cells_of("model=qwen2.5-7b", "backend=vllm", *axes, "workload.requests=32")
    speeds = [(100, 103, 97), (1000, 1030, 970), (100, 103, 97), (920, 866, 893)]
    (answer,) = concluded(
        [measured(cell, speed) for cell, speed in zip(cells, speeds, strict=True)]
    ).conclusions
    assert "the gap is not settled" in answer


def test_the_serve_command_holds_no_secret():
    secrets = """++backends.vllm={args:{api_key:ab12z},env:{DB_PASSWORD:"hunter'2",FAST:true}}"""
    config = compose(["model=qwen2.5-7b", "backend=vllm", SEQUENCES, secrets], Catalog())
    command = serve_command(plan_of(config, Catalog(), Hardware(has_gpu=True)).groups[0])
    assert ("ab12z" in command, "hunter" in command) == (False, False)
    assert " FAST=true python -m vllm.entrypoints.cli.main serve Qwen/" in command


@pytest.mark.parametrize(
    ("command", "values", "message"),
    [
        ("'sh -c \"srv {port}\"'", "[1,2]", "would not reach the server"),
        ("'srv --port {port} --n-par 4'", "[1,2]", "would not reach the server"),
        ("'srv --port {port} -n {args.n-par}'", "[null,2]", "has no value"),
    ],
)
def test_an_argument_that_a_command_would_not_get_is_refused(quick_cli, command, values, message):
    mine = ["backend=command", f"backends.command.command={command}", f"grid.args.n_par={values}"]
    assert message in quick_cli("plan", *ON_A_GPU, *mine, code=2).err


def test_starts_that_fail_count_against_the_budget_of_a_search(project):
    backend = {"kind": "command", "command": ["sh", "-c", "sleep 1; exit 1 # {port} {args.n}"]}
    project.write_sweep({"fake": backend}, {"args": {"n": list(range(12))}}, search={"budget_s": 2})
    project.run(code=1)
    assert [row["status"] for row in project.export()].count("failed") in (1, 2)
