import subprocess

import pytest
from helpers import ROOT, Project, fake_command
from installing import install, uv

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


def test_it_has_a_console_script(tmp_path, installed_python):
    script = installed_python.with_name("kv-orchestrator")
    assert "6 cells" in subprocess.check_output(
        [script, "plan", "+sweep=long_context"], cwd=tmp_path, text=True
    )


@pytest.mark.parametrize("neighbour", ["vllm==0.11.0", "vllm==0.19.1", "pandas==2.2.3", "ray==2.50.0"])
def test_it_can_be_installed_beside(neighbour, tmp_path):
    (tmp_path / "wanted.txt").write_text(neighbour)
    uv(
        "pip",
        "compile",
        ROOT / "pyproject.toml",
        tmp_path / "wanted.txt",
        "--output-file",
        tmp_path / "found.txt",
    )
    assert f"\n{neighbour}\n" in (tmp_path / "found.txt").read_text()
