"""Planted regressions, found through the real command line."""

import json
import subprocess

from helpers import FAKES, fake_vllm, one
from mirrors import write_wheel

from orchestrator.records.config import BackendConfig
from orchestrator.worker.releases import versions_between

# A busy test machine is far noisier than a GPU, so look only at what the fake engine fixes.
STEADY = {"metrics": ["mean_tpot_ms", "kv_capacity_tokens"], "thresholds_pct": {"mean_tpot_ms": 25}}


def test_an_ab_sweep_finds_and_explains_a_slowdown_on_one_gpu_and_stops_when_decided(project):
    common = {"trace": str(project.trace), "tpot_ms": 20, "slow_from": 100}
    slow = {"slower": 2, "kernel": "SLOW_ATTN", "compile_cache": str(project.folder / "compiled")}
    backends = {"old": fake_vllm(**common), "new": fake_vllm(env={"VLLM_SETTING": "1"}, **common, **slow)}
    project.write_sweep(backends, {"input_len": [32, 128]}, compare=STEADY | {"profile": True}, rounds=1)
    printed = project.run("ray.gpus=4", code=3).stdout

    profiled = [engine for engine in project.engines() if engine["args"]["profiler_config"] != "{}"]
    engines = [engine for engine in project.engines() if engine not in profiled]
    order = "".join("AB"[engine["args"]["slower"] > 1] for engine in engines)
    assert (order[:7], len(order) < 12, len(profiled)) == ("ABBBAAB", True, 2)  # B's cold start is done again
    assert len({engine["env"]["CUDA_VISIBLE_DEVICES"] for engine in engines}) == 1
    prompts = [{tuple(r["prompt"]) for r in engine["requests"][:9]} for engine in engines]
    assert prompts[0] == prompts[2] != prompts[3]
    rows = project.export()
    assert [row["launches"] for row in rows if row["input_len"] == 32] == [2, 2]
    assert [row["profiler"] for row in rows] == [None] * 4

    found = json.loads(
        project.cli("compare", "old", "new", "--format", "json", *project.sweep, code=3).stdout
    )
    assert [record["verdict"] for record in found] == ["unchanged", "unchanged", "regressed", "unchanged"]
    regression = one(found, verdict="regressed")
    assert (regression["input_len"], regression["low_pct"] < 100 < regression["high_pct"]) == (128, True)
    why = regression["why"]
    assert why[0] == "attention_backend: FAKE_ATTN -> SLOW_ATTN"
    assert "environment: VLLM_SETTING unset -> 1" in why
    assert why[-2].startswith("decode moved most")
    assert "attention 40.0% -> 70.0%" in why[-1]
    assert all(line in printed for line in why)
    assert found[0]["why"] == why[-1:]  # the profile of a cell that did not regress
    assert len(list(project.folder.glob("runs/sweeps/*/*-profile-0.trace.json.gz"))) == 4


def offline_index(project):
    project.env |= {
        "UV_FIND_LINKS": str(project.folder),
        "UV_OFFLINE": "1",
        "UV_CACHE_DIR": str(project.trace / "uv"),
    }


def test_bisect_finds_the_first_bad_release_on_the_cheapest_cell_and_resumes(project):
    for minor in range(1, 6):
        edit = (
            ('"slower": 1.0', '"slower": 2.0')
            if minor >= 5
            else ("def main():", "def main(")
            if minor == 3
            else ("", "")
        )
        write_wheel(project.folder, "vllm", f"0.{minor}", edit=edit)
    write_wheel(project.folder, "vllm", "0.6", edit=('"slower": 1.0', '"slower": 2.0'))
    offline_index(project)
    backend = {"args": {"tpot_ms": 20, "trace": str(project.trace)}}
    project.write_sweep({"vllm": backend}, {"output_len": [6, 12]}, compare=STEADY, rounds=1)
    command = ("bisect", "vllm@0.1", "vllm@0.6", *project.sweep, "ray.gpus=1")
    result = project.cli(*command, code=3, timeout_s=600)
    assert result.stdout.endswith("The first bad version is vllm@0.5\n")
    assert "package: vllm 0.4 -> 0.5" in result.stdout
    assert "bisect: 0.3 is skipped" in result.stderr
    engines = project.engines()
    assert {request["max_tokens"] for request in engines[-1]["requests"][1:]} == {6}
    assert project.cli(*command, code=3).stdout == result.stdout
    assert len(project.engines()) == len(engines)


def test_a_backend_may_be_a_wheel_a_commit_or_a_release_with_an_override(project):
    repository = project.folder / "engine"
    subprocess.run(["cp", "-r", FAKES, repository], check=True)
    # A build backend of its own, which needs no index.
    (repository / "pyproject.toml").write_text(
        '[build-system]\nrequires = []\nbuild-backend = "build"\nbackend-path = ["."]'
    )
    (repository / "build.py").write_text(
        "import shutil, pathlib\ndef build_wheel(to, *_, **__):\n    (wheel,) = "
        "pathlib.Path().glob('*.whl')\n    shutil.copy(wheel, to)\n    return wheel.name"
    )
    write_wheel(repository, "vllm", "0.3")
    commit = "git -c user.name=x -c user.email=x@example.com commit -qm x --allow-empty"
    script = f"git init -q && git add . && {' && '.join([commit] * 4)} && git rev-list --reverse HEAD"
    commits = subprocess.check_output(script, shell=True, cwd=repository, text=True).split()
    backend = BackendConfig(kind="vllm", repository=repository.as_uri())
    assert (
        versions_between(backend, commits[0][:8], commits[3], str(project.folder / "clone")) == commits[1:3]
    )

    write_wheel(project.folder, "vllm", "0.1", requires=["helper==2"])
    write_wheel(project.trace, "vllm", "0.2")
    for version in ("1", "2"):
        write_wheel(project.folder, "helper", version)
    project.env |= {"UV_FIND_LINKS": str(project.folder), "UV_DEFAULT_INDEX": project.trace.as_uri()}
    backends = {
        "vllm": {"repository": repository.as_uri()},
        "pinned": {"kind": "vllm", "version": "0.1", "overrides": ["helper==1"]},
    }
    grid = {"backend": ["pinned", "vllm@trace/vllm-0.2-py3-none-any.whl", f"vllm@{commits[1]}"]}
    project.write_sweep(backends, grid, cache_dir="cache")
    project.run("ray.gpus=1")
    entries = sorted(project.folder.glob("runs/sweeps/*/?-0.json"))
    packages = [json.loads(entry.read_text())["provenance"]["packages"] for entry in entries]
    assert packages == [{"helper": "1", "vllm": "0.1"}, {"vllm": "0.2"}, {"vllm": "0.3"}]
