"""What a version installs, and a cache that travels."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import WITHOUT_NETWORK, can_unshare, fake_vllm, give_gpus
from mirrors import REVISION

from orchestrator.config.catalog import Catalog
from orchestrator.records.config import BackendConfig
from orchestrator.worker import interpreters
from orchestrator.worker.releases import OWN_PYTHON, find_release

SMOL = Catalog().load("model", "smollm2-135m")["config"]
MODEL_FILES = {
    "config.json": json.dumps(SMOL).encode(),
    "model.safetensors": b"weights",
    "tokenizer.json": b"{}",
}
FOR_GPUS = ("model=smollm2-135m", "dummy_weights=true", "assume_gpu=h100")


def installed(project, *overrides):
    shutil.rmtree(project.folder / "cache", ignore_errors=True)
    project.cli("prepare", *FOR_GPUS, *overrides)
    found = project.folder.glob("cache/envs/*/venv/lib/*/site-packages/*.dist-info")
    return {path.name.removesuffix(".dist-info") for path in found}


def test_a_version_gets_the_packages_of_its_release_unless_one_is_pinned_or_a_day_is_given(project, mirror):
    mirror.publish("vllm", "0.8.4", "2025-04-15", requires=["transformers>=4", "numpy"])
    for name in ("transformers", "numpy"):
        for version, day in {"4": "2025-04-14", "5": "2025-05-01", "6": "2026-12-01"}.items():
            mirror.publish(name, version, day)
    old = "backend=vllm@0.8.4"
    assert installed(project, old) == {"vllm-0.8.4", "transformers-4", "numpy-4"}
    pinned = installed(project, old, 'backends.vllm.overrides=["numpy==6"]')
    assert pinned == {"vllm-0.8.4", "transformers-4", "numpy-6"}
    later = installed(project, old, "backends.vllm.packages_as_of=2025-05-01")
    assert later == {"vllm-0.8.4", "transformers-5", "numpy-5"}


def test_a_dependency_that_came_after_the_release_moves_the_day_no_further_than_needed(project, mirror):
    mirror.publish("vllm", "0.9.0", "2025-05-28", requires=["kernels"])
    mirror.publish("kernels", "1", "2025-06-02")
    mirror.publish("kernels", "2", "2025-07-01")
    assert installed(project, "backend=vllm@0.9.0") == {"vllm-0.9.0", "kernels-1"}


def test_triton_gets_the_setuptools_that_it_does_not_ask_for(project, mirror):
    mirror.publish("vllm", "0.8.4", "2025-04-15", requires=["triton"])
    mirror.publish("triton", "3.2.0", "2025-01-22", files={"triton/__init__.py": "import setuptools"})
    mirror.publish("setuptools", "78", "2025-03-25")
    mirror.publish("setuptools", "82", "2026-02-08")
    assert "setuptools-78" in installed(project, "backend=vllm@0.8.4")


def test_the_python_is_our_own_unless_the_release_has_no_wheel_for_it(mirror, monkeypatch):
    other = "3.12" if OWN_PYTHON == "3.11" else "3.11"
    mirror.publish("vllm", "1.0", None)
    mirror.publish("vllm", "2.0", None, python=f"cp{other.replace('.', '')}")
    for name, value in mirror.env.items():
        monkeypatch.setenv(name, value)
    settings = {"kind": "vllm", "packages": ("vllm=={version}",), "python_versions": (other, OWN_PYTHON)}
    found = [find_release(BackendConfig(**settings, version=version), "") for version in ("1.0", "2.0")]
    assert [release.python_version for release in found] == [OWN_PYTHON, other]


def test_a_python_other_than_our_own_is_found_on_the_path(tmp_path, monkeypatch):
    monkeypatch.setattr(interpreters, "OWN_PYTHON", "3.98")
    monkeypatch.setenv("PATH", str(Path(sys.executable).resolve().parent))
    found = interpreters.find_interpreter(["3.99", OWN_PYTHON], tmp_path)
    assert interpreters.version_of(Path(found)) == OWN_PYTHON


def test_a_python_that_cannot_be_had_is_named(project, mirror):
    mirror.publish("vllm", "0.8.4", "2025-04-15")
    arguments = ("backend=vllm@0.8.4", "backends.vllm.python_versions=['3.99']")
    assert "it needs Python 3.99" in project.cli("prepare", *FOR_GPUS, *arguments, code=1).stderr


def test_without_a_known_driver_the_default_of_each_kind_is_fetched(project, mirror):
    for version in ("0.19.1", "0.26.0"):
        mirror.publish("vllm", version, "2026-07-25")
    give_gpus(project, a={"name": "the login node's own", "cuda": 13000})
    assert installed(project, "backend=vllm") == {"vllm-0.19.1", "vllm-0.26.0"}
    assert installed(project, "backend=vllm", "assume_cuda=12.8") == {"vllm-0.19.1"}


def test_the_newest_release_is_one_that_the_driver_can_run(project, mirror):
    for version in ("0.19.1", "0.19.2", "0.36.0"):
        mirror.publish("vllm", version, "2026-07-25")
    done = project.cli("prepare", "--newest", *FOR_GPUS, "backend=vllm", "assume_cuda=12.8")
    assert done.stdout.splitlines() == ["backends.vllm.version='0.19.2'"]
    assert "vllm 0.36.0 is out, but it needs a newer driver" in done.stderr


@pytest.mark.skipif(not can_unshare(), reason="needs unshare and ip")
def test_a_prepared_cache_runs_a_sweep_at_another_path_with_no_network(project, mirror):
    mirror.publish("vllm", "0.26.0", "2026-07-25")
    mirror.add_model("acme/tiny", MODEL_FILES)
    backends = {"vllm": {"args": {"trace": str(project.trace)}}}
    project.write_sweep(backends, {"model": ["acme/tiny"]}, dummy_weights=False)
    project.cli("prepare", *project.sweep, "assume_gpu=h100", "assume_cuda=13")
    assert project.engines() == []

    moved = project.folder / "compute node/cache"
    shutil.copytree(project.folder / "cache", moved, symlinks=True)
    for gone in (project.folder / "cache", mirror.folder):
        shutil.rmtree(gone)
    (python,) = moved.glob("envs/*/venv/bin/python")
    python.unlink()
    python.symlink_to("/the/login/nodes/python")
    project.env["ORCHESTRATOR_CACHE_DIR"] = str(moved)
    project.cli("check", *project.sweep, "ray.gpus=1", wrapper=WITHOUT_NETWORK)
    project.run("ray.gpus=1", wrapper=WITHOUT_NETWORK)
    (row,) = project.export()
    assert (row["status"], row["weights"]) == ("ok", f"acme/tiny {REVISION[:12]}")
    assert project.engines()[0]["args"]["model"].startswith(str(moved))
    assert python.resolve() == Path(sys.executable).resolve()


def test_changes_to_a_config_reach_real_weights_and_prepare_takes_over_an_earlier_download(project, mirror):
    mirror.add_model("acme/tiny", MODEL_FILES)
    (project.folder / "model").mkdir()
    (project.folder / "model/tiny.yaml").write_text(
        json.dumps({"path": "acme/tiny", "config": SMOL | {"a": 1}})
    )
    models = {"tiny": {"config": {"model_type": "another"}}}
    backends = {"fake": fake_vllm(trace=str(project.trace))}
    project.write_sweep(backends, {"model": ["tiny"]}, dummy_weights=False, models=models)
    project.run("ray.gpus=1")
    served = project.folder / project.engines()[0]["args"]["model"]
    assert json.loads((served / "config.json").read_text()) == SMOL | {"model_type": "another"}
    assert (served / "model.safetensors").read_bytes() == b"weights"
    weights = project.export()[0]["weights"]
    assert weights.startswith(f"acme/tiny {REVISION[:12]}, config ")

    shutil.rmtree(project.folder / "model")
    script = next(project.folder.glob("runs/artifacts/**/reproduce.sh"))
    env = project.env | {"PATH": f"{Path(sys.executable).parent}:{project.env['PATH']}"}
    subprocess.run(["sh", script, "ray.gpus=1"], cwd=project.folder, env=env, check=True)
    assert (project.engines()[1]["args"]["model"], project.export()[0]["weights"]) == (str(served), weights)

    project.cli("prepare", *project.sweep, "model=acme/tiny", "~models.tiny", "ray.gpus=1")
    shutil.rmtree(mirror.folder / "hf")
    assert next(project.folder.glob("cache/models/*/*/model.safetensors")).read_bytes() == b"weights"
    assert mirror.downloads.count("model.safetensors") == 1


def test_prepare_mends_a_copy_that_was_cut_short(project, mirror):
    shards = {f"model-0000{number}-of-00002.safetensors": b"half" for number in (1, 2)}
    mirror.add_model("acme/tiny", {"config.json": MODEL_FILES["config.json"], **shards})
    mirror.publish("vllm", "0.26.0", "2026-07-25")
    sweep = ("model=acme/tiny", "backend=vllm@0.26.0", "ray.gpus=1")
    assert "has the packages of 2026-07-26" in project.cli("prepare", *sweep).stderr
    (shard,) = project.folder.glob("cache/models/*/*/model-00002*")
    (packages,) = project.folder.glob("cache/envs/*/venv/lib")
    shard.unlink()
    shutil.rmtree(packages)
    said = project.cli("check", *sweep).stdout
    assert ("is downloaded" in said, "is in cache_dir" in said) == (False, False)
    project.cli("prepare", *sweep)
    assert (shard.exists(), packages.exists()) == (True, True)
