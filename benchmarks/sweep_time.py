"""The wall time of one grid on a real engine: with forked starts, against the peer or against plain starts.

The overrides must name one model, backends of one version, and fixed rounds. The peer gets the same server
commands and environment, lengths, requests and measured rounds. The contenders take turns.
"""

import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median

from orchestrator.cli.arguments import Parser
from orchestrator.engines import engine_for
from orchestrator.records.plan import Launch, Plan
from orchestrator.store.journal import Journal
from orchestrator.text import REDACTED
from orchestrator.worker.fork_servers import SERVERS_OF_THIS_DRIVER, importing_ahead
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
    with serve(launch, plan.config, str(Path.cwd()), SERVERS_OF_THIS_DRIVER) as server:
        wait_until_listed(server, launch.setup, time.monotonic() + plan.config.timeouts.start_s)
        command = list(server.command)
        command[command.index("--port") + 1] = str(port)
        command[command.index("--served-model-name") + 1] = "m"
        env = {name: value for name, value in server.environment.items() if value != REDACTED}
        for name in engine_for("vllm").import_environment(launch.setup, command[0], {}):
            del env[name]  # a plain start does without
        return command, env, server.model_path


def peer_command(plan: Plan, folder: Path, vllm_rs: str, port: int = 19_321) -> list[str]:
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
    bench = [vllm_rs, "bench", "serve", "--base-url", f"http://127.0.0.1:{port}", "--ignore-eos"]
    bench += ["--model", model_path, "--served-model-name", "m", "--dataset-name", "random"]
    bench += ["--temperature", "0", "--ready-check-timeout-sec", "0"]
    return [
        *(command[0], "-c", SWEEP_PYTHON, "--num-runs", str(plan.config.rounds)),
        *("--serve-cmd", f"{folder}/vllm --host 127.0.0.1 --port {port}", "--bench-cmd", shlex.join(bench)),
        *("--serve-params", str(folder / "serve.json"), "--bench-params", str(folder / "bench.json")),
    ]


def timed(command: list[str]) -> float:
    env = os.environ | {"VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1", "HF_HUB_OFFLINE": "1"}
    started_s = time.monotonic()
    subprocess.run(command, env=env, stdout=sys.stderr, check=True)
    return time.monotonic() - started_s


def run_peer(command: list[str], plan: Plan) -> tuple[float, float]:
    """Its wall time, and the seconds of its rounds."""
    with tempfile.TemporaryDirectory() as folder:
        taken_s = timed([*command, "-o", folder])
        rounds = [json.loads(path.read_text()) for path in Path(folder).glob("**/run=*.json")]
    if len(rounds) != len(plan.cells) * plan.config.rounds or any(found["failed"] for found in rounds):
        sys.exit("the peer did not complete every round")
    print(f"peer: {taken_s:.1f} s", flush=True)
    return taken_s, sum(found["duration"] for found in rounds)


def run_ours(words: list[str], start: str, results: Path) -> tuple[float, float]:
    taken_s = timed([sys.executable, "-m", "orchestrator", *words, f"start={start}", f"output_dir={results}"])
    journal = max(Journal.all_in(results), key=lambda journal: journal.sweep_id)
    if journal.read(0, 0).measurement.facts.start != start:
        sys.exit(f"the start was not {start}")
    print(f"start={start}: {taken_s:.1f} s; {journal.gpu_time()}", flush=True)
    return taken_s, journal.gpu_time().measuring_s


def main(argv: list[str]) -> None:
    parser = Parser("", __doc__)
    parser.add_argument(
        "--vllm-rs", help="the file vllm/vllm-rs of vLLM's wheel; without it, there is no peer"
    )
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse(argv)
    words = [f"--config-dir={arguments.config_dir}"] if arguments.config_dir else []
    words += arguments.overrides
    plan = plan_for([*arguments.overrides, "start=fork"], arguments.catalog)
    with tempfile.TemporaryDirectory() as name:
        results = Path(name, "runs")
        if arguments.vllm_rs:
            with importing_ahead(plan):
                command = peer_command(plan, Path(name), arguments.vllm_rs)
            contenders = {"`vllm bench sweep serve`, Rust client": partial(run_peer, command, plan)}
        else:
            contenders = {"`start=plain`": partial(run_ours, words, "plain", results)}
        contenders["`start=fork`"] = partial(run_ours, words, "fork", results)
        runs = [[run() for run in contenders.values()] for _ in range(arguments.repeats)]
    print("| | Wall time, s | Each run | Measured rounds, s | Ratio |\n|---|---|---|---|---|")
    first_s = median(turn[0][0] for turn in runs)
    for label, found in zip(contenders, zip(*runs, strict=True), strict=True):
        walls_s, rounds_s = zip(*found, strict=True)
        each = ", ".join(f"{wall_s:.0f}" for wall_s in walls_s)
        wall_s = median(walls_s)
        print(f"| {label} | {wall_s:.1f} | {each} | {median(rounds_s):.1f} | {wall_s / first_s:.2f} |")


if __name__ == "__main__":
    main(sys.argv[1:])
