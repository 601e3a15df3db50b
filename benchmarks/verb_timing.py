"""Times the verbs that start no engine, beside the import of MLflow, which reading results costs."""

import argparse
import subprocess
import sys
import tempfile
import time

from orchestrator.analysis.policy import DEFAULT_METRICS
from orchestrator.config.catalog import Catalog
from orchestrator.config.compose import compose
from orchestrator.plan.grid import make_plan
from orchestrator.plan.records import Hardware
from orchestrator.results.fields import MEASURES, cell_params, planned_row
from orchestrator.results.store import PRIVATE_MLFLOW, locate_store
from orchestrator.results.tracking import Stored, Tracker


def grid(cells: int) -> list[str]:
    axes = {
        "input_len": range(100, 100 + min(cells // 2, 50)),
        "output_len": range(1, 1 + max(1, cells // 100)),
    }
    overrides = [f"grid.{axis}={list(values)}" for axis, values in axes.items()]
    return ["model=qwen2.5-7b", "backend=vllm", "compression=1,2", "assume_gpu=h100", *overrides]


def store(folder: str, sweeps: int, cells: int) -> None:
    """Made-up figures, through the real MLflow code."""
    tracker = Tracker(locate_store(folder), create=True)
    plan = make_plan(compose(grid(cells), Catalog()), Catalog(), Hardware(has_gpu=True))
    figures = {
        "status": "ok",
        "per_launch": {metric: [99.0, 100.0, 101.0] for metric in DEFAULT_METRICS[:-1]},
    }
    rows = [planned_row(cell) | dict.fromkeys(MEASURES, 100.0) | figures for cell in plan.cells]
    for sweep_id in map(str, range(sweeps)):
        parent_id = tracker.start_sweep(sweep_id, "timing", rows, {})
        for cell, row in zip(plan.cells, rows, strict=True):
            run_id = tracker.start_cell(parent_id, sweep_id, cell.index, cell.name, cell_params(cell))
            tracker.finish_cell(run_id, cell_params(cell), row, [], {})
        tracker.end_sweep(parent_id, "FINISHED", Stored(rows))


def seconds(*arguments: str, code: int = 0) -> float:
    times_s = []
    for _ in range(3):
        started_s = time.monotonic()
        done = subprocess.run([sys.executable, *arguments], capture_output=True, check=False)
        times_s.append(time.monotonic() - started_s)
        if done.returncode != code:
            sys.exit(done.stderr.decode())
    return sorted(times_s)[1]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, default=1000, help="of each of two stored sweeps")
    cells = parser.parse_args().cells
    reference_s = seconds(
        "-c", f"import os; os.environ.update({PRIVATE_MLFLOW}); from mlflow import MlflowClient"
    )
    print(f"| Command | s | Against importing MLflow ({reference_s:.1f} s) |\n|---|---|---|")

    def report(label: str, *arguments: str, code: int = 0) -> None:
        taken_s = seconds("-m", "orchestrator", *arguments, code=code)
        print(f"| {label} | {taken_s:.1f} | {taken_s / reference_s:.2f} |", flush=True)

    report("`--help`", "--help")
    report("A misspelt key", "+sweep=long_context", "round=1", code=2)
    for size in (10, 10_000):
        report(f"`plan`, {size:,} cells", "plan", *grid(size))
    with tempfile.TemporaryDirectory() as folder:
        store(folder, sweeps=2, cells=cells)
        for verb in (["list"], ["export", "latest"], ["compare", "previous", "latest"], ["history"]):
            report(f"`{' '.join(verb)}`, two sweeps of {cells:,} cells", *verb, f"output_dir={folder}")
