"""Compression and quality through the real command line."""

import json
import sys

import pytest
from helpers import FAKE_VLLM_PATH, FAKES, ROOT, Project, fake_vllm, one
from installing import uv

from orchestrator.config.catalog import Catalog


def local_model(project, name, **changes):
    (project.folder / name).mkdir()
    config = Catalog().load("model", "smollm2-135m")["config"] | changes
    (project.folder / name / "config.json").write_text(json.dumps(config))
    (project.folder / name / "model.safetensors").write_bytes(b"weights")
    return name


def test_findings_and_the_answer_reach_the_terminal_mlflow_and_exports(project):
    backends = {
        "good": fake_vllm(trace=str(project.trace)),
        "deaf": fake_vllm(ignore_kv_dtype=True, env={"VLLM_TORCH_PROFILER_DIR": "traces"}),
        "lossy": fake_vllm(forget_with_fp8=True),
    }
    grid = {
        "model": [local_model(project, "m")],
        "input_len": [200],
        "compression": [1, 2],
        "concurrency": [2, 4],
    }
    project.write_sweep(backends, grid, dummy_weights=False, quality={"items": 9})
    printed = project.run("ray.gpus=2").stdout
    rows = project.export()
    found = {backend: one(rows, backend=backend, compression=2, concurrency=4) for backend in backends}
    assert one(rows, backend="good", compression=1, concurrency=4)["findings"] == []
    assert {backend: row["findings"] for backend, row in found.items()} == {
        "good": ["not_kv_bound"],
        "deaf": ["not_kv_bound", "compression_not_applied", "profiler_on"],
        "lossy": ["not_kv_bound", "quality_drop"],
    }
    quality = {name: (row["retrieval_accuracy"], row["greedy_agreement"]) for name, row in found.items()}
    assert quality == {"good": (1, 1), "deaf": (1, 1), "lossy": (0, 0)}
    questions = [r["prompt"] for r in project.engines()[0]["requests"] if "code for" in r["prompt"]]
    assert [150 < len(question.replace(".", " .").split()) <= 200 for question in questions] == [True] * 9
    descriptions = "".join(run.data.tags.get("mlflow.note.content", "") for run in project.mlflow()[1])
    for text in (
        "recall: 0%, against 100% without compression",
        "The engine did not apply it",
        "Quality dropped: recall 0%",
    ):
        assert text in printed
        assert text in descriptions


def test_fp8_pays_only_where_the_batch_overflows_the_cache(project):
    grid = {"input_len": [64, 480], "compression": [1, 2]}
    workload = {"requests": 4, "output_len": 30}
    budget = f"{1000 * 23040}B"  # holds two of the longer prompts, but not their output too
    project.write_sweep({"fake": fake_vllm(tpot_ms=8)}, grid, workload, kv_budget=budget)
    project.run("ray.gpus=2")
    short, long, short_fp8, long_fp8 = project.export()
    assert [row["findings"] for row in (short, long, short_fp8)] == [[], ["kv_bound"], ["not_kv_bound"]]
    assert (short["preemptions"], long["preemptions"] > 0, long["waiting_peak"] >= 2) == (0, True, True)
    assert long_fp8["output_throughput"] > 1.3 * long["output_throughput"]


def test_every_eviction_rate_shares_one_launch_of_the_fork(project):
    fork = {
        "python": sys.executable,
        "env": {"PYTHONPATH": str(FAKES)},
        "args": {"trace": str(project.trace)},
    }
    grid = {"input_len": [512], "compression": [1, "evict:1", 2, 8]}
    project.write_sweep({"kvcompress": fork}, grid, kv_budget="1GiB")
    project.run("ray.gpus=1")
    (engine,) = project.engines()
    assert (engine["args"]["enable_kvcompress"], engine["args"]["compression_interval"]) == (True, 1_000_000)
    sent = [
        tuple(map(r.get, ("max_cache_tokens", "protected_window_size", "compress_once")))
        for r in engine["requests"][1:]
    ]
    assert list(dict.fromkeys(sent)) == [
        (None, None, None),
        (496, 32, False),
        (240, 32, False),
        (128, 32, False),
    ]
    rows = project.export()
    assert [row["compression_rate"] for row in rows] == [1, 512 / 496, 512 / 240, 4]
    block_bytes = 16 * 2 * 64 * 2 + 21 + 16 * (12 + 8 * 3)  # the fork's own sum, for one head of one layer
    assert engine["args"]["num_gpu_blocks_override"] == pytest.approx(2**30 / block_bytes, rel=0.001)
    assert rows[0]["kv_capacity_tokens"] == pytest.approx(rows[0]["kv_capacity_planned_tokens"], rel=0.001)


