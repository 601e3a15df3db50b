"""Results that a released format holds must open in every later release. Never edit tests/stored/.

The folders `ab-RELEASE` hold one A/B sweep as that release wrote it, and the verdicts that it printed.
"""

import json
import re
import shutil

import msgspec
import pytest
from helpers import ROOT, Project

from orchestrator.analysis.metrics import measured, throughputs
from orchestrator.analysis.summary import summarize
from orchestrator.api import Results
from orchestrator.load.table import from_parquet
from orchestrator.records.failure import Cause
from orchestrator.records.measurement import Measurement
from orchestrator.report.formats import result_rows
from orchestrator.store import mlflow_client, tracking
from orchestrator.store.journal import Journal
from orchestrator.store.location import locate_store

STORED = ROOT / "tests/stored"
AB_SWEEPS = ["ab-0.1.0", "ab-0.2.0"]


def stored_cells(name):
    return json.loads((STORED / name / "results.json").read_text())["cells"]


def restore(name, folder, with_results_file=True, **tags):
    from mlflow import MlflowClient
    from mlflow.entities import Metric, Param

    if not (folder / "mlflow.db").exists():
        shutil.copy(Project.empty_database, folder / "mlflow.db")
    store = locate_store(str(folder))
    tracking.Tracker(store, create=True)
    client, parent = MlflowClient(store.uri), {}
    for run in json.loads((STORED / name / "mlflow_runs.json").read_text()):
        run_id = client.create_run("1", tags=run["tags"] | parent | tags).info.run_id
        metrics = [Metric(key, value, 0, 0) for key, value in run["metrics"].items()]
        client.log_batch(run_id, metrics, [Param(*pair) for pair in run["params"].items()])
        if not parent:
            for file in (STORED / name).glob("*.json"):
                if file.name == "config.json" or (file.name == "results.json" and with_results_file):
                    client.log_artifact(run_id, file)
            parent = {"mlflow.parentRunId": run_id}
    return f"output_dir={folder}"


def same_keys(found, expected):
    return [{key: row[key] for key in old} for row, old in zip(found, expected, strict=True)]


@pytest.mark.parametrize("with_results_file", [True, False])
@pytest.mark.parametrize("name", ["v1", *AB_SWEEPS])
def test_mlflow_runs_open_whole(quick_cli, tmp_path, monkeypatch, name, with_results_file):
    monkeypatch.setattr(mlflow_client, "PAGE_RUNS", 2)  # as a search past MLflow's 1,000 runs must be paged
    where = restore(name, tmp_path, with_results_file)
    exported = quick_cli("export", "latest", "--format", "json", where)
    assert ("Cannot read results.json" in exported.err) != with_results_file
    rows = json.loads(exported.out)
    assert same_keys(rows, stored_cells(name)) == stored_cells(name)
    assert "Speed" in (tmp_path / quick_cli("report", where).out.strip()).read_text()


@pytest.mark.parametrize("name", AB_SWEEPS)
def test_an_ab_sweep_gets_the_verdicts_that_its_release_gave_and_a_report_with_them(
    quick_cli, tmp_path, name
):
    where = restore(name, tmp_path)
    then = json.loads((STORED / name / "compare.json").read_text())
    compare = ("compare", "old", "new", "--format", "json", where)
    for found, expected in zip(json.loads(quick_cli(*compare, code=3).out), then, strict=True):
        # Two launches a side now settle less.
        verdict = "unchanged" if found["verdict"] == "inconclusive" else found["verdict"]
        assert verdict == expected["verdict"]

    noise_then = re.search(r"compare.noise_pct=\{.*?\}", (ROOT / "CHANGELOG.md").read_text())[0]
    now = json.loads(quick_cli(*compare, noise_then, code=3).out)
    for found, expected in zip(same_keys(now, then), then, strict=True):
        assert found.pop("why") == expected.pop("why")
        for end in ("low_pct", "high_pct"):  # they follow from the method, and are not stored
            del found[end], expected[end]
        assert found == pytest.approx(expected)

    regressed = sum(row["verdict"] == "regressed" for row in then)
    assert f"Between the backends of this sweep: {regressed} regressed" in Results(tmp_path).answer()[1]
    assert "What changed" in (tmp_path / quick_cli("report", where).out.strip()).read_text()


@pytest.mark.parametrize("name", AB_SWEEPS)
def test_a_failure_that_was_stored_without_a_cause_gets_one(quick_cli, tmp_path, name):
    rows = json.loads(quick_cli("export", "--format", "json", restore(name, tmp_path)).out)
    assert {(row["backend"], row["cause"]) for row in rows if row["status"] != "ok"} == {
        ("new", "engine_exited"),
        ("locked", "access_refused"),
    }
    assert Journal(STORED / name / "journal").read(cell=6, repeat=0).measurement.cause == Cause.ACCESS_REFUSED


@pytest.mark.parametrize("name", AB_SWEEPS)
def test_a_journal_gives_the_figures_that_its_release_made_of_it(name):
    journal, then = Journal(STORED / name / "journal"), stored_cells(name)[5]
    outcomes = [journal.read(cell=5, repeat=repeat) for repeat in range(then["launches"])]
    measurements = [outcome.measurement for outcome in outcomes]
    result = summarize(journal.header().cells[5], measurements, from_parquet(outcomes))
    (now,) = json.loads(msgspec.json.encode(result_rows([result])))
    added_later = {"setup_id", "retries", "compression_rate_observed"}  # by the publisher
    assert {key for key in then if now[key] != then[key]} <= added_later


def test_a_journal_of_format_1_opens_whole():
    outcome, then = Journal(STORED / "v1/journal").read(cell=1, repeat=0), stored_cells("v1")[1]
    assert outcome.measurement.facts.kv_capacity_tokens == then["kv_capacity_tokens"]
    assert throughputs(measured(from_parquet([outcome]))).output_throughput == then["output_throughput"]


def test_a_sweep_stored_without_its_purpose_is_a_nights_check_only_beside_its_night(tmp_path):
    for number, name in enumerate(["confirm-fp8", "night", "confirm-night", "bisect-0123456789ab"]):
        restore("v1", tmp_path, **{"sweep_name": name, "orchestrator.sweep": str(number)})
    sweeps = tracking.Tracker(locate_store(str(tmp_path)), create=False).sweeps()
    assert [sweep.name for sweep in sweeps] == ["night", "confirm-fp8"]


def test_a_later_format_is_refused_not_misread(quick_cli, tmp_path):
    where = restore("v1", tmp_path, **{"orchestrator.format": "99"})
    assert "upgrade" in quick_cli("export", "latest", where, code=2).err


def test_a_package_without_a_version_does_not_tear_an_entry():
    entry = json.loads((STORED / "v1/journal/1-0.json").read_text())
    entry["provenance"]["packages"]["odd"] = None
    assert msgspec.convert(entry, Measurement).provenance.packages == {"vllm": "0.0.1", "odd": None}
