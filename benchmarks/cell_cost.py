"""Our own time for each cell, and the driver's memory, on a fake engine that answers at once."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from orchestrator.config.compose import override
from orchestrator.store.journal import Journal

FAKES = Path(__file__).parent.parent / "tests/fakes"
FEW = 10
COMMAND = [sys.executable, "-m", "orchestrator"]
INSTANT = {"kind": "vllm", "python": sys.executable, "env": {"PYTHONPATH": str(FAKES)}}
INSTANT["args"] = {"ttft_ms": 0, "tpot_ms": 0}
VERSIONED = {"kind": "command", "env": {"VERSION": "{version}"}}
VERSIONED["command"] = [
    sys.executable,
    str(FAKES / "fake_engine.py"),
    "--port={port}",
    "--ttft-ms=0",
    "--tpot-ms=0",
]


def overrides(cells: int, backend: dict, folder: str) -> list[str]:
    grid = {"input_len": range(16, 16 + min(cells, 100)), "burstiness": range(1, 1 + max(1, cells // 100))}
    return [
        *("model=smollm2-135m", "backend=fake", override("backends.fake", backend), "dummy_weights=true"),
        *("rounds=1", "launches=1", "workload.requests=1", "workload.output_len=2", "ray.gpus=1"),
        *(override(f"grid.{axis}", list(values)) for axis, values in grid.items()),
        f"output_dir={folder}",
    ]


def seconds(verb: str, cells: int) -> float:
    """A first night, or a bisection of two neighbouring versions with half of the cells each."""
    with tempfile.TemporaryDirectory() as folder:
        words = overrides(cells, INSTANT, folder)
        if verb == "bisect":
            words = ["fake@1", "fake@2", "--versions=1,2", *overrides(cells // 2, VERSIONED, folder)]
        started_s = time.monotonic()
        done = subprocess.run([*COMMAND, verb, *words], capture_output=True, text=True, check=False)
        if done.stderr.count(": ok (") != cells:  # its verdict is only noise
            sys.exit(done.stderr[-2000:])
        return time.monotonic() - started_s


def run(cells: int) -> tuple[float, float, float, dict[int, float]]:
    """The seconds of the command, with its GPU held, and of a resume; and the driver's MB by cells done."""
    with tempfile.TemporaryDirectory() as folder:
        command = [*COMMAND, *overrides(cells, INSTANT, folder)]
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
            [*COMMAND, "resume", "latest", f"output_dir={folder}"], capture_output=True, check=True
        )
    held_s = spent.warmup_s + spent.measuring_s + spent.idle_s
    return taken_s, held_s, time.monotonic() - started_s, memory_mb


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, nargs="+", default=[1000, 10_000], help="multiples of 200")
    parser.add_argument("--verb", choices=["nightly", "bisect"], help="time this verb instead")
    sizes, verb = (arguments := parser.parse_args()).cells, arguments.verb
    if verb:
        for cells in (FEW, *sizes):
            print(f"{verb}, {cells:,} cells: {seconds(verb, cells):.1f} s", flush=True)
        sys.exit()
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
