"""Two nights on a cluster whose nodes share nothing but a network."""

import json
import sys

import pytest
from helpers import ROOT, Project, eventually, finish
from mirrors import write_wheel
from namespaces import TRACE, WORKERS, can_build, cluster
from test_regressions import STEADY

pytestmark = pytest.mark.network

NIGHTLY = ["python", "-m", "orchestrator", "nightly", "--config-dir", ".", "+sweep=mine"]
NIGHTLY += ["output_dir=/run/results", "--summary", "/run/summary.md"]  # on the head's disk
SLOWER_WITH_FP8 = ("args.slower if", "(1 if args.kv_cache_dtype == 'auto' else 2) if")
LIST_RUNS = """
import json, mlflow
runs = mlflow.search_runs(experiment_names=["orchestrator"], output_format="list")
print(json.dumps([{**run.data.tags, "id": run.info.run_id, "state": run.info.status} for run in runs]))
"""


def served(nodes, worker):
    """One file for each engine that has had a request there."""
    return set(nodes.disk(worker).glob("trace/*.requests"))


@pytest.mark.skipif(sys.platform != "linux" or not can_build(), reason="needs namespaces and ip")
@pytest.mark.long
def test_the_second_night_loses_a_worker_and_still_confirms_a_regression(installed_python, tmp_path):
    releases = tmp_path / "releases"
    releases.mkdir()
    write_wheel(releases, "vllm", "0.1")
    index = {"UV_FIND_LINKS": str(releases), "UV_OFFLINE": "1"}
    with cluster(installed_python, tmp_path / "cluster", index) as nodes:
        Project(nodes.working_dir).write_sweep(
            {"vllm": {"args": {"tpot_ms": 20, "slow_from": 100, "trace": TRACE}}},
            {"compression": [1, "fp8"], "input_len": [32, 128]},
            {"output_len": 16},
            compare=STEADY,
            rounds=1,
        )
        job = ["--working-dir", ".", "--", *NIGHTLY]
        summary = nodes.disk("head") / "summary.md"

        first = finish(nodes.start("ray", "job", "submit", *job))
        assert "baseline" in summary.read_text()
        assert summary.read_text().strip() in first.stdout
        assert all(served(nodes, worker) for worker in WORKERS)

        write_wheel(releases, "vllm", "0.2", edit=SLOWER_WITH_FP8)
        victim = WORKERS[0]
        before = served(nodes, victim)
        submitter = nodes.start("python", ROOT / "jobs/submit.py", *job)
        eventually(lambda: served(nodes, victim) - before or submitter.poll() is not None)
        assert any("vllm.entrypoints" in line for line in nodes.command_lines()), submitter.communicate()
        nodes.kill(victim)
        second = finish(submitter, code=3)
        assert "regressed" in summary.read_text()
        assert "vllm@0.1 -> vllm@0.2" in summary.read_text()
        assert summary.read_text().strip() in second.stdout
        assert not [line for line in nodes.command_lines() if "vllm.entrypoints" in line]

        listing = finish(nodes.start("python", "-c", LIST_RUNS)).stdout

    runs = json.loads(listing)
    assert "RUNNING" not in {run["state"] for run in runs}
    sweeps = [run for run in runs if run.get("orchestrator.role") == "sweep"]
    assert sorted(sweep["sweep_name"] for sweep in sweeps) == ["confirm-mine", "mine", "mine"]
    for sweep in sweeps:
        children = [run for run in runs if run.get("mlflow.parentRunId") == sweep["id"]]
        cells = 4 if sweep["sweep_name"] == "mine" else int(sweep["cells"])
        found = sorted((int(run["orchestrator.cell"]), run["status"]) for run in children)
        assert found == [(cell, "ok") for cell in range(cells)]

    printed = [first.stdout, first.stderr, second.stdout, second.stderr, listing]
    assert not [text for text in printed if nodes.password in text]
    for folder in (nodes.disk("head") / "results", nodes.disk("mlflow") / "artifacts"):
        files = [path for path in folder.rglob("*") if path.is_file()]
        assert files
        assert not [path for path in files if nodes.password.encode() in path.read_bytes()]