def test_a_transmla_checkpoint_is_paired_with_its_source_and_gets_its_import(project):
    registry = project.folder / "site/transmla/vllm_registry"
    registry.mkdir(parents=True)
    (registry / "deepseek.py").write_text(f"open({str(project.folder / 'imported')!r}, 'a').write('x')")
    converted = local_model(
        project,
        "Converted",
        architectures=["LlamaMLAForCausalLM"],
        kv_lora_rank=256,
        qk_rope_head_dim=64,
        head_dim=64,
        num_key_value_heads=9,
    )
    backend = fake_vllm(
        trace=str(project.trace), env={"PYTHONPATH": f"{FAKE_VLLM_PATH}:{project.folder / 'site'}"}
    )
    project.write_sweep(
        {"fake": backend},
        {"model": [local_model(project, "m")], "compression": [1, f"transmla:{converted}"]},
        dummy_weights=False,
    )
    project.run("ray.gpus=1")
    assert [engine["args"]["model"] for engine in project.engines()] == [
        str(project.folder / name) for name in ("m", converted)
    ]
    assert (project.folder / "imported").read_text() == "x"
    assert [(row["model"], row["compression_rate"], row["quality"]) for row in project.export()] == [
        ("m", 1, "measured"),
        ("m", 1.2, "measured"),
    ]


@pytest.mark.network
@pytest.mark.long
def test_an_lm_eval_task_runs_against_the_live_launch(tmp_path):
    uv("venv", "--python", sys.executable, tmp_path / "env")
    uv("pip", "install", "--python", tmp_path / "env", f"{ROOT}[eval]")
    project = Project(tmp_path, python=tmp_path / "env/bin/python")
    project.env |= {"HF_HOME": str(tmp_path / "hf"), "HF_HUB_OFFLINE": "1"}
    items = [
        {"question": f"The number is {n} . Which?", "answer": f" {n if n < 30 else 0}"} for n in range(40)
    ]
    (tmp_path / "items.jsonl").write_text("\n".join(map(json.dumps, items)))
    task = {
        "task": "echo_number",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(tmp_path / "items.jsonl")}},
        "test_split": "test",
        "output_type": "generate_until",
        "doc_to_text": "question",
        "doc_to_target": "answer",
        "metric_list": [{"metric": "exact_match"}],
    }
    (tmp_path / "tasks").mkdir()
    (tmp_path / "tasks/echo_number.yaml").write_text(json.dumps(task))
    grid = {"model": [local_model(project, "m")], "compression": [1, 2]}
    quality = {"probe": False, "tasks": ["echo_number"], "include_path": "tasks"}
    project.write_sweep(
        {"fake": fake_vllm(forget_with_fp8=True, api_key="sesame-street")},
        grid,
        dummy_weights=False,
        quality=quality,
    )
    project.cli("prepare", *project.sweep, "ray.gpus=1", "cache_dir=cache")
    assert list(tmp_path.glob("cache/datasets/**/*.arrow"))
    project.run("ray.gpus=1", "cache_dir=cache")
    plain, fp8 = project.export()
    assert [row["eval_scores"]["echo_number/exact_match"][0] for row in (plain, fp8)] == [0.75, 0], plain[
        "note"
    ]
    assert "quality_drop" in fp8["findings"]
