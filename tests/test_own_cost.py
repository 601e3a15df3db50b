"""The work that is saved when MLflow is written and read, and that saving it changes no result."""

import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from helpers import RECORDINGS, Project, fake_vllm

from orchestrator.store import sweep_cache
from orchestrator.store.location import store_in
from orchestrator.store.tracking import Tracker

NOTHING_LEFT = "nothing left to measure or to publish"


@pytest.fixture
def database(tmp_path):
    (tmp_path / "runs").mkdir()
    return Path(shutil.copy(Project.empty_database, tmp_path / "runs/mlflow.db"))


@pytest.fixture
def imported(database, quick_cli):
    quick_cli("import", RECORDINGS / "vllm-bench-serve.json")


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("swept"))
    project.write_sweep({"fake": fake_vllm()}, {"input_len": [32, 64]})
    return project, project.run("ray.gpus=1").stdout


@pytest.fixture
def finished(swept, tmp_path):
    """A copy of a sweep's folder."""
    return shutil.copytree(swept[0].folder / "runs", tmp_path / "runs")


def listed(quick_cli):
    return json.loads(quick_cli("list", "--format", "json").out)


@pytest.mark.parametrize("verb", [["list"], ["export"], ["compare", "latest", "latest"], ["report"]])
def test_a_verb_that_reads_does_not_import_mlflow(imported, tmp_path, verb):
    script = "import sys; from orchestrator.cli.main import main; print(main(sys.argv[1:]), *sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", script, *verb], cwd=tmp_path, text=True)
    code, *modules = output.splitlines()[-1].split()
    assert code != "2"
    assert "mlflow" not in modules


@pytest.mark.parametrize("journal_mode", ["delete", "wal"])
def test_a_sweep_deleted_in_mlflow_leaves_the_list(imported, database, project, quick_cli, journal_mode):
    with closing(sqlite3.connect(database)) as connection:
        connection.execute(f"PRAGMA journal_mode = {journal_mode}")
    client, _ = project.mlflow()
    (sweep,) = listed(quick_cli)
    client.delete_run(sweep["run_id"])
    assert listed(quick_cli) == []


def test_a_damaged_list_of_sweeps_is_made_again(imported, database, quick_cli):
    database.with_name(sweep_cache.CACHE_FILE).write_text('{"stamp": ')
    assert len(listed(quick_cli)) == 1


def test_a_list_made_in_the_same_clock_tick_as_a_write_is_not_kept(database, monkeypatch):
    monkeypatch.setattr(sweep_cache, "_create", lambda _: database.stat().st_ctime_ns)
    sweep_cache.cached(database, list)
    assert not database.with_name(sweep_cache.CACHE_FILE).exists()


def test_a_batch_is_stored_whole_or_not_at_all(database):
    tracker = Tracker(store_in(database.parent), create=True)
    with tracker.batch():
        tracker.start_sweep("kept", "mine", [], 0)
    with pytest.raises(KeyboardInterrupt), tracker.batch():
        tracker.start_sweep("lost", "mine", [], 0)
        raise KeyboardInterrupt
    assert [sweep.id for sweep in tracker.all_sweeps()] == ["kept"]


def test_a_batch_that_mlflow_rolls_back_does_not_pass_for_stored(database):
    tracker = Tracker(store_in(database.parent), create=True)
    run_id = tracker.start_sweep("earlier", "mine", [], 0)
    with pytest.raises(Exception, match="transaction"), tracker.batch():
        tracker.start_sweep("lost", "mine", [], 0)
        for _ in range(2):
            tracker.present(run_id, "", {"curve": {1: 1.0}}, {})
    assert [sweep.id for sweep in tracker.all_sweeps()] == ["earlier"]


def test_resume_of_a_whole_sweep_prints_it_and_writes_nothing(finished, swept, quick_cli):
    listed(quick_cli)  # corrects the paths of the copy
    before = (finished / "mlflow.db").read_bytes()
    said = quick_cli("resume", "latest")
    assert (NOTHING_LEFT in said.err, said.out.split()) == (True, swept[1].split())
    assert (finished / "mlflow.db").read_bytes() == before


def test_resume_of_a_whole_sweep_takes_a_new_price(finished, project):
    project.cli("resume", "latest", "gpu_hour_price=2.5")
    (results,) = finished.glob("artifacts/*/artifacts/results.json")
    assert json.loads(results.read_text())["gpu_hour_price"] == 2.5


def test_resume_of_a_whole_sweep_writes_a_lost_results_file_again(finished, project):
    (results,) = finished.glob("artifacts/*/artifacts/results.json")
    results.unlink()
    project.cli("resume", "latest")
    assert results.exists()


@pytest.mark.parametrize("damage", ["deleted", "half written"])
def test_a_cells_run_is_made_whole_again(finished, project, quick_cli, damage):
    client, runs = project.mlflow()
    cell = next(run.info.run_id for run in runs if "orchestrator.cell" in run.data.tags)
    if damage == "deleted":
        client.delete_run(cell)
        project.cli("resume", "latest")
    else:
        client.update_run(cell, "RUNNING")
        quick_cli("rebuild", "latest", "timeouts.mlflow_s=1")
    project.assert_whole(["ok", "ok"])
