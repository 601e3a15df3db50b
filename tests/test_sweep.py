"""One sweep through the real command line, Ray with four logical GPUs, and MLflow."""

import csv
import io
import json
import os
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pyarrow.parquet as pq
import pytest
from helpers import Project, alive, fake_vllm, one

SECRETS = {"MY_TOKEN": "from-the-shell", "MY_PASSWORD": "from-the-config", "key": "from-the-args"}
ODD_TEXT = "it's $(touch hacked) \\${name} 1e5"


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("sweep"))
    project.is_quick = False
    project.env |= {"MY_TOKEN": SECRETS["MY_TOKEN"], "UNRELATED": "not-for-mlflow"}
    common = {"trace": str(project.trace), "ttft_ms": 60, "tpot_ms": 10, "daemon_child": True}
    env = {"MY_PASSWORD": SECRETS["MY_PASSWORD"], "MY_SETTING": ODD_TEXT}
    project.write_sweep(
        {
            "=a": fake_vllm(env=env, api_key=SECRETS["key"], await_peers=4, **common),
            "b": fake_vllm(await_peers=4, **common),
        },
        {"input_len": [64, 256, 9000], "compression": [1, "fp8"], "concurrency": [2]},
        {"output_len": 16},
        kv_budget="45MiB",
    )
    (project.trace / "deaf").touch()
    project.result = project.run("ray.gpus=4")
    (project.trace / "deaf").unlink()
    project.is_quick = True
    project.rows, project.first_engines = project.export(), project.engines()
    project.client, project.runs = project.mlflow()
    project.sweep_id = project.runs[0].data.tags["orchestrator.sweep"]
    return project


def cell_run(project):
    (run,) = (r for r in project.runs if r.info.run_name == f"=a in=256 kv=fp8 ({project.sweep_id})")
    return run, Path(urlsplit(run.info.artifact_uri).path)


def test_every_cell_is_exported_with_its_figures(swept):
    assert [row["status"] for row in swept.rows] == ["ok", "ok", "skipped"] * 4
    row = one(swept.rows, backend="b", input_len=256, compression=1)
    expected = {"completed": 8, "failed": 0, "rounds": 2, "launches": 1, "preemptions": 0, "findings": []}
    expected |= {"attention_backend": "FAKE_ATTN", "kv_cache_dtype": "bfloat16", "backend_version": "0.0.1"}
    assert expected.items() <= row.items()
    assert row["mean_ttft_ms"] >= 60
    assert row["mean_e2el_ms"] == pytest.approx(row["mean_ttft_ms"] + 15 * row["mean_tpot_ms"])
    assert row["total_token_throughput"] == pytest.approx(row["request_throughput"] * 272)
    assert row["output_throughput"] <= 2 * 16 / 0.21
    assert 2 * 256 < row["kv_usage_peak"] * 2048 <= 2 * (256 + 16)
    assert row["running_peak"] == 2
    assert row["hardware"].startswith("CPU: ")


def test_what_was_not_measured_is_null(swept):
    assert swept.rows[0]["gpu_power_w_mean"] is None
    skipped = swept.rows[2]
    assert (skipped["completed"], skipped["output_throughput"], skipped["preemptions"]) == (None, None, None)


def test_fp8_shows_twice_the_capacity(swept):
    figures = [
        (r["kv_capacity_tokens"], r["compression_rate_observed"]) for r in swept.rows if r["input_len"] == 64
    ]
    assert figures == [(2048, 1), (4096, 2)] * 2


def test_all_gpus_work_at_once_and_each_launch_has_its_own(swept):
    # Each engine waited for the other three before it served.
    assert len({engine["env"]["CUDA_VISIBLE_DEVICES"] for engine in swept.first_engines}) == 4
    assert len({engine["args"]["served_model_name"] for engine in swept.first_engines}) == 4


def test_engines_inherit_nothing_of_rays_and_send_no_telemetry(swept):
    for engine in swept.first_engines:
        assert (engine["nice"], engine["env"]["HOME"]) == (os.nice(0), os.environ["HOME"])
        assert "OMP_NUM_THREADS" not in engine["env"]
        assert engine["env"]["VLLM_NO_USAGE_STATS"] == engine["env"]["DO_NOT_TRACK"] == "1"


def test_the_parent_run_has_the_summary_the_curves_and_the_report(swept):
    (parent,) = (run for run in swept.runs if "mlflow.parentRunId" not in run.data.tags)
    assert "8 of 12 cells were measured (4 skipped)" in parent.data.tags["mlflow.note.content"]
    curve = swept.client.get_metric_history(
        parent.info.run_id, "by_input_len/mean_ttft_ms/smollm2-135m_b_kv_fp8"
    )
    assert {point.step: point.value for point in curve} == {
        length: one(swept.rows, backend="b", compression="fp8", input_len=length)["mean_ttft_ms"]
        for length in (64, 256)
    }
    report = Path(urlsplit(parent.info.artifact_uri).path, "report.html").read_text()
    assert all(
        title in report
        for title in ("Where compression pays", "KV usage and queue", "longer than the context")
    )
    longer = swept.client.search_runs(
        [parent.info.experiment_id], "metrics.input_len > 100", order_by=["metrics.input_len"]
    )
    assert [run.data.params["input_len"] for run in longer][3:5] == ["256", "9000"]


