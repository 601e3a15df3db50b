"""A results folder can be moved, copied and mounted read-only, and its MLflow store can be lost."""

import json
import shutil
from pathlib import Path

import pytest
from helpers import RECORDINGS, ROOT, Project, can_unshare, fake_vllm, one
from test_stored_formats import restore

from orchestrator.api import Results


@pytest.fixture(scope="module")
def two_sweeps(tmp_path_factory):
    """The second is much slower, and the first is accepted. Their sweep file is gone."""
    project = Project(tmp_path_factory.mktemp("original"))
    for tpot_ms in (10, 40):
        project.write_sweep(
            {"fake": fake_vllm(tpot_ms=tpot_ms)},
            {"input_len": [32, 64]},
            compare={"metrics": ["mean_tpot_ms"]},
        )
        project.run("ray.gpus=1")
    project.cli("history", "--accept", "previous")
    shutil.rmtree(project.folder / "sweep")
    exports = project.export("previous"), project.export("latest")
    # From here on, the paths in the database lead nowhere.
    return (project.folder / "runs").rename(project.folder / "packed"), exports


@pytest.fixture
def runs(two_sweeps, tmp_path):
    """A copy, whose files have lost their times."""
    return Path(shutil.copytree(two_sweeps[0], tmp_path / "runs", copy_function=shutil.copyfile))


def assert_whole(runs, quick_cli, exports):
    found = [quick_cli("export", sweep, "--format", "json") for sweep in ("previous", "latest")]
    assert [(json.loads(export.out), export.err) for export in found] == [(rows, "") for rows in exports]
    results = Results(runs)
    assert "Against the baseline" in results.answer()[1]
    verdicts = json.loads(quick_cli("compare", "baseline", "latest", "--format", "json", code=3).out)
    assert "argument: tpot_ms 10 -> 40" in one(verdicts, input_len=32)["why"]
    assert len(results.requests()) == 16


def test_a_moved_folder_has_everything_and_takes_new_sweeps_where_it_is(runs, two_sweeps, quick_cli):
    assert_whole(runs, quick_cli, two_sweeps[1])
    before = len(list(runs.glob("artifacts/*")))
    quick_cli("import", RECORDINGS / "vllm-bench-serve.json")
    assert len(list(runs.glob("artifacts/*"))) == before + 1
    assert not two_sweeps[0].with_name("runs").exists()


def test_a_moved_folder_of_an_earlier_release_has_its_answer(tmp_path):
    (tmp_path / "there").mkdir()
    restore("ab-0.2.0", tmp_path / "there")
    stored = json.loads((ROOT / "tests/stored/ab-0.2.0/results.json").read_text())
    assert Results((tmp_path / "there").rename(tmp_path / "here")).answer()[-1] == stored["conclusions"][-1]


@pytest.mark.skipif(not can_unshare(), reason="needs mount namespaces")
def test_a_read_only_folder_is_read_and_refuses_a_change(runs, project):
    read_only = ["unshare", "-rm", "sh", "-c", 'mount --bind -o ro runs runs && exec "$@"', "sh"]
    project.cli("report", "-o", "report.html", wrapper=read_only)
    assert "tpot_ms 10 -&gt; 40" in (project.folder / "report.html").read_text()
    assert (
        "cannot be written" in project.cli("history", "--accept", "latest", wrapper=read_only, code=2).stderr
    )


@pytest.mark.parametrize(
    "commands", [[["rebuild"]], [["resume"]], [["rebuild", "latest"], ["rebuild", "previous"]]]
)
def test_a_lost_database_is_rebuilt_in_the_true_order(runs, two_sweeps, quick_cli, commands):
    (runs / "mlflow.db").unlink()
    shutil.rmtree(runs / "artifacts")
    assert "`rebuild`" in quick_cli("export", code=2).err
    if commands != [["resume"]]:  # an empty database takes seconds to make
        shutil.copy(Project.empty_database, runs / "mlflow.db")
    for command in commands:
        quick_cli(*command)
    assert_whole(runs, quick_cli, two_sweeps[1])
    assert len(list(runs.glob("artifacts/*/artifacts/reproduce.sh"))) == 4


def test_an_import_is_rebuilt_too(quick_cli, tmp_path):
    (tmp_path / "runs").mkdir()
    exports = []
    for command in (["import", RECORDINGS / "vllm-bench-serve.json"], ["rebuild"]):
        shutil.copy(Project.empty_database, tmp_path / "runs/mlflow.db")
        quick_cli(*command)
        exports.append(json.loads(quick_cli("export", "--format", "json").out))
    assert exports[0] == exports[1] != []


def test_a_journal_of_an_earlier_release_is_rebuilt_with_its_own_time(quick_cli, tmp_path):
    journal = ROOT / "tests/stored/ab-0.1.0/journal"
    shutil.copytree(journal, tmp_path / "runs/sweeps/20270104-205303-ce3e")
    shutil.copy(Project.empty_database, tmp_path / "runs/mlflow.db")
    quick_cli("rebuild")
    (sweep,) = json.loads(quick_cli("list", "--format", "json").out)
    assert sweep["started"].startswith("2027-01-04T20:53:03")
    then = json.loads(journal.with_name("results.json").read_text())["cells"][5]
    assert json.loads(quick_cli("export", "--format", "json").out)[5]["per_launch"] == then["per_launch"]


def test_the_cells_of_a_deleted_parent_run_are_not_logged_twice(runs, project, quick_cli):
    (sweep, _) = json.loads(quick_cli("list", "--format", "json").out)
    client, before = project.mlflow()
    client.delete_run(sweep["run_id"])
    quick_cli("rebuild")
    assert len(project.mlflow()[1]) == len(before) - 1  # it was deleted on purpose
    quick_cli("rebuild", sweep["id"])
    assert len(project.mlflow()[1]) == len(before) == 6
    assert len(Results(runs).requests()) == 16


def test_a_damaged_database_is_named_with_its_remedy(runs, quick_cli):
    (runs / "mlflow.db").write_bytes(b"not a database" * 100)
    assert "move it away and run `rebuild`" in quick_cli("list", code=2).err
