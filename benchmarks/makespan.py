"""A sweep's length against its lower bound: with Ray and a fake engine, or simulated with the real driver."""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from msgspec.structs import replace

from orchestrator.analysis.planned import planned_result
from orchestrator.cluster.devices import Node
from orchestrator.config.catalog import Catalog
from orchestrator.records.plan import Cell, Plan, Setup
from orchestrator.records.result import CellResult
from orchestrator.records.sweep import SweepResults
from orchestrator.store.journal import Journal
from orchestrator.store.location import writable_store
from orchestrator.workflows.planning import plan_for

TESTS = Path(__file__).parent.parent / "tests"
FAKE_ENGINE = TESTS / "fakes/fake_engine.py"
ROUNDS = 3


def make_sweep(folder: Path, launches: int, cells: int, gpus: int, scale: float) -> tuple[list[str], Plan]:
    """A start takes 55 to 155 s and a round 2 to 14 s, as on an H200, times `scale`."""
    draw, backends = random.Random(0), {}
    for number in range(launches):
        flags = {"start-s": scale * draw.uniform(55, 155), "tpot-ms": scale * draw.uniform(500, 1000)}
        flags["ttft-ms"] = flags["tpot-ms"]
        words = [word for name, value in flags.items() for word in (f"--{name}", round(value, 2))]
        command = [sys.executable, "-S", str(FAKE_ENGINE), "--port", "{port}", "--no-metrics", *words]
        backends[f"b{number}"] = {"kind": "command", "command": command}
    grid = {"model": ["smollm2-135m"], "backend": list(backends), "output_len": [4, 6, 8, 10, 12, 14]}
    grid["input_len"] = list(range(32, 32 + cells // 6))
    sweep = {"grid": grid, "backends": backends, "workload": {"requests": 1}, "rounds": ROUNDS}
    (folder / "sweep").mkdir(exist_ok=True)
    (folder / "sweep/many.yaml").write_text(json.dumps(sweep | {"compare": {"base": None}}))
    overrides = ["+sweep=many", f"ray.gpus={gpus}", f"output_dir={folder}/runs"]
    return overrides, plan_for(overrides, Catalog(folder))


def flag(setup: Setup, name: str) -> float:
    return setup.backend.command[setup.backend.command.index(name) + 1]


def cell_s(cell: Cell) -> float:
    return (1 + ROUNDS) * cell.workload.output_len * flag(cell.setup, "--tpot-ms") / 1000


def lower_bound_s(plan: Plan, gpus: int) -> float:
    """All the work, evenly shared. Every launch starts once, and every GPU that helps pays for a start."""
    starts_s = [flag(group.setup, "--start-s") for group in plan.groups]
    further_starts_s = max(0, gpus - len(starts_s)) * min(starts_s)
    return (sum(starts_s) + further_starts_s + sum(map(cell_s, plan.cells))) / gpus


def last_night(plan: Plan) -> list[CellResult]:
    """The true times, each off by 5% as between two nights."""
    draw = random.Random(1)
    return [
        replace(
            planned_result(cell),
            cell_s=cell_s(cell) * draw.gauss(1, 0.05),
            startup_s=flag(cell.setup, "--start-s") * draw.gauss(1, 0.05),
        )
        for cell in plan.cells
    ]


def simulate(plan: Plan, gpus: int, earlier: list[CellResult]) -> tuple[float, int, float]:
    """The makespan, the launches, and the driver's CPU time."""
    from simulated_pool import SimulatedPool, Simulation

    nodes = [Node(str(number), "node", 64, 8) for number in range(gpus // 8)]
    pool = SimulatedPool(nodes, lambda launch: flag(launch.setup, "--start-s"), cell_s)
    started_s = time.process_time()
    assert Simulation(plan, pool, earlier).run().ledger.is_done
    return pool.now_s, len(pool.started), time.process_time() - started_s


def simulated_table(folder: Path, most_gpus: int) -> None:
    print(
        "| GPUs | Launches x cells | History | Launched | Makespan, s | Against the bound | Driver's CPU, s |"
    )
    print("|---" * 7 + "|")
    for gpus, launches, cells in ((64, 192, 6), (64, 96, 18), (64, 10, 240), (1000, 3000, 6)):
        if gpus > most_gpus:
            break
        plan = make_sweep(folder, launches, cells, gpus, scale=1)[1]
        for history in (True, False) if gpus < 1000 else (True,):
            taken_s, launched, cpu_s = simulate(plan, gpus, last_night(plan) if history else [])
            figures = (
                f"{launched:,} | {taken_s:,.0f} | {taken_s / lower_bound_s(plan, gpus):.2f} | {cpu_s:.1f}"
            )
            print(
                f"| {gpus:,} | {launches:,} x {cells} | {'yes' if history else 'no'} | {figures} |",
                flush=True,
            )


def with_ray(folder: Path, scale: float, gpus: int = 64) -> None:
    from orchestrator.store.tracking import Tracker

    overrides, plan = make_sweep(folder, 3 * gpus, 6, gpus, scale)
    tracker = Tracker(writable_store(plan.config.output_dir), create=True)
    tracker.end_sweep(
        tracker.start_sweep("0", plan.config.name, [], 0), "FINISHED", SweepResults(last_night(plan))
    )
    command = [sys.executable, "-m", "orchestrator", "--config-dir", str(folder), *overrides]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as sweep:
        began_s = next(time.time() for line in sweep.stderr if " cells in " in line)  # Ray is up
        sweep.stderr.read()
    (journal,) = Journal.all_in(folder / "runs")
    entries = [entry.measurement for entry in journal.entries()]
    taken_s, bound_s = max(entry.finished_s for entry in entries) - began_s, lower_bound_s(plan, gpus)
    print(f"{sum(entry.status == 'ok' for entry in entries)} of {len(plan.cells)} cells ok")
    print(
        f"{taken_s:.0f} s against a bound of {bound_s:.0f} s: {taken_s / bound_s:.2f}. {journal.gpu_time()}"
    )


if __name__ == "__main__":
    sys.path.append(str(TESTS))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--ray", metavar="SCALE", type=float, help="run 64 logical GPUs, at this scale of time"
    )
    parser.add_argument("--most-gpus", type=int, default=1000, help="in the simulation")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        if arguments.ray:
            with_ray(Path(name), arguments.ray)
        else:
            simulated_table(Path(name), arguments.most_gpus)
