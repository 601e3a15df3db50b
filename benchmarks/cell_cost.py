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
FEW = 10


def run(cells: int) -> tuple[float, float, float, dict[int, float]]:
    """The seconds of the command, with its GPU held, and of a resume; and the driver's MB by cells done."""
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
        taken_s, spent = time.monotonic() - started_s, Journal.all_in(Path(folder))[0].gpu_time()
        started_s = time.monotonic()
        subprocess.run(
            [*command[:3], "resume", "latest", f"output_dir={folder}"], capture_output=True, check=True
        )
    held_s = spent.warmup_s + spent.measuring_s + spent.idle_s
    return taken_s, held_s, time.monotonic() - started_s, memory_mb


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, nargs="+", default=[1000, 10_000], help="multiples of 100")
    sizes = parser.parse_args().cells
    few_s, _, resume_s, _ = run(FEW)
    print(f"{FEW} cells: {few_s:.1f} s; resume {resume_s:.1f} s.", flush=True)
    for cells in sizes:
        all_s, held_s, resume_s, memory_mb = run(cells)
        print(f"{cells:,} cells: {all_s:.0f} s, {all_s / few_s:.1f} times as long; resume {resume_s:.1f} s.")
        print(
            f"  Each: {1e3 * (all_s - few_s) / (cells - FEW):.0f} ms, {1e3 * held_s / cells:.0f} ms "
            f"with the GPU held."
        )
        print(
            "  The driver's MB, by cells done:",
            ", ".join(f"{n:,}: {mb:.0f}" for n, mb in memory_mb.items()),
            flush=True,
        )
