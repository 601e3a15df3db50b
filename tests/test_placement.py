from collections import Counter

import pytest
from msgspec.structs import replace

from orchestrator.analysis.planned import planned_result
from orchestrator.cluster.devices import Devices, Node
from orchestrator.cluster.placement import Placer
from orchestrator.config.catalog import Catalog
from orchestrator.config.compose import compose, override
from orchestrator.plan.estimates import Estimates
from orchestrator.plan.next_work import in_order
from orchestrator.plan.splitting import Backlog, split
from orchestrator.records.plan import Hardware
from orchestrator.workflows import planning


def plan_of(widths, *overrides, backend=None):
    backend = backend or {"kind": "command", "command": "serve {port}"}
    backends = {f"b{n}": backend | ({} if gpus is None else {"gpus": gpus}) for n, gpus in enumerate(widths)}
    grid = ["model=qwen2.5-7b", override("backends", backends), override("grid.backend", list(backends))]
    return planning.plan_of(
        compose([*grid, "compare.base=null", *overrides], Catalog()), Catalog(), Hardware(True)
    )


def placed(plan, nodes, running=0, preferred=None, others=None, unfit=()):
    """The first `running` launches are placed beforehand, and not reported."""
    devices = Devices({}, preferred or {})
    devices.choose(plan.groups, nodes)
    placer = Placer(plan, devices, nodes, others or {}, unfit)
    assert len(list(placer.place(plan.groups[:running]))) == running
    return [(slot.node.id, slot.gpus, slot.cores) for _, slot in placer.place(plan.groups[running:])]


def test_cores_are_reserved_but_never_keep_a_gpu_idle():
    assert placed(plan_of([2, 1, 1, 1]), [Node("a", "", 64, 4)]) == [("a", 2, 8), ("a", 1, 4), ("a", 1, 4)]
    assert placed(plan_of([1, 1, 1]), [Node("a", "", 2, 3)]) == [("a", 1, 0.666)] * 3


def test_a_launch_without_a_gpu_has_its_node_to_itself():
    nodes = [Node("a", "", 8, 2)]
    assert placed(plan_of([0, 0, 1]), nodes) == [("a", 0, 8)]
    assert placed(plan_of([1, 0]), nodes) == [("a", 1, 4)]


def test_an_endpoint_is_measured_by_one_worker_at_a_time():
    plan = plan_of([None, None], backend={"kind": "endpoint", "url": "http://x"})
    assert len(placed(plan, [Node("a", "", 8, 0), Node("b", "", 8, 0)])) == 1


def test_narrow_launches_leave_the_gpus_that_a_wide_one_waits_for_and_no_more():
    assert placed(plan_of([1, 4, 1, 1]), [Node("a", "", 16, 4)], running=1) == []
    assert placed(plan_of([4, 4, 1, 1, 1]), [Node("a", "", 24, 6)], running=1) == [("a", 1, 4)] * 2


def test_gpus_of_other_jobs_and_nodes_that_cannot_install_are_passed_over():
    nodes = [Node("a", "", 8, 2), Node("b", "", 8, 2)]
    assert [node for node, *_ in placed(plan_of([1] * 4), nodes, others={"a": 1})] == ["a", "b", "b"]
    assert [node for node, *_ in placed(plan_of([1, 1]), nodes, unfit={("a", 0)})] == ["b", "b"]


MIXED = [
    Node("small", "", 8, 2, ("NVIDIA A100-SXM4-40GB",)),
    Node("large", "", 4, 1, ("NVIDIA A100-SXM4-80GB",)),
]


@pytest.mark.parametrize(
    ("overrides", "preferred", "nodes"),
    [
        ([], None, {"small"}),
        (["gpu_type=A100"], None, {"small"}),
        (["gpu_type=a100-80gb"], None, {"large"}),
        ([], {"any gpu": "NVIDIA A100-SXM4-80GB"}, {"large"}),
        (["gpu_type=[a100-40gb,a100-80gb]"], None, {"small", "large"}),
    ],
)
def test_cells_that_ask_alike_get_one_kind_of_card(overrides, preferred, nodes):
    assert {node for node, *_ in placed(plan_of([1] * 3, *overrides), MIXED, preferred=preferred)} == nodes


def test_a_type_that_no_node_has_is_named_beside_those_there_are():
    problem = Devices({}, {}).why_nowhere(plan_of([1], "gpu_type=a10").groups[0], MIXED)
    assert "needs 1 x a10, but the nodes have 1 x NVIDIA A100-SXM4-80GB; 2 x" in problem


def timed(plan, cell_s):
    rows = [replace(planned_result(cell), cell_s=cell_s(cell), startup_s=60) for cell in plan.cells]
    return Estimates(plan, rows)


def test_what_took_longest_last_time_goes_first_but_after_wider_launches():
    plan = plan_of([1, 1, 2])
    estimates = timed(plan, lambda cell: [10, 500, 5][cell.index])
    assert [launch.group for launch in in_order(list(plan.groups), estimates)] == [2, 1, 0]


@pytest.mark.parametrize(
    ("cell_s", "idle", "is_compared", "pieces"),
    [(100, 2, False, [4, 4]), (100, 99, False, [1] * 11), (4, 8, False, []), (100, 8, True, [])],
)
def test_a_launch_is_split_only_into_pieces_that_are_worth_a_start(cell_s, idle, is_compared, pieces):
    plan = plan_of([1], f"grid.input_len={list(range(1, 13))}")
    backlog = Backlog(replace(plan.groups[0], is_compared=is_compared), 60, "GPU")
    found = split([backlog], Counter(GPU=idle), timed(plan, lambda _: cell_s))
    assert [len(piece.cells) for piece in found.get(0, [])] == pieces


def test_no_launch_is_split_while_the_sweep_waits_for_another_anyway():
    plan = plan_of([1, 1], "grid.input_len=[1,2,3,4]")
    backlogs = [Backlog(launch, 60, "GPU") for launch in plan.groups]
    assert split(backlogs, Counter(GPU=1), timed(plan, lambda _: 100)) == {}