def test_gpu_time_is_accounted_for(swept):
    (parent,) = (run for run in swept.runs if "mlflow.parentRunId" not in run.data.tags)
    spent = {name.removeprefix("gpu_time/"): value for name, value in parent.data.metrics.items()}
    assert spent["measuring_s"] >= 8 * 2 * 2 * 0.21  # cells x rounds x batches x a request's time
    assert spent["warmup_s"] >= 8 * 0.21
    assert spent["warmup_s"] + spent["measuring_s"] == pytest.approx(
        sum(row["cell_s"] or 0 for row in swept.rows)
    )
    assert min(spent["startup_s"], spent["idle_s"]) > 0
    assert "GPU time 0:0" in swept.result.stdout


def test_an_engine_compiles_into_a_lasting_folder(swept):
    for engine in swept.first_engines:
        assert engine["env"]["TORCHINDUCTOR_CACHE_DIR"].startswith(os.environ["ORCHESTRATOR_CACHE_DIR"])


def test_no_process_outlives_the_sweep(swept):
    assert [alive(pid) for engine in swept.first_engines for pid in engine["pids"]] == [False] * 8


def test_prompts_are_exact_and_fresh_and_the_same_for_every_backend(swept):
    firsts = []
    for engine in swept.first_engines:
        prompts = [tuple(request["prompt"]) for request in engine["requests"][1:]]
        assert {len(prompt) for prompt in prompts} == {64, 256}
        assert len(set(prompts)) == len(prompts)
        firsts.append(set(prompts[:10]))
    assert firsts == [firsts[0]] * 4


def test_mlflow_has_one_parent_and_a_child_for_each_cell(swept):
    (parent,) = (run for run in swept.runs if "mlflow.parentRunId" not in run.data.tags)
    assert sum(run.data.tags.get("mlflow.parentRunId") == parent.info.run_id for run in swept.runs) == 12
    assert {run.info.status for run in swept.runs} == {"FINISHED"}
    run, artifacts = cell_run(swept)
    assert {"input_len": "256", "compression": "fp8", "concurrency": "2"}.items() <= run.data.params.items()
    assert len(swept.client.get_metric_history(run.info.run_id, "kv_usage")) > 2
    requests = pq.read_table(artifacts / "requests.parquet").to_pylist()
    assert [len(request["itl_ms"]) for request in requests if not request["warmup"]] == [15] * 8
    assert "Using FAKE_ATTN" in (artifacts / "engine.log").read_text()
    (provenance,) = json.loads((artifacts / "provenance.json").read_text())
    assert provenance["packages"]["ray"] == provenance["client_packages"]["ray"]
    assert "--kv-cache-dtype fp8_e4m3" in " ".join(provenance["command"])
    assert (provenance["niceness"], provenance["environment"]["DO_NOT_TRACK"]) == (os.nice(0), "1")


def test_secrets_reach_the_engine_and_nothing_else(swept):
    assert any(engine["env"].get("MY_PASSWORD") == SECRETS["MY_PASSWORD"] for engine in swept.first_engines)
    stored = b"".join(path.read_bytes() for path in (swept.folder / "runs").rglob("*") if path.is_file())
    assert b"'MY_TOKEN': '<redacted>'" in stored
    everything = stored + (swept.result.stdout + swept.result.stderr).encode()
    assert [value for value in [*SECRETS.values(), "not-for-mlflow"] if value.encode() in everything] == []


def test_progress_goes_to_stderr_and_the_table_with_units_to_stdout(swept):
    assert "8/8 cells done" in swept.result.stderr
    assert "\x1b" not in swept.result.stderr
    assert "Quality not measured" in swept.result.stdout
    assert {"tokens/s", "ms"} <= set(swept.result.stdout.split())
    assert swept.cli("export", swept.sweep_id).stdout == swept.result.stdout


def test_csv_keeps_a_users_text_from_becoming_a_formula(swept):
    rows = list(csv.DictReader(io.StringIO(swept.cli("export", swept.sweep_id, "--format", "csv").stdout)))
    assert (rows[0]["backend"], rows[2]["output_throughput"]) == ("'=a", "")
    assert float(rows[0]["output_throughput"]) == swept.rows[0]["output_throughput"]


def test_the_reproduce_script_measures_the_same_cell_again(swept):
    script = cell_run(swept)[1] / "reproduce.sh"
    env = swept.env | {"PATH": f"{Path(sys.executable).parent}:{swept.env['PATH']}"}
    subprocess.run(["sh", script, "ray.gpus=1"], cwd=swept.folder, env=env, check=True)
    assert [(row["backend"], row["input_len"], row["status"]) for row in swept.export()] == [
        ("=a", 256, "ok")
    ]
    again = swept.engines()[-1]
    (first,) = (
        e for e in swept.first_engines if e["args"]["api_key"] and e["args"]["kv_cache_dtype"] != "auto"
    )
    assert again["args"]["max_model_len"] == first["args"]["max_model_len"]
    assert again["env"]["MY_SETTING"] == first["env"]["MY_SETTING"] == ODD_TEXT.replace("\\", "")
    assert again["requests"][1]["prompt"] in [request["prompt"] for request in first["requests"]]
    listed = json.loads(swept.cli("list", "--format", "json").stdout)
    assert [(sweep["cells"], sweep["status"]) for sweep in listed] == [(1, "finished"), (12, "finished")]
    assert swept.export("previous") == swept.rows
