"""Kills the driver, a worker or an engine at seeded moments. After `resume`, each cell is there once."""

import random
import time
from contextlib import suppress

import psutil
import pytest
from helpers import alive, eventually, fake_vllm, worker_of

LENGTHS = [16, 32, 48, 64, 80, 96, 112, 128]
TTFT_MS, TPOT_MS = 200, 20


def victim(kind, project, driver):
    if kind == "driver":
        return psutil.Process(driver.pid)
    engine_pid = project.engines()[-1]["pids"][0]
    return worker_of(engine_pid) if kind == "worker" else psutil.Process(engine_pid)


def requests_seen(project):
    return sum(len(engine["requests"]) for engine in project.engines())


@pytest.mark.parametrize(("seed", "start"), [pytest.param(0, "plain", marks=pytest.mark.long), (1, "fork")])
def test_whatever_is_killed_each_cell_ends_up_measured_once(project, seed, start):
    draw = random.Random(seed)
    backend = fake_vllm(trace=str(project.trace), ttft_ms=TTFT_MS, tpot_ms=TPOT_MS)
    project.write_sweep({"fake": backend}, {"input_len": LENGTHS}, start=start)
    driver = project.start(*project.sweep, "ray.gpus=1")
    rays = []
    try:
        for kind in draw.sample(["engine", "worker", "driver", "driver"], 4):
            # A cell has twelve requests, so no cell is struck twice, which would rightly fail it.
            due = requests_seen(project) + draw.randint(14, 20)
            eventually(lambda due=due: requests_seen(project) >= due)
            time.sleep(draw.uniform(0, 0.3))
            rays += psutil.Process(driver.pid).children(recursive=True)
            victim(kind, project, driver).kill()
            if kind == "driver":
                driver.wait()
                # The old worker sends requests until Ray notices.
                eventually(lambda: not alive(project.engines()[-1]["pids"][0]))
                driver = project.start("resume")
        assert driver.wait(240) == 0, driver.stderr.read()
        project.assert_whole(["ok"] * len(LENGTHS))
    finally:
        driver.kill()
        for process in rays:  # some of Ray's own wait a minute for their head before they give up
            with suppress(psutil.NoSuchProcess):
                process.kill()

    for row, length in zip(project.export(), LENGTHS, strict=True):
        assert (row["mean_input_tokens"], row["launches"], row["completed"], row["failed"]) == (
            length,
            1,
            8,
            0,
        )
        assert TTFT_MS <= row["mean_ttft_ms"] < 2 * TTFT_MS
        assert row["mean_e2el_ms"] == pytest.approx(TTFT_MS + 7 * TPOT_MS, rel=0.3)
