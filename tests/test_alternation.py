"""Engines that are up together take their rounds in turn, and only where that changes nothing."""

import sys
import time
from itertools import groupby

import psutil
import pytest
from helpers import eventually, fake_command, fake_vllm

from orchestrator.worker.process import GuardedProcess

LENIENT = {"metrics": ["output_throughput"], "thresholds_pct": {"output_throughput": 99}}


def turns(project):
    """Which engine served each round, in order."""
    requests = [
        (request["received_s"], number)
        for number, engine in enumerate(project.engines())
        for request in engine["requests"]
        if request["max_tokens"] == 8
    ]
    return [number for _, number in sorted(requests)]


def test_rounds_alternate_and_equally_often(project):
    backends = {name: fake_command("--trace", project.trace, "--no-metrics") for name in ("a", "b")}
    project.write_sweep(
        backends, {"input_len": [16, 32]}, {"requests": 1}, launches=1, rounds="auto", compare=LENIENT
    )
    project.run()
    assert [len(list(run)) for _, run in groupby(turns(project))][:5] == [1, 2, 2, 2, 2]  # A B B A A
    assert {(row["alternation"], row["rounds"]) for row in project.export()} == {("rounds", 32)}


@pytest.mark.parametrize(
    ("kind", "overrides", "is_together"),
    [
        ("vllm", ["kv_budget=1GiB"], True),
        ("vllm", ["kv_budget=1GiB", "alternate_rounds=false"], False),
        ("vllm", ["kv_budget=1GiB", "ray.gpus=1"], False),
        ("vllm", [], False),  # it would size its cache by the free memory
        ("vllm", ["kv_budget=100000GiB"], False),  # there is no room for two
        ("command", [], False),  # it reports a cache, whose size is not ours to fix
    ],
)
def test_engines_are_up_together_only_where_that_changes_no_capacity(project, kind, overrides, is_together):
    backend = (
        fake_vllm(trace=str(project.trace)) if kind == "vllm" else fake_command("--trace", project.trace)
    )
    project.write_sweep({"a": backend, "b": backend}, workload={"requests": 1}, launches=1, compare=LENIENT)
    project.run(*overrides)
    assert (len(list(groupby(turns(project)))) > 2) == is_together
    assert [row["alternation"] for row in project.export()] == ["rounds" if is_together else None] * 2


def test_a_side_that_crashes_leaves_the_other_whole(project):
    backends = {"a": fake_command("--no-metrics"), "b": fake_command("--no-metrics", "--crash-at", 16)}
    project.write_sweep(backends, {"input_len": [16, 32]}, launches=1, compare=LENIENT)
    project.run(code=3)
    assert [row["status"] for row in project.export()] == ["ok", "ok", "failed", "ok"]


def test_a_paused_engine_uses_no_processor_and_goes_on_afterwards():
    spin = [sys.executable, "-c", "print('up', flush=True)\nwhile True: pass"]
    with GuardedProcess(spin, {}, None, 0) as process:
        eventually(lambda: "up" in process.log())
        (engine,) = (found for found in map(psutil.Process, process.descendants()) if not found.children())

        def spent_s():
            before = engine.cpu_times().user
            time.sleep(0.3)
            return engine.cpu_times().user - before

        with process.paused():
            assert spent_s() <= 0.01
        eventually(lambda: spent_s() > 0.01, 10)


def test_a_side_that_cannot_start_beside_the_other_starts_after_it(project):
    backend = fake_command("--no-metrics")
    backend["command"] = ["flock", "--nonblock", str(project.folder / "lock"), *backend["command"]]
    project.write_sweep({"a": backend, "b": backend}, launches=1, compare=LENIENT)
    project.run()
    assert [(row["status"], row["alternation"]) for row in project.export()] == [("ok", None)] * 2
