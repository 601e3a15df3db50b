"""A sweep launches until its question is answered, or its budget is spent."""

import pytest
from helpers import fake_vllm

from orchestrator.config.catalog import Catalog
from orchestrator.config.compose import compose
from orchestrator.plan.measured import Measured
from orchestrator.plan.next_work import missing_repeats, next_work
from orchestrator.records.plan import Hardware
from orchestrator.workflows.planning import plan_of

COMPRESSION, BACKENDS = ("backend=vllm", "compression=1,2"), ("backend=vllm@1,vllm@2",)


def launches_until_it_stops(overrides, speed_of, launch_s=100):
    plan = plan_of(compose(["model=qwen2.5-7b", *overrides], Catalog()), Catalog(), Hardware(has_gpu=True))
    measured = Measured()
    while work := next_work(plan, measured, missing_repeats(plan, measured)):
        launch = work[0]
        (cell,) = launch.cells
        figures = {"output_throughput": speed_of(cell.index, launch.repeat)}
        measured.figures.setdefault(cell.index, {})[launch.repeat] = figures
        spent_s = measured.spent_s.setdefault(launch.family, {})
        spent_s[launch.repeat] = spent_s.get(launch.repeat, 0) + launch_s
    return [measured.launches(cell.index) for cell in plan.cells]


def noisy(cell, repeat):
    return 100 + 30 * ((cell + repeat) % 2)


@pytest.mark.parametrize(
    ("overrides", "speed_of", "launches"),
    [
        (COMPRESSION, lambda cell, _: (100, 130)[cell], 3),  # it pays
        (COMPRESSION, lambda cell, _: (100, 80)[cell], 2),  # a gain is ruled out
        ((*COMPRESSION, "compare.compression=false"), noisy, 1),
        (COMPRESSION, noisy, 18),  # an hour
        ((*COMPRESSION, "compare.budget_s=300"), noisy, 1),
        ((*BACKENDS, "compare.budget_s=300"), noisy, 3),
        ((*BACKENDS, "compare.budget_s=null"), noisy, 30),
    ],
)
def test_both_sides_get_as_many_launches_as_the_question_and_the_budget_allow(overrides, speed_of, launches):
    assert launches_until_it_stops(overrides, speed_of) == [launches] * 2


def test_a_sweep_settles_its_compression_and_the_next_one_knows_the_noise(project):
    compare = {"thresholds_pct": {"output_throughput": 50}}
    backends = {"fake": fake_vllm(tpot_ms=20)}
    project.write_sweep(backends, {"compression": [1, 2]}, compare=compare, kv_budget="1GiB", rounds=1)
    assert "It does not pay" in project.run().stdout
    assert [(row["launches"], row["alternation"], row["earlier_noise"]) for row in project.export()] == [
        (2, "rounds", {})
    ] * 2
    project.run("launches=1")
    for row in project.export():
        assert row["earlier_noise"][row["hardware"]]["output_throughput"][1] == 1
