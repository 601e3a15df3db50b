"""Runs every shipped sweep at its CPU size on real engines, and prints how each ended.

rehearsal.py [OVERRIDES...]     they apply to every sweep. Exits 1 if a cell failed or was invalid.
"""

import json
import subprocess
import sys
import tempfile
import time
from collections import Counter

from orchestrator.config.catalog import Catalog

PROGRAM = [sys.executable, "-m", "orchestrator"]
# The CPU size of long_context has a small model with real weights. This is its own family, on both engines.
OWN_FAMILY = ["+sweep=cpu/long_context", "model=qwen3-8b-mini", "backend=[vllm,sglang]", "kv_budget=8MiB"]


def rehearse(arguments: list[str]) -> tuple[list[dict], float]:
    """The cells, and the seconds that the sweep took once all was installed."""
    subprocess.run([*PROGRAM, "prepare", *arguments], check=True)
    with tempfile.TemporaryDirectory() as folder:
        started_s = time.monotonic()
        subprocess.run([*PROGRAM, *arguments, f"output_dir={folder}"], stdout=sys.stderr, check=False)
        taken_s = time.monotonic() - started_s
        export = [*PROGRAM, "export", "latest", "--format", "json", f"output_dir={folder}"]
        return json.loads(subprocess.run(export, stdout=subprocess.PIPE, check=True).stdout), taken_s


def main(overrides: list[str]) -> int:
    sweeps = {name: [f"+sweep=cpu/{name}"] for name in Catalog().files("sweep")}
    sweeps["long_context, on Qwen3"] = OWN_FAMILY
    lines = ["| Sweep | Engine versions | Cells | Seconds |", "|---|---|---|---|"]
    statuses = set()
    for name, arguments in sorted(sweeps.items()):
        cells, taken_s = rehearse([*arguments, "compare.compression=false", *overrides])
        versions = ", ".join(dict.fromkeys(cell["backend_version"] for cell in cells))
        counts = Counter(cell["status"] for cell in cells)
        ended = ", ".join(f"{count} {status}" for status, count in counts.items())
        lines.append(f"| `{name}` | {versions} | {ended} | {taken_s:.0f} |")
        statuses |= counts.keys()
    print(*lines, sep="\n")
    return 0 if statuses <= {"ok", "skipped"} else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
