"""The sweep's loop, on a cluster whose time is made up."""

from collections import Counter

import pytest
from simulated_pool import SimulatedPool, Simulation
from test_placement import plan_of

from orchestrator.cluster.devices import Node
from orchestrator.errors import Stopped
from orchestrator.records.failure import Cause
from orchestrator.records.sweep import GpuTime


def cluster(*gpus, **faults):
    """A start takes 60 s, and a cell 100 s."""
    nodes = [Node(str(number), "node", 64, count) for number, count in enumerate(gpus)]
    return SimulatedPool(nodes, lambda _: 60, lambda _: 100, **faults)


def outcomes(simulation):
    return [(measurement.cell, measurement.status, is_lost) for measurement, is_lost in simulation.recorded]


def test_launches_fill_the_gpus_and_their_time_is_accounted_for():
    pool = cluster(2)
    simulation = Simulation(plan_of([1, 1, 1]), pool).run()
    assert sorted(outcomes(simulation)) == [(cell, "ok", False) for cell in range(3)]
    assert pool.now_s == 320
    assert simulation.gpu_time == GpuTime(startup_s=180, measuring_s=300, idle_s=160)


def test_compared_backends_alternate_on_one_slot_though_other_gpus_are_free():
    pool = cluster(1, 4)
    Simulation(plan_of([1, 1], "compare.base=auto", "launches=2"), pool).run()
    for repeat, order in enumerate([["b0", "b1"], ["b1", "b0"]]):
        first, second = (job for job in pool.started if job.launch.repeat == repeat)
        assert [job.launch.setup.backend_name for job in (first, second)] == order
        assert second.slot is first.slot


def test_a_long_launch_is_shared_out_once_its_cells_have_been_timed():
    pool = cluster(3)
    simulation = Simulation(plan_of([1], f"grid.input_len={list(range(1, 13))}"), pool).run()
    assert sorted(outcomes(simulation)) == [(cell, "ok", False) for cell in range(12)]
    assert len(pool.started) == 3
    assert pool.now_s == pytest.approx(620, abs=2)  # alone it would take 1,260


def test_a_lost_worker_costs_its_cell_one_more_attempt_which_goes_last():
    pool = cluster(1, is_lost_at=lambda cell: cell.index == 0)
    simulation = Simulation(plan_of([1], "grid.input_len=[1,2]"), pool).run()
    assert outcomes(simulation) == [(0, "failed", True), (1, "ok", False), (0, "failed", False)]
    assert simulation.recorded[-1][0].cause == Cause.WORKER_LOST
    assert not simulation.ledger.is_done  # so `resume` has it again


def test_a_launch_fails_only_when_no_node_can_install_it():
    pool = cluster(1, 1)
    pool.unfit = {("0", 0): "no wheel", ("0", 1): "no wheel", ("1", 1): "no wheel"}
    simulation = Simulation(plan_of([1, 1]), pool).run()
    assert outcomes(simulation) == [(1, "failed", False), (0, "ok", False)]
    assert [job.slot.node.id for job in pool.started] == ["1"]


def test_the_time_budget_stops_the_sweep_and_its_gpu_time_is_kept():
    simulation = Simulation(plan_of([1], "grid.input_len=[1,2]"), cluster(1))
    with pytest.raises(Stopped, match=r"timeouts\.sweep_s"):
        simulation.run(deadline_s=200)
    assert (outcomes(simulation), simulation.gpu_time.measuring_s) == ([(0, "ok", False)], 100)


def test_an_autoscaler_is_shown_one_demand_for_each_worker_that_could_be_busy():
    for overrides, demand in (
        ([], Counter({(1, None): 2})),
        (["compare.base=auto", "launches=1"], Counter()),
    ):
        pool = cluster(1)
        pool.can_grow = True
        Simulation(plan_of([1, 1, 1], *overrides), pool).run()
        assert (pool.demands[0], pool.demands[-1]) == (demand, Counter())


def test_a_launch_that_no_node_can_hold_is_waited_for_only_so_long():
    pool = cluster(1)
    with pytest.raises(Stopped, match="needs 4 GPU"):
        Simulation(plan_of([4], "timeouts.wait_s=500"), pool).run()
    assert pool.now_s == pytest.approx(500, abs=2)


def test_a_worker_that_answers_but_never_gets_on_is_ended_at_the_drivers_own_deadline():
    pool = SimulatedPool([Node("0", "node", 64, 1)], lambda _: 60, lambda _: 10**6)
    simulation = Simulation(plan_of([1], "timeouts.cell_s=1000"), pool).run()
    assert outcomes(simulation) == [(0, "failed", True), (0, "failed", False)]
    assert pool.now_s == pytest.approx(2 * (60 + 1000 + 600 + 120), abs=5)
