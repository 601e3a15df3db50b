"""Nothing is measured on a GPU that something else is using."""

from types import SimpleNamespace

import pynvml
import pytest
from helpers import eventually, fake_command, fake_vllm, finish, give_gpus

from orchestrator.worker.claims import other_process_among
from orchestrator.worker.gpus import Gpus


def test_two_sweeps_at_once_share_neither_a_gpu_nor_a_port(project):
    project.write_sweep({"fake": fake_vllm(trace=str(project.trace), await_peers=2)})
    for sweep in [project.start(*project.sweep, "ray.gpus=2") for _ in range(2)]:
        finish(sweep)
    engines = project.engines()  # each waited for the other before it served
    assert len({engine["env"]["CUDA_VISIBLE_DEVICES"] for engine in engines}) == 2
    assert len({engine["args"]["port"] for engine in engines}) == 2


def l4(*pids):
    return {"name": "NVIDIA L4", "pids": pids}


def test_a_sweep_keeps_to_its_gpu_type_avoids_a_busy_card_and_leaves_one_that_gets_busy(project):
    cards = {"a": {"name": "NVIDIA L40S"}, "b": l4(1), "c": l4()}
    give_gpus(project, **cards)
    backends = {"fake": fake_vllm(trace=str(project.trace), hold_at=64)}
    project.write_sweep(backends, {"input_len": [32, 64], "gpu_type": ["L4"]})
    (project.trace / "hold").touch()
    sweep = project.start(*project.sweep, "ray.gpus=3")
    eventually(lambda: project.lengths_measured() == [[32, 64]])
    give_gpus(project, **cards | {"b": l4(), "c": l4(2)})
    (project.trace / "hold").unlink()
    finish(sweep)
    assert [engine["env"]["CUDA_VISIBLE_DEVICES"][-1] for engine in project.engines()] == ["c", "b"]
    rows = project.export()
    assert [(r["gpu_type"], r["hardware"], r["retries"]) for r in rows] == [
        ("l4", "1 x NVIDIA L4", n) for n in (0, 1)
    ]
    assert "the GPU was shared: process 2" in rows[1]["note"]


def test_a_wide_launch_that_waits_for_a_busy_card_leaves_the_free_one_to_others(project):
    give_gpus(project, a=l4(1), b=l4())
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
    assert other_process_among({5, 6}, ours={5}, when_ready={5, 6}) == 6
    assert other_process_among({5, 6}, ours={5, 6}, when_ready={5}) is None
    assert other_process_among({50, 60}, ours={5}, when_ready={50, 60}) is None
    assert other_process_among({50, 60}, ours={5}, when_ready={50}) == 60
