"""The wall time of one grid on real vLLM: ours, and that of `vllm bench sweep serve`.

sweep_time.py OVERRIDES...     they must name one model, vLLM backends of one version, and fixed rounds

Both get the same server commands and environment, lengths, requests and measured rounds.
"""

import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import clients

from orchestrator.cli.arguments import Parser
from orchestrator.records.plan import Launch, Plan
from orchestrator.store.journal import Journal
from orchestrator.worker.readiness import wait_until_listed
from orchestrator.worker.server import serve
from orchestrator.workflows.planning import plan_for

# The function behind `vllm bench sweep serve`, which a build under another package name can run too.
SWEEP_PYTHON = (
    "from vllm.benchmarks.sweep import serve; from vllm.utils.argparse_utils import "
    "FlexibleArgumentParser as P;"
    "parser = P(); serve.SweepServeArgs.add_cli_args(parser); serve.main(parser.parse_args())"
)
# It starts each server as this script with `--launch N`, which becomes our command for that launch.
SERVER = '#!/bin/sh\neval "n=\\${$#}"\nexec sh "$(dirname "$0")/launch-$n.sh"\n'


def warm_up(launch: Launch, plan: Plan, port: int) -> tuple[list[str], dict[str, str], str]:
    """Fills the disk and compile caches for both. Returns the server's command, variables and model."""
    with serve(launch, plan.config, str(Path.cwd())) as server:
        wait_until_listed(server, launch.setup, time.monotonic() + plan.config.timeouts.start_s)
        command = list(server.provenance["command"])
        command[command.index("--port") + 1], command[command.index("--served-model-name") + 1] = (
            str(port),
            "m",
        )
        env = {
            name: value for name, value in server.provenance["environment"].items() if value != "<redacted>"
        }
        return command, env, server.model_path


def peer(plan: Plan, folder: Path, port: int) -> list[str]:
    for number, launch in enumerate(plan.groups):
        command, env, model_path = warm_up(launch, plan, port)
        assignments = [f"{name}={value}" for name, value in env.items()]
        (folder / f"launch-{number}.sh").write_text(shlex.join(["exec", "env", *assignments, *command]))
    (folder / "vllm").write_text(SERVER)
    (folder / "vllm").chmod(0o755)
    loads = [cell.workload for cell in plan.groups[0].cells]
    params = {
        "serve": [{"launch": number} for number in range(len(plan.groups))],
        "bench": [
            {"random_input_len": w.input_len, "random_output_len": w.output_len, "num_prompts": w.requests}
            | {"max_concurrency": w.concurrency or w.requests}
            for w in loads
        ],
    }
    for name, values in params.items():
        (folder / f"{name}.json").write_text(json.dumps(values))
    bench = [command[0], "-c", clients.VLLM_PYTHON, "--base-url", f"http://127.0.0.1:{port}", "--ignore-eos"]
    bench += ["--model", "m", "--tokenizer", model_path, "--dataset-name", "random", "--temperature", "0"]
    return [
        *(command[0], "-c", SWEEP_PYTHON, "--num-runs", str(plan.config.rounds), "-o", str(folder / "peer")),
        *("--serve-cmd", f"{folder}/vllm --host 127.0.0.1 --port {port}", "--bench-cmd", shlex.join(bench)),
        *("--serve-params", str(folder / "serve.json"), "--bench-params", str(folder / "bench.json")),
    ]


def timed(command: list[str]) -> float:
    env = os.environ | {"VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1", "HF_HUB_OFFLINE": "1"}
    started_s = time.monotonic()
    subprocess.run(command, env=env, stdout=sys.stderr, check=True)
    return time.monotonic() - started_s


def main(argv: list[str], port: int = 19_321) -> None:
    arguments = Parser("", __doc__).parse(argv)
    plan = plan_for(arguments.overrides, arguments.catalog)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        theirs = peer(plan, folder, port)
        ours_s = timed([sys.executable, "-m", "orchestrator", *argv, f"output_dir={folder}/ours"])
        theirs_s = timed(theirs)
        rounds = [json.loads(path.read_text()) for path in folder.glob("peer/**/run=*.json")]
        if len(rounds) != len(plan.cells) * plan.config.rounds or any(found["failed"] for found in rounds):
            sys.exit("the peer did not complete every round")
        spent = Journal.all_in(folder / "ours")[0].gpu_time()
    print("| | Wall time, s | Of which measuring, s | Against the peer |\n|---|---|---|---|")
    print(f"| `vllm bench sweep serve` | {theirs_s:.0f} | {sum(r['duration'] for r in rounds):.0f} | 1 |")
    print(f"| This package | {ours_s:.0f} | {spent.measuring_s:.0f} | {ours_s / theirs_s:.2f} |\n\n{spent}")


if __name__ == "__main__":
    main(sys.argv[1:])
