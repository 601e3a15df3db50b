import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from helpers import fake_command, one

from orchestrator.config.catalog import Catalog
from orchestrator.config.compose import compose
from orchestrator.engines import engine_for
from orchestrator.engines.base import EngineFacts, Site
from orchestrator.plan.measured import Measured
from orchestrator.plan.next_work import missing_repeats, next_work
from orchestrator.records.plan import Hardware
from orchestrator.store.reproduce import recipe_for, reproduce_script
from orchestrator.workflows.planning import plan_of

QWEN = ("model=qwen2.5-7b", "backend=vllm")


def planned(*overrides, has_gpu=True):
    return plan_of(compose(overrides, Catalog()), Catalog(), Hardware(has_gpu))


def command_of(launch, packages=None, capability=None):
    site = Site(
        python="py", packages=packages or {}, model_path="/m", port=1, served_model="x", capability=capability
    )
    return " ".join(engine_for(launch.setup.backend.kind).command(launch, site))


def test_with_a_gpu_long_context_runs_both_engines_on_an_8b_model_up_to_32k(plan):
    rows = plan("+sweep=long_context", "ray.gpus=1")
    assert {(row["model"], row["status"]) for row in rows} == {("qwen3-8b", "planned")}
    assert (
        one(rows, backend="sglang", input_len=32000, compression=2)["kv_bytes_per_token"] == 36 * 2 * 8 * 128
    )
    assert one(rows, backend="vllm", input_len=32000, compression=1)["output_throughput"] is None


def test_without_a_gpu_long_context_says_so_and_only_its_longest_batch_overflows(quick_cli):
    output = quick_cli("plan", "+sweep=long_context", "--format", "json")
    assert "No GPU" in output.err
    rows = json.loads(output.out)
    needed = [r["concurrency"] * (r["input_len"] + r["output_len"]) * r["kv_bytes_per_token"] for r in rows]
    assert [size > rows[0]["kv_budget_bytes"] for size in needed] == [False, False, True, False, False, False]
    assert {(row["model"], row["backend"], row["gpus"]) for row in rows} == {("smollm2-135m", "sglang", 0)}


def test_overrides_apply_to_the_cpu_size_too(plan):
    assert [row["input_len"] for row in plan("grid.input_len=48", "+sweep=long_context")] == [48, 48]


def test_a_cluster_never_gets_the_cpu_size(plan):
    assert {row["gpus"] for row in plan("+sweep=long_context", "ray.address=127.0.0.1:1")} == {1}


@pytest.mark.parametrize("name", ["long_context", "mine"])
def test_a_users_sweep_is_never_replaced_or_scaled_down(plan, tmp_path, name):
    (tmp_path / "sweep").mkdir()
    (tmp_path / f"sweep/{name}.yaml").write_text("grid: {model: llama-2-7b, backend: vllm, input_len: 2000}")
    (row,) = plan("--config-dir", tmp_path, f"+sweep={name}")
    assert (row["model"], row["input_len"]) == ("llama-2-7b", 2000)


@pytest.mark.parametrize(
    "header", ["# @package _global_\r\n", "\ufeff# @package _global_\r\n", "# mine\r\n\r\n"]
)
def test_a_sweep_file_reads_the_same_however_it_was_saved(plan, tmp_path, header):
    (tmp_path / "sweep").mkdir()
    text = header + "grid:\r\n  model: [Qwen2.5-3B]\r\n  backend: [vLLM]\r\n  compression: [FP8]\r\n"
    (tmp_path / "sweep/mine.yaml").write_bytes(text.encode())
    (row,) = plan("--config-dir", tmp_path, "+sweep=mine", "workload.output_len=7")
    assert (row["kv_bytes_per_token"], row["output_len"], row["status"]) == (18432, 7, "planned")


@pytest.mark.parametrize(
    ("model", "bytes_per_token"),
    {
        "smollm2-135m": 30 * 2 * 3 * 64 * 2,
        "qwen2.5-3b": 36 * 512 * 2,
        "qwen2.5-vl-3b": 36 * 512 * 2,
        "qwen2.5-7b": 28 * 1024 * 2,
        "Qwen/Qwen2.5-7B-Instruct": 28 * 1024 * 2,
        "llama-2-7b": 512 * 1024,
        "llama-3.1-8b": 128 * 1024,
        "llama-3.1-70b": 320 * 1024,
        "deepseek-v2-lite": 27 * 576 * 2,
        "deepseek-r1": 61 * 576 * 2,
    }.items(),
)
def test_shipped_models_know_their_kv_size(plan, model, bytes_per_token):
    assert plan(f"model={model}", "backend=vllm")[0]["kv_bytes_per_token"] == bytes_per_token


