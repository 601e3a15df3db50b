"""Times the verbs that start no engine, beside the import of MLflow, which writing results costs."""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import msgspec
from msgspec.structs import replace

from orchestrator.analysis.conclusions import with_conclusions
from orchestrator.analysis.planned import planned_result
from orchestrator.analysis.policy import DEFAULT_METRICS, policy_for
from orchestrator.config.catalog import Catalog
from orchestrator.records.result import CellResult
from orchestrator.records.sweep import SweepResults
from orchestrator.store.location import PRIVATE_MLFLOW, store_in
from orchestrator.store.tracking import Tracker
from orchestrator.workflows.planning import plan_for

SAVED = Path(__file__).parent.parent / "tests/recordings/vllm-bench-serve.json"
MODELS = "qwen2.5-3b,qwen2.5-7b,qwen2.5-vl-3b,llama-3.1-8b,deepseek-v2-lite"


def grid(cells: int) -> list[str]:
    small = ["model=qwen2.5-7b", "backend=vllm", "grid.input_len=512,1024,2048,4096,8192"]
    large = [f"model={MODELS}", "backend=vllm,sglang", f"grid.input_len={[32 << n for n in range(10)]}"]
    large += ["grid.concurrency=2,4,8,16,32", f"grid.output_len={list(range(64, 64 + cells // 1000))}"]
    return [*(small if cells == 10 else large), "compression=1,2", "kv_budget=8GiB", "assume_gpu=h100"]


def made_up(row: CellResult, draw: random.Random) -> CellResult:
    fits = min(1, row.kv_capacity_planned_tokens / row.kv_demand_tokens)
    speed = 4e5 * fits * (row.concurrency or 32) ** 0.7 / (row.input_len + 1000)
    values = dict.fromkeys(DEFAULT_METRICS[1:-2], 1e5 / speed) | {"output_throughput": speed}
    launches = {metric: [value * draw.gauss(1, 0.01) for _ in range(3)] for metric, value in values.items()}
    more = {"mean_e2el_ms": 1e6 / speed, "launches": 3, "preemptions": int(fits < 1)}
    return replace(row, **values, **more, status="ok", per_launch=launches)


def store_three_sweeps(folder: Path, cells: int) -> None:
    """Made-up figures. The verbs read only a sweep's results file, so these get no child runs."""
    tracker, draw = Tracker(store_in(folder), create=True), random.Random(0)
    plan = plan_for(grid(cells), Catalog())
    for sweep_id in "123":
        rows = [made_up(planned_result(cell), draw) for cell in plan.cells]
        stored = SweepResults(rows, compare=msgspec.to_builtins(plan.config.compare))
        stored = with_conclusions(stored, policy_for(plan.config.compare))
        tracker.end_sweep(tracker.start_sweep(sweep_id, "timing", [], cells), "FINISHED", stored)
    tracker.prepare_for_readers()


def write_result_files(folder: Path, cells: int) -> None:
    folder.mkdir()
    saved = json.loads(SAVED.read_text())
    for number in range(cells):
        (folder / f"{number}.json").write_text(json.dumps(saved | {"max_concurrency": 1 + number}))


def seconds(*arguments: str, repeats: int = 3) -> float:
    times_s = []
    for _ in range(repeats):
        started_s = time.monotonic()
        done = subprocess.run([sys.executable, *arguments], capture_output=True, check=False)
        times_s.append(time.monotonic() - started_s)
        if done.returncode not in (0, 1) or b"Traceback" in done.stderr:  # 1: a made-up figure is unsettled
            sys.exit(done.stderr.decode())
    return sorted(times_s)[repeats // 2]


def seconds_until_ui(where: str) -> float:
    started_s = time.monotonic()
    with subprocess.Popen(
        [sys.executable, "-m", "orchestrator", "ui", "--port=19322", where], stdout=subprocess.PIPE
    ) as ui:
        ui.stdout.readline()
        taken_s = time.monotonic() - started_s
        ui.terminate()
    return taken_s


def time_verbs(folder: Path, cells: int) -> dict[str, float]:
    command, where = ("-m", "orchestrator"), f"output_dir={folder}"
    write_result_files(folder / "files", cells)
    times_s = {"plan": seconds(*command, "plan", *grid(cells))}
    # First, so that the others find a child run for each cell in the store.
    times_s["import"] = seconds(*command, "import", str(folder / "files"), where, repeats=1)
    store_three_sweeps(folder, cells)
    verbs = {"list": [], "export": [], "compare": ["previous", "latest"], "history": ["--name=timing"]}
    for verb, words in (verbs | {"report": [f"--output={folder}/report.html"]}).items():
        times_s[verb] = seconds(*command, verb, *words, where)
    (folder / "mlflow.db").touch()
    times_s["list after a change"] = seconds(*command, "list", where, repeats=1)
    return times_s | {"ui": seconds_until_ui(where)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, nargs="+", default=[10, 1000, 10_000], help="10, or thousands")
    reference_s = seconds(
        "-c", f"import os; os.environ.update({PRIVATE_MLFLOW}); from mlflow import MlflowClient"
    )
    print(f"Importing MLflow: {reference_s:.1f} s. --help: {seconds('-m', 'orchestrator', '--help'):.2f} s.")
    for size in parser.parse_args().cells:
        with tempfile.TemporaryDirectory() as name:
            found = time_verbs(Path(name), size).items()
        print(
            f"{size:,} cells:",
            ", ".join(f"{verb} {s:.2f} s ({s / reference_s:.1f}x)" for verb, s in found),
            flush=True,
        )
