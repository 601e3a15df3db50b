"""Nothing is measured on a GPU that something else is using."""

import json
import os
from types import SimpleNamespace

import pynvml
import pytest
from helpers import ROOT, Project, eventually, fake_command, fake_vllm, finish

from orchestrator.worker.claims import stranger_among
from orchestrator.worker.gpus import Gpus


def test_two_sweeps_at_once_share_neither_a_gpu_nor_a_port(project):
    project.write_sweep({"fake": fake_vllm(trace=str(project.trace), await_peers=2)})
    for sweep in [project.start(*project.sweep, "ray.gpus=2") for _ in range(2)]:
        finish(sweep)
    engines = project.engines()  # each waited for the other before it served
    assert len({engine["env"]["CUDA_VISIBLE_DEVICES"] for engine in engines}) == 2
    assert len({engine["args"]["port"] for engine in engines}) == 2


def give_gpus(project: Project, **cards):
    file = project.folder / "gpus.json"
    by_uuid = {
        f"GPU-{os.getpid()}-{uuid}": {"name": name, "pids": pids} for uuid, (name, pids) in cards.items()
    }
    file.with_suffix(".new").write_text(json.dumps(by_uuid))
    file.with_suffix(".new").replace(file)
    project.env |= {"FAKE_GPUS": str(file), "CUDA_VISIBLE_DEVICES": ",".join(by_uuid)}
    project.env["PYTHONPATH"] = str(ROOT / "tests/fake_nvml")


def test_a_sweep_keeps_to_its_gpu_type_avoids_a_busy_card_and_leaves_one_that_gets_busy(project):
    cards = {"a": ("NVIDIA L40S", []), "b": ("NVIDIA L4", [1]), "c": ("NVIDIA L4", [])}
    give_gpus(project, **cards)
    backends = {"fake": fake_vllm(trace=str(project.trace), hold_at=64)}
    project.write_sweep(backends, {"input_len": [32, 64], "gpu_type": ["L4"]})
    (project.trace / "hold").touch()
    sweep = project.start(*project.sweep, "ray.gpus=3")
    eventually(lambda: project.lengths_measured() == [[32, 64]])
    give_gpus(project, **cards | {"b": ("NVIDIA L4", []), "c": ("NVIDIA L4", [2])})
    (project.trace / "hold").unlink()
    finish(sweep)
    assert [engine["env"]["CUDA_VISIBLE_DEVICES"][-1] for engine in project.engines()] == ["c", "b"]
    rows = project.export()
    assert [(r["gpu_type"], r["hardware"], r["retries"]) for r in rows] == [
        ("l4", "1 x NVIDIA L4", n) for n in (0, 1)
    ]
    assert "the GPU was shared: process 2" in rows[1]["note"]


def test_a_wide_launch_that_waits_for_a_busy_card_leaves_the_free_one_to_others(project):
    give_gpus(project, a=("NVIDIA L4", [1]), b=("NVIDIA L4", []))
    project.write_sweep({"wide": fake_command(gpus=2), "narrow": fake_command()}, timeouts={"wait_s": 15})
    said = project.run("ray.gpus=2", code=1).stderr
    assert ("process 1 computes on it" in said, "within timeouts.wait_s" in said) == (True, True)
    assert [row["status"] for row in project.export()] == ["planned", "ok"]


@pytest.mark.parametrize(
    ("used_gib", "load_pct", "is_busy"), [(0.6, 0, False), (40, 0, True), (0.6, 90, True)]
)
def test_memory_or_load_show_a_user_that_a_container_hides(monkeypatch, used_gib, load_pct, is_busy):
    answers = {
        "nvmlInit": None,
        "nvmlDeviceGetHandleByIndex": 0,
        "nvmlDeviceGetComputeRunningProcesses": [],
        "nvmlDeviceGetMemoryInfo": SimpleNamespace(used=used_gib * 2**30, total=80 * 2**30),
        "nvmlDeviceGetUtilizationRates": SimpleNamespace(gpu=load_pct),
    }
    for name, answer in answers.items():
        monkeypatch.setattr(pynvml, name, lambda *_, answer=answer: answer)
    assert bool(Gpus("0").sign_of_use()) == is_busy


def test_a_stranger_is_told_by_descent_or_else_by_coming_late():
    assert stranger_among({5, 6}, ours={5}, when_ready={5, 6}) == 6
    assert stranger_among({5, 6}, ours={5, 6}, when_ready={5}) is None
    assert stranger_among({50, 60}, ours={5}, when_ready={50, 60}) is None
    assert stranger_among({50, 60}, ours={5}, when_ready={50}) == 60