def test_a_folder_is_a_model_and_an_unknown_layout_is_not_guessed(plan, tmp_path):
    (tmp_path / "m").mkdir()
    shape = {
        "vocab_size": 1000,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "num_key_value_heads": 2,
        "hidden_size": 8,
    }
    (tmp_path / "m/config.json").write_text(json.dumps({"text_config": shape}), encoding="utf-8-sig")
    assert plan("model=m", "backend=vllm")[0]["kv_bytes_per_token"] == 64
    (tmp_path / "m/config.json").write_text(json.dumps(shape | {"mamba_d_state": 16}))
    vllm, sglang = plan("model=m", "backend=vllm,sglang", "kv_budget=1GiB")
    assert (vllm["kv_bytes_per_token"], vllm["status"], sglang["status"]) == (None, "planned", "skipped")


def test_impossible_cells_are_skipped_with_their_reason(plan, project):
    project.write_sweep(
        {"mine": fake_command()},
        {"backend": ["vllm", "sglang", "mine"], "input_len": [8184, 8185], "compression": [1, "none", "fp8"]},
    )
    rows = plan(*project.sweep)
    assert one(rows, backend="vllm", input_len=8184, compression="fp8")["status"] == "planned"
    assert "context of 8192" in one(rows, backend="vllm", input_len=8185, compression=1)["reason"]
    assert "sglang reserves" in one(rows, backend="sglang", input_len=8184, compression=1)["reason"]
    assert "does not offer" in one(rows, backend="mine", input_len=8184, compression="fp8")["reason"]
    assert "same method" in one(rows, backend="vllm", input_len=8184, compression="none")["reason"]


def test_a_request_larger_than_the_kv_budget_is_skipped(plan):
    plain, fp8 = plan(*QWEN, "kv_budget=1GiB", "compression=1,2", "grid.input_len=20000")
    assert ("does not fit" in plain["reason"], fp8["status"]) == (True, "planned")


def test_no_cell_claims_a_concurrency_that_it_cannot_reach(plan):
    assert plan(*QWEN, "workload.concurrency=64")[0]["requests"] == 64
    assert plan(*QWEN, "workload.concurrency=64", "workload.requests=4")[0]["concurrency"] == 4
    rows = plan(*QWEN, "grid.concurrency=[4,64]", "workload.requests=4")
    assert [row["status"] for row in rows] == ["planned", "skipped"]


def test_cells_that_differ_only_in_workload_share_a_launch():
    plan = planned(*QWEN, "compression=1,2", "grid.input_len=[10,1000]", "grid.concurrency=[1,2,4]")
    assert [(len(launch.cells), launch.context_tokens) for launch in plan.groups] == [(6, 1280)] * 2


def test_next_work_asks_only_for_what_is_missing():
    plan = planned(*QWEN, "grid.input_len=[1,2,3]", "launches=2")
    results = Measured(figures={0: {0: {}}}, broken={1: 0})
    work = next_work(plan, results, missing_repeats(plan, results))
    assert sorted((launch.repeat, [cell.index for cell in launch.cells]) for launch in work) == [
        (0, [2]),
        (1, [0, 2]),
    ]


def test_engine_arguments_pass_through_in_each_engines_spelling():
    args = "{max-num-seqs:8,enable_prefix_caching:false,enforce_eager:true,hf_overrides:{a:1},sizes:[1,2]}"
    (launch,) = planned(*QWEN, f"backends.vllm.args={args}", "dummy_weights=true").groups
    command = command_of(launch, {"vllm": "0.26.0"})
    assert command.startswith("py -m vllm.entrypoints.cli.main serve /m --host 127.0.0.1")
    expected = (
        '--max-num-seqs 8 --no-enable-prefix-caching --enforce-eager --hf-overrides {"a": 1} --sizes 1 2'
    )
    assert command.endswith(f"--load-format dummy --max-model-len 1280 {expected}")
    assert "openai.api_server --model /m" in command_of(launch, {"vllm": "0.6.0"})


def test_a_kv_budget_gives_sglang_the_tokens_that_those_bytes_hold():
    plain, fp8 = planned("model=qwen2.5-7b", "backend=sglang", "compression=1,2", "kv_budget=8GiB").groups
    assert "--max-total-tokens 149796" in command_of(plain)
    assert "--max-total-tokens 299593 --kv-cache-dtype fp8_e4m3" in command_of(fp8)


@pytest.mark.parametrize(
    ("setting", "gpus"),
    [
        ("backends.vllm.tensor_parallel=4", 4),
        ("backends.vllm.args={tp:2,dp:3}", 6),
        ("models={llama-2-7b:{tensor_parallel:2}}", 2),
        ("backends.vllm.args={tensor-parallel-size:2,pipeline_parallel_size:2}", 4),
    ],
)
def test_parallelism_reserves_that_many_gpus(setting, gpus):
    (launch,) = planned("model=llama-2-7b", "backend=vllm", setting).groups
    assert launch.setup.gpus == gpus
    assert command_of(launch).count("--tensor-parallel-size") == 1
    assert "--dp" not in command_of(launch)


def test_plan_starts_nothing_and_imports_nothing_slow(tmp_path):
    script = (
        "import sys; from orchestrator.cli.main import main; main(['plan', '+sweep=long_context']);"
        "print({'ray', 'mlflow', 'torch', 'pyarrow', 'scipy', 'huggingface_hub'} & set(sys.modules))"
    )
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert "6 cells (0 skipped) in 4 to 60 launches" in output
    assert output.endswith("\nset()\n")
    assert not list(tmp_path.iterdir())


