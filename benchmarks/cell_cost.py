"""Our own time for each cell, and the driver's memory, on a fake engine that answers at once."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from orchestrator.config.compose import override
from orchestrator.results.journal import Journal

FAKES = Path(__file__).parent.parent / "tests/fakes"


def run(cells: int) -> tuple[float, float, dict[int, float]]:
    """The whole command's time, the time its GPU was held, and the driver's MB by cells done."""
    backend = {"kind": "vllm", "python": sys.executable, "env": {"PYTHONPATH": str(FAKES)}}
    backend["args"] = {"ttft_ms": 0, "tpot_ms": 0}
    grid = {"input_len": range(16, 16 + min(cells, 100)), "burstiness": range(1, 1 + max(1, cells // 100))}
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "orchestrator", "model=smollm2-135m", "backend=fake", "rounds=1"]
        command += [
            override("backends.fake", backend),
            f"output_dir={folder}",
            "ray.gpus=1",
            "dummy_weights=true",
        ]
        command += [override(f"grid.{axis}", list(values)) for axis, values in grid.items()]
        command += ["workload.requests=1", "workload.output_len=2"]
        started_s, memory_mb = time.monotonic(), {}
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as sweep:
            for done, _ in enumerate((line for line in sweep.stderr if ": ok (" in line), 1):
                if done % max(1, cells // 4) == 0 or done == cells // 100:
                    memory_mb[done] = psutil.Process(sweep.pid).memory_info().rss / 1e6
        if sweep.returncode:
            sys.exit("the sweep failed")
        spent = Journal.all_in(Path(folder))[0].gpu_time()
    return time.monotonic() - started_s, spent.warmup_s + spent.measuring_s + spent.idle_s, memory_mb


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, default=10_000, help="a multiple of 100")
    cells = parser.parse_args().cells
    one_s = run(1)[0]
    all_s, held_s, memory_mb = run(cells)
    print(f"One cell: {one_s:.1f} s. {cells:,} cells: {all_s:.0f} s, {all_s / one_s:.1f} times as long.")
    print(
        f"Each cell: {1e3 * (all_s - one_s) / (cells - 1):.0f} ms, {1e3 * held_s / cells:.0f} ms "
        f"with the GPU held."
    )
    print(
        "The driver's MB, by cells done:", ", ".join(f"{done:,}: {mb:.0f}" for done, mb in memory_mb.items())
    )
