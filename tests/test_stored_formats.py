"""Results that a released format holds must open in every later release. Never edit tests/stored/."""

import json

import pytest
from helpers import ROOT

from orchestrator.results import tracking
from orchestrator.results.journal import Journal
from orchestrator.results.metrics import measured, throughputs
from orchestrator.results.records import from_parquet
from orchestrator.results.store import locate_store

V1 = ROOT / "tests/stored/v1"
CELLS = json.loads((V1 / "results.json").read_text())["cells"]


def restore(folder, with_results_file=True, format_version="1"):
    from mlflow import MlflowClient
    from mlflow.entities import Metric, Param

    tracking.Tracker(store := locate_store(str(folder)), create=True)
    client, parent = MlflowClient(store.uri), {}
    for run in json.loads((V1 / "mlflow_runs.json").read_text()):
        run_id = client.create_run(
            "1", tags=run["tags"] | parent | {"orchestrator.format": format_version}
        ).info.run_id
        metrics = [Metric(name, value, 0, 0) for name, value in run["metrics"].items()]
        client.log_batch(run_id, metrics, [Param(*pair) for pair in run["params"].items()])
        if with_results_file and not parent:
            client.log_artifact(run_id, V1 / "results.json")
        parent = parent or {"mlflow.parentRunId": run_id}
    return f"output_dir={folder}"


@pytest.mark.parametrize("with_results_file", [True, False])
def test_mlflow_runs_of_format_1_open_whole(quick_cli, tmp_path, monkeypatch, with_results_file):
    monkeypatch.setattr(tracking, "PAGE_RUNS", 1)  # as a search past MLflow's 1,000 runs must be paged
    where = restore(tmp_path, with_results_file)
    rows = json.loads(quick_cli("export", "latest", "--format", "json", where).out)
    assert [{name: row[name] for name in cell} for row, cell in zip(rows, CELLS, strict=True)] == CELLS
    assert "regressed" not in quick_cli("compare", "latest", "latest", where).out
    assert "Speed" in (tmp_path / quick_cli("report", where).out.strip()).read_text()


def test_a_later_format_is_refused_not_misread(quick_cli, tmp_path):
    assert "upgrade" in quick_cli("export", "latest", restore(tmp_path, format_version="99"), code=2).err


def test_a_journal_of_format_1_opens_whole():
    outcome = Journal(V1 / "journal").read(cell=1, repeat=0)
    assert outcome.measurement.facts.kv_capacity_tokens == CELLS[1]["kv_capacity_tokens"]
    assert (
        throughputs(measured(from_parquet([outcome])))["output_throughput"] == CELLS[1]["output_throughput"]
    )