def test_hydras_own_flags_work(project):
    project.write_sweep({"mine": fake_command()})
    assert "name: mine" in project.run("--cfg", "job").stdout
    assert ", mine, " in project.cli("--config-dir", ".", "--help").stdout


def test_a_cell_that_one_side_must_skip_stays_in_the_comparison():
    plan = planned(
        "model=qwen2.5-7b",
        "backend=vllm,b",
        "backends.b={kind:vllm,args:{max_model_len:4096}}",
        "grid.input_len=1,8192",
    )
    assert (plan.pairs, plan.unlike_pairs) == (((0, 2),), ((1, 3),))


@pytest.mark.parametrize("form", ["table", "json"])
def test_plan_shows_no_secret(quick_cli, form):
    secrets = [
        "backend='vllm@https://me:hunter22@files.example/x.whl'",
        "workload.extra_body.api_key=hunter23",
    ]
    assert "hunter2" not in quick_cli("plan", "model=qwen2.5-7b", *secrets, "--format", form).out


def test_vllm_runs_fewer_sequences_at_once_on_an_a100_than_on_an_h100_of_the_same_size(plan):
    rows = plan("model=qwen2.5-7b", "backend=vllm", "gpu_type=a100-80gb,H100", "workload.requests=2000")
    assert [(row["gpu_type"], row["batch"]) for row in rows] == [("a100-80gb", 256), ("h100", 1024)]


def test_arguments_that_leave_it_one_whole_server_are_taken(plan):
    vllm = "backends.vllm.args={nnodes:1,headless:false,kv_transfer_config:{kv_role:kv_both}}"
    rows = plan(
        "model=qwen3-8b", "backend=vllm,sglang", vllm, "backends.sglang.args.disaggregation_mode='null'"
    )
    assert [row["status"] for row in rows] == ["planned"] * 2


@pytest.mark.parametrize(("version", "context"), [("0.5.10.post1", 16384), ("0.5.16", 1408)])
def test_an_sglang_that_would_crash_on_a_short_context_gets_a_whole_prefill_chunk(version, context):
    (launch,) = planned("model=qwen3-8b", "backend=sglang").groups
    assert f"--context-length {context}" in command_of(launch, {"sglang": version})


@pytest.mark.parametrize(("version", "is_told"), [("0.8.4", True), ("0.26.0", False)])
def test_only_a_vllm_that_logs_every_prompt_is_told_not_to(version, is_told):
    assert ("--disable-log-requests" in command_of(planned(*QWEN).groups[0], {"vllm": version})) == is_told


@pytest.mark.parametrize(("capability", "block_tokens"), [((9, 0), 64), ((8, 0), 16)])
def test_an_old_vllm_gets_the_blocks_of_the_mla_kernel_that_the_card_has(capability, block_tokens):
    (launch,) = planned(*QWEN, "compression=mla:512", "kv_budget=8GiB").groups
    assert f"--block-size {block_tokens} " in command_of(launch, {"vllm": "0.8.4"}, capability)


@pytest.mark.parametrize(("capacity", "is_met"), [(149_760, True), (120_000, False)])
def test_an_sglang_that_shrinks_its_kv_budget_is_not_measured(capacity, is_met):
    setup = planned("model=qwen2.5-7b", "backend=sglang", "kv_budget=8GiB").groups[0].setup
    facts = EngineFacts(kv_capacity_tokens=capacity)
    assert (engine_for("sglang").why_budget_is_unmet(setup, facts) is None) == is_met


def test_the_reproduce_script_keeps_the_gpu_type(tmp_path):
    config = compose(["model=qwen2.5-7b", "backend=vllm", "gpu_type=[h100,l4]"], Catalog())
    cell = plan_of(config, Catalog(), Hardware(has_gpu=True)).cells[1]
    (tmp_path / "reproduce.sh").write_text(reproduce_script(recipe_for(cell, config, context_tokens=2048)))
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    printed = subprocess.check_output(
        ["sh", "reproduce.sh", "--cfg", "job"], cwd=tmp_path, env=env, text=True
    )
    assert yaml.safe_load(printed)["grid"]["gpu_type"] == ["l4"]


def test_the_table_shows_the_arrival_rate_beside_the_compression_rate(quick_cli):
    printed = quick_cli("plan", "model=qwen2.5-7b", "backend=vllm", "compression=2", "grid.rate=[20,40]").out
    assert [line.split()[4:7] for line in printed.splitlines()[2:4]] == [
        ["20.0", "planned", "2.00"],
        ["40.0", "planned", "2.00"],
    ]


def test_two_values_that_come_to_one_load_are_each_compared():
    config = compose(["model=qwen2.5-7b", "backend=vllm@1,vllm@2", "grid.requests=[32,null]"], Catalog())
    assert plan_of(config, Catalog(), Hardware(has_gpu=True)).pairs == ((0, 2), (1, 3))
