"""Verdicts and `explain` on real SGLang on a CPU, where the truth is planted.

    python benchmarks/planted_regressions.py FOLDER unchanged | slower [SWEEPS]
    python benchmarks/planted_regressions.py FOLDER dependency | default | code

`explain` needs some older packages, which `FOLDER packages` fetches first.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import yaml
from uv import find_uv_bin

HOOK = Path(__file__).resolve().parent / "planted"
OLDER_PACKAGES = (
    "certifi==2025.1.31",
    "distro==1.8.0",
    "idna==3.10",
    "jinja2==3.1.5",
    "pygments==2.18.0",
    "tqdm==4.67.1",
)
HARMLESS = {
    "args": {"decode_log_interval": 80, "watchdog_timeout": 600, "log_level_http": "warning"},
    "env": {"TOKENIZERS_PARALLELISM": "false", "SGLANG_REQ_WAITING_TIMEOUT": "600"},
}
VERDICT_LOSSES, EXPLAINED_LOSS = {"unchanged": 0, "slower": 0.10}, 0.40
SWEEP = {
    "name": "planted",
    "grid": {"model": ["qwen2.5-3b-mini"], "input_len": [32]},
    "workload": {"output_len": 8, "requests": 1},
    "dummy_weights": True,
    "kv_budget": "4MiB",
    "rounds": "auto",
}


def backend(
    folder: Path, loss=0.0, dependency_loss=0.0, defaults=None, paths=(), args=None, env=None
) -> dict:
    release = "2.0" if dependency_loss else "1.0"
    info = folder / f"planted_kernels-{release}.dist-info"
    info.mkdir(parents=True, exist_ok=True)
    (info / "METADATA").write_text(f"Name: planted_kernels\nVersion: {release}\n")
    (folder / "planted_kernels.py").write_text(f"LOSS = {dependency_loss}\n")
    (folder / "planted.json").write_text(json.dumps({"loss": loss, "defaults": defaults or {}}))
    path = os.pathsep.join(map(str, [folder, *paths, HOOK]))
    variables = {"PYTHONPATH": path, "OMP_NUM_THREADS": "1", **(env or {})}
    return {"kind": "sglang", "env": variables, "args": args or {}}


def orchestrator(folder: Path, old: dict, new: dict, *arguments: str) -> tuple[int, str, float]:
    """Its exit code, what it printed, and how long it took."""
    (folder / "sweep").mkdir(parents=True, exist_ok=True)
    sweep = {"defaults": ["/cpu_size@_global_", "_self_"], **SWEEP, "backends": {"old": old, "new": new}}
    (folder / "sweep/planted.yaml").write_text(yaml.safe_dump(sweep))
    command = [
        sys.executable,
        "-m",
        "orchestrator",
        *arguments,
        "--config-dir",
        str(folder),
        "+sweep=planted",
    ]
    began_s = time.monotonic()
    with (folder / "progress.log").open("a") as log:
        done = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, stderr=log, text=True, check=False)
    return done.returncode, done.stdout, time.monotonic() - began_s


def verdicts(folder: Path, loss: float, sweeps: int) -> None:
    """Each sweep has a folder of its own, and so learns nothing from the others."""
    old = backend(folder / "old")
    new = backend(folder / "new", loss) if loss else old
    print("| Exit code | Seconds | Launches a side | Output tokens/s | Alarms |\n" + "|---" * 5 + "|")
    for number in range(sweeps):
        here = folder / str(number)
        code, _, taken_s = orchestrator(here, old, new, "backend=[old,new]")
        rows = json.loads(orchestrator(here, old, new, "compare", "old", "new", "--format", "json")[1])
        speed = next(row for row in rows if row["metric"] == "output_throughput")
        change = "{change_pct:+.1f}% ({low_pct:+.1f}% to {high_pct:+.1f}%)".format(**speed)
        alarms = ", ".join(row["metric"] for row in rows if row["verdict"] in ("regressed", "improved"))
        print(f"| {code} | {taken_s:.0f} | {speed['new_launches']} | {change} | {alarms} |", flush=True)


def explain(folder: Path, cause: str) -> None:
    planted = {
        "dependency": {"dependency_loss": EXPLAINED_LOSS},
        "default": {"defaults": {"chunked_prefill_size": 4}},
        "code": {"loss": EXPLAINED_LOSS},
    }[cause]
    old = backend(folder / cause / "old", paths=[folder / "packages"])
    new = backend(folder / cause / "new", **planted, **HARMLESS)
    arguments = ["explain", "old", "new", "--format", "markdown", "compare.metrics=[output_throughput]"]
    code, report, taken_s = orchestrator(folder / cause, old, new, *arguments)
    print(f"{report}\nExit code {code}, after {taken_s:.0f} s")


if __name__ == "__main__":
    workspace, task, *rest = sys.argv[1:]
    root = Path(workspace).resolve()
    if task == "packages":
        install = [find_uv_bin(), "pip", "install", "--python", sys.executable, "--no-deps", "--target"]
        subprocess.run([*install, root / "packages", *OLDER_PACKAGES], check=True)
    elif task in VERDICT_LOSSES:
        verdicts(root / task, VERDICT_LOSSES[task], int(rest[0]) if rest else 10)
    else:
        explain(root, task)
