import pytest
from helpers import Project, fake_command
from installing import install

pytestmark = pytest.mark.network


def test_installed_from_a_wheel_it_runs_a_first_sweep(tmp_path, installed_python):
    project = Project(tmp_path, python=installed_python)
    project.empty_database = None
    project.write_sweep({"fake": fake_command()})
    project.run()
    assert [row["status"] for row in project.export()] == ["ok"]


def test_installed_from_git_it_finds_the_shipped_sweeps(tmp_path):
    project = Project(tmp_path, python=install(tmp_path, "git"))
    assert "6 cells" in project.cli("plan", "+sweep=long_context").stdout
