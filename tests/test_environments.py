import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from mirrors import write_wheel

from orchestrator.worker.cache import built_once, in_use, prune


def test_each_version_gets_an_isolated_environment_that_is_built_once(project):
    for version in ("0.1.0", "0.2.0"):
        write_wheel(project.folder, "vllm", version)
    project.env |= {
        "UV_FIND_LINKS": str(project.folder),
        "UV_OFFLINE": "1",
        "UV_CACHE_DIR": str(project.trace / "uv"),
    }
    versions = ["vllm@0.1.0", "vllm@0.2.0", "vllm@0.0.404"]
    project.write_sweep({"vllm": {"args": {"no_metrics": True}}}, {"backend": versions}, cache_dir="cache")
    project.run("ray.gpus=1", code=1)
    rows = project.export()
    assert [(row["backend_version"], row["status"]) for row in rows[:2]] == [("0.1.0", "ok"), ("0.2.0", "ok")]
    assert "cannot install the engine" in rows[2]["reason"]
    assert '"packages":{"vllm":"0.2.0"}' in next(project.folder.glob("runs/sweeps/*/1-0.json")).read_text()
    assert len(list(project.folder.glob("cache/envs/*/"))) == 2
    assert len(list(project.folder.glob("cache/compiled/*/"))) == 2

    for wheel in project.folder.glob("*.whl"):
        wheel.unlink()
    for marker in project.folder.glob("cache/*/*/.complete"):
        os.utime(marker, (0, 0))
    project.run("ray.gpus=1", "backend=vllm@0.2.0", "prune.after_days=1")
    assert [folder.name[:10] for folder in project.folder.glob("cache/envs/*/")] == ["vllm-0.2.0"]


def test_pruning_spares_what_is_recent_in_use_or_named(tmp_path):
    folders = {
        name: built_once(tmp_path, name, 1, lambda _: None) for name in ("old", "recent", "used", "vllm-1.0")
    }
    for name in ("old", "used", "vllm-1.0"):
        os.utime(folders[name] / ".complete", (0, 0))
    with in_use(folders["used"]):
        prune(tmp_path, 3600, ["vllm@1.0"])
    assert [name for name, folder in folders.items() if not folder.exists()] == ["old"]


def test_two_workers_that_ask_at_once_share_one_finished_build(tmp_path):
    builds = []

    def build(folder):
        builds.append(folder)
        time.sleep(0.2)
        (folder / "last").touch()

    with ThreadPoolExecutor(4) as workers:
        finished = workers.map(lambda _: (built_once(tmp_path, "x", 1, build) / "last").exists(), range(4))
        assert (list(finished), len(builds)) == ([True] * 4, 1)


def test_a_build_that_was_killed_is_redone_from_nothing(tmp_path):
    script = (
        "import os, sys, pathlib; from orchestrator.worker.cache import built_once;"
        "built_once(pathlib.Path(sys.argv[1]), 'x', 1, lambda f: ((f / 'half').touch(), os._exit(9)))"
    )
    with pytest.raises(subprocess.CalledProcessError):
        subprocess.run([sys.executable, "-c", script, tmp_path], check=True)
    assert list(tmp_path.glob("*/half"))
    folder = built_once(tmp_path, "x", 1, lambda folder: (folder / "whole").touch())
    assert {path.name for path in folder.iterdir()} == {"whole", ".complete"}
