"""How often each way of comparing raises a false alarm, and how often it catches a 5% loss, in simulation."""

import argparse
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from statistics import fmean

import numpy as np
from simulated_sweeps import Machine, plan_with, simulate

from orchestrator.analysis.curves import compression_curves
from orchestrator.analysis.history import histories
from orchestrator.analysis.judge import compare
from orchestrator.analysis.pairing import pair_up
from orchestrator.analysis.policy import policy_for
from orchestrator.plan.grid import only_cells
from orchestrator.records.sweep import Sweep
from orchestrator.workflows.suspects import suspects

# 24 cells a side, in 4 launch groups.
LARGE = ("model=qwen2.5-3b,qwen2.5-7b,qwen3-8b,llama-3.1-8b", "grid.input_len=1,2,3,4,5,6")
SINGLE = ("model=qwen2.5-3b", "grid.input_len=1")
LOSS = 0.95
MAX_LAUNCHES = 30  # by default, and so in a night's check
POLICY = policy_for(plan_with(*SINGLE, "backend=vllm").config.compare)
# Each of these gives (cell, judgement) for all that it finds. `slowed` picks cells by model and length.


def changes_in(cells, slowed, factor=LOSS):
    return {cell.index: factor for cell in cells if (cell.model.name, cell.workload.input_len) in slowed}


def found_in(compared):
    return [(pair.cell, judgement) for pair in compared for judgement in pair.judgements]


def ab_sweep(grid, machine, random, slowed, launches, question="changes", kept=None):
    settings = f"compare.max_launches={max(3, launches)}", f"compare.question={question}"
    plan = plan_with(*grid, "backend=vllm@1,vllm@2", *settings)
    if kept:
        cells = {cell.index for cell in plan.cells if (cell.model.name, cell.workload.input_len) in kept}
        plan = only_cells(plan, cells, "not suspected")
    results = simulate(plan, machine, random, changes_in([plan.cells[new] for _, new in plan.pairs], slowed))
    return found_in(compare([(results[base], results[new]) for base, new in plan.pairs], POLICY))


def answer(grid, machine, random, slowed, launches):
    """The question is whether it pays, so the change is a gain."""
    plan = plan_with(*grid, "backend=vllm", "compression=1,2", f"compare.max_launches={max(3, launches)}")
    compressed = [plan.cells[index] for _, index in plan.compression_pairs]
    results = simulate(plan, machine, random, changes_in(compressed, slowed, 1 / LOSS))
    return [
        (point.new, point.judgement)
        for curve in compression_curves(results, POLICY)
        for point in curve.points
    ]


def two_sweeps(grid, machine, random, slowed, launches):
    plan = plan_with(*grid, "backend=vllm", f"launches={launches}")
    base = simulate(plan, machine, random, {}, "base")
    new = simulate(plan, machine, random, changes_in(plan.cells, slowed), "new")
    return compare(pair_up(base, new), POLICY)


def stored(*case):
    return found_in(two_sweeps(*case))


def nightly(grid, machine, random, slowed, launches):
    """What looks worse than the baseline is launched again, in turn with the baseline's version."""
    compared = two_sweeps(grid, machine, random, slowed, launches)
    suspected = [pair.cell for pairs in suspects(compared).values() for pair in pairs]
    kept = {(one.model, other.input_len) for one in suspected for other in suspected}
    found = ab_sweep(grid, machine, random, slowed, MAX_LAUNCHES, "regressions", kept) if kept else []
    return [(cell, judgement) for cell, judgement in found if judgement.verdict != "improved"]


def history(grid, machine, random, slowed, launches):
    """So many sweeps of one launch before the loss, and as many after it."""
    plan = plan_with(*grid, "backend=vllm", "launches=1")
    sweeps = []
    for number in range(2 * launches):
        changes = changes_in(plan.cells, slowed) if number >= launches else {}
        sweep = Sweep(
            id=str(number),
            name="",
            started="",
            status="finished",
            cells=0,
            backends=[],
            accepted=None,
            run_id="",
            format_version=1,
            purpose="sweep",
        )
        sweeps.append((sweep, simulate(plan, machine, random, changes, sweep.id)))
    return [
        (series.newest.result, change) for series in histories(sweeps, POLICY) for change in series.changes
    ]


WAYS = {
    "A/B": ab_sweep,
    "The answer": answer,
    "`compare`": stored,
    "`nightly`": nightly,
    "`history`": history,
}


def false_alarms(sweeps, way, grid, machine, launches) -> float:
    random = np.random.default_rng(0)
    runs = (way(grid, machine, random, set(), launches) for _ in range(sweeps))
    return fmean(any(found.verdict in ("regressed", "improved") for _, found in run) for run in runs)


def caught(sweeps, way, grid, machine, launches, lengths=(1,)) -> float:
    random, slowed = np.random.default_rng(1), {("qwen2.5-3b", length) for length in lengths}
    wanted = "improved" if way is answer else "regressed"
    runs = (way(grid, machine, random, slowed, launches) for _ in range(sweeps))
    return fmean(
        any(found.verdict == wanted and (cell.model, cell.input_len) in slowed for cell, found in run)
        for run in runs
    )


ALARM_CASES = {
    "0.5%, 3": (LARGE, Machine(0.005), 3),
    "1.3%, 5": (LARGE, Machine(0.013), 5),
    "5%, 1": (LARGE, Machine(0.05), 1),
    "5%, 2": (LARGE, Machine(0.05), 2),
    "5%, 8": (LARGE, Machine(0.05), 8),
    "20%, 5": (LARGE, Machine(0.2), 5),
    "5% heavy tails, 1": (LARGE, Machine(0.05, "heavy tails"), 1),
    "5% heavy tails, 5": (LARGE, Machine(0.05, "heavy tails"), 5),
    "5% uneven, 5": (LARGE, Machine(0.05, "uneven"), 5),
    "5% drift, 8": (LARGE, Machine(0.05, "drift"), 8),
    "5%, 1, one cell": (SINGLE, Machine(0.05), 1),
    "20%, 30, one cell": (SINGLE, Machine(0.2), 30),
}
LOSS_CASES = {
    "1.3%, 5": (LARGE, Machine(0.013), 5),
    "1.3%, 5, a whole launch": (LARGE, Machine(0.013), 5, range(1, 7)),
    "1.3%, 5, one cell": (SINGLE, Machine(0.013), 5),
    "1.3%, 12, one cell": (SINGLE, Machine(0.013), 12),
    "4%, 30": (LARGE, Machine(0.04), 30),
}


def row(rate, sweeps, ways, name, case) -> str:
    return "| " + " | ".join([name, *(f"{rate(sweeps, WAYS[way], *case):.1%}" for way in ways)]) + " |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--sweeps", type=int, default=1000, help="for each false alarm rate; a fifth for a loss"
    )
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=list(WAYS))
    arguments = parser.parse_args()
    tables = [("False alarms", false_alarms, arguments.sweeps, ALARM_CASES)]
    tables.append(("5% loss caught", caught, arguments.sweeps // 5, LOSS_CASES))
    with ProcessPoolExecutor() as pool:
        for title, rate, sweeps, cases in tables:
            print(f"\n| {title}: noise, launches a side | {' | '.join(arguments.ways)} |")
            print("|---" * (1 + len(arguments.ways)) + "|")
            for line in pool.map(partial(row, rate, sweeps, arguments.ways), cases, cases.values()):
                print(line, flush=True)
