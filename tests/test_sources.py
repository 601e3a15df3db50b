"""Backends that are a branch, a pull request or a local checkout. Every remote is a local repository."""

import shutil
import subprocess
import sys

import pytest
from helpers import FAKE_VLLM_PATH, FAKES, fake_vllm

from orchestrator.config.catalog import Catalog
from orchestrator.errors import UsageError
from orchestrator.records.failure import LaunchError
from orchestrator.store.header import header_of
from orchestrator.store.journal import Journal
from orchestrator.worker.running_code import running_code
from orchestrator.worker.runtime import engine_runtime
from orchestrator.workflows.planning import plan_for, refuse_unrunnable
from orchestrator.workflows.resuming import _plan_again


class Clone:
    """Of the fake vLLM, at the tag of its release."""

    def __init__(self, folder):
        self.folder = folder
        shutil.copytree(FAKES / "vllm", folder / "vllm", ignore=shutil.ignore_patterns("__pycache__"))
        self.git("init", "--initial-branch=main")
        self.write("csrc/attention.cu", "// a kernel")
        self.write(".gitignore", "__pycache__\n/vllm/generated.py\n")
        self.first = self.commit()
        self.git("tag", "v0.26.0")

    def git(self, *arguments):
        command = ["git", "-c", "user.name=a", "-c", "user.email=a@example.com", *arguments]
        return subprocess.check_output(command, cwd=self.folder, text=True).strip()

    def write(self, path, text):
        (self.folder / path).parent.mkdir(exist_ok=True)
        (self.folder / path).write_text(text)

    def commit(self):
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "--message=change")
        return self.git("rev-parse", "HEAD")


@pytest.fixture
def clone(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    return Clone(project.folder / "clone")


def planned(project, backend, *labels):
    project.write_sweep({"vllm": backend}, grid={"backend": list(labels)})
    return plan_for(["+sweep=mine"], Catalog(project.folder))


def planned_again(project, plan):
    journal = Journal.of("interrupted", str(project.folder / "runs"))
    with journal.locked():
        journal.create(header_of(plan, journal.sweep_id, "sweep", ["+sweep=mine"], Catalog(project.folder)))
    return _plan_again(journal, [], Catalog(project.folder))


def output_of(code, plan, project):
    with engine_runtime(plan.groups[0].setup, sys.executable, project.folder / "cache") as runtime:
        return subprocess.check_output([sys.executable, "-c", code], env=runtime.variables, text=True).strip()


def test_a_ref_becomes_a_commit_which_resume_keeps_after_the_branch_has_moved(project, clone):
    clone.git("tag", "--annotate", "--message=tag", "v1-hotfix")
    second = clone.commit()
    clone.git("update-ref", "refs/pull/12/head", second)
    third = clone.commit()
    remote = {"repository": str(clone.folder)}
    plan = planned(project, remote, "vllm@v1-hotfix", "vllm@pr/12", "vllm@main")
    clone.commit()
    clone.git("tag", "--delete", "v1-hotfix")
    for its in (plan, planned_again(project, plan)):
        assert [group.setup.backend.version for group in its.groups] == [clone.first, second, third]
    with pytest.raises(UsageError, match="no such branch"):
        planned(project, remote, "vllm@mian")


def test_a_repository_out_of_reach_stops_a_sweep_but_not_its_plan(project):
    plan = planned(project, {"repository": str(project.folder / "gone")}, "vllm@main")
    with pytest.raises(UsageError, match="cannot reach its repository"):
        refuse_unrunnable(plan)


def test_a_checkout_runs_as_it_was_planned_with_the_built_files_of_its_packages(project, clone):
    site = project.folder / "site"
    shutil.copytree(FAKES / "installed", site)
    (site / "vllm").mkdir()
    for name in ("__init__.py", "generated.py", "deleted.py", "_C.so"):
        (site / "vllm" / name).touch()
    clone.write("vllm/new.py", "STATE = 'planned'")
    plan = planned(project, fake_vllm(env={"PYTHONPATH": str(site)}), "vllm@./clone")
    code = "import os, vllm.new; print(vllm.new.STATE, *os.listdir(vllm.__path__[0]))"
    assert {"generated.py", "_C.so", "deleted.py"} - set(output_of(code, plan, project).split()) == {
        "deleted.py"
    }
    assert clone.git("status", "--porcelain") == "?? vllm/new.py"

    clone.write("vllm/new.py", "STATE = 'edited'")
    assert output_of(code, planned_again(project, plan), project).startswith("planned")
    shutil.rmtree(project.folder / "cache")
    with pytest.raises(LaunchError, match="edited after the sweep was planned"):
        output_of(code, plan, project)


def test_a_checkout_with_other_kernels_than_its_packages_is_refused(project, clone):
    clone.write("csrc/attention.cu", "// a faster kernel")
    with pytest.raises(LaunchError, match=r"other compiled code .* csrc/attention\.cu"):
        output_of("", planned(project, fake_vllm(), "vllm@./clone"), project)
    output_of("", planned(project, fake_vllm(), "vllm@./clone:HEAD"), project)
    output_of("", planned(project, fake_vllm() | {"accept_other_kernels": True}, "vllm@./clone"), project)


def test_a_checkout_on_the_path_is_recorded_and_may_not_be_edited_meanwhile(project, clone):
    assert planned(project, fake_vllm(), "vllm").groups[0].setup.backend.commit is None
    env = {"PYTHONPATH": f"{clone.folder}:{FAKE_VLLM_PATH}"}
    plan = planned(project, fake_vllm(env=env), "vllm")
    clone.write("vllm/__init__.py", "# edited")
    code = running_code(plan.groups[0].setup.backend, sys.executable, env)
    assert code.revision.commit == clone.first
    with pytest.raises(LaunchError, match="cannot mix"):
        code.refuse_edits()
    with pytest.raises(UsageError, match="uncommitted_changes was None"):
        planned_again(project, plan)


def test_an_uncommitted_slowdown_fails_the_gate_against_its_base(project, clone, quick_cli):
    clone.write("vllm/__init__.py", "import sys\nsys.argv += ['--tpot-ms', '30']\n")
    labels = ["vllm@./clone:HEAD", "vllm@./clone"]
    project.write_sweep({"vllm": fake_vllm()}, compare={"metrics": ["output_throughput"]}, launches=2)
    project.run(f"backend=[{','.join(labels)}]", code=3)
    base, new = project.export()
    assert (base["commit"], new["commit"], base["uncommitted_changes"]) == (clone.first, clone.first, None)
    assert new["output_throughput"] < base["output_throughput"] / 2
    assert base["setup_id"] != new["setup_id"]
    compared = quick_cli("compare", *labels, "--format", "markdown", code=3).out
    assert f"unset -> {new['uncommitted_changes']}" in compared.replace("&gt;", ">").replace("\\", "")
