"""Our client and an engine's own, taking turns on one launch of that engine.

client_agreement.py REPEATS OVERRIDES...     the overrides must give a grid of one cell
"""

import sys
import time
from functools import partial
from pathlib import Path
from statistics import fmean, stdev

import clients

from orchestrator.cli.arguments import Parser
from orchestrator.worker.readiness import wait_until_listed
from orchestrator.worker.server import prepare, serve
from orchestrator.workflows.planning import plan_for

METRICS = ("output_throughput", "mean_ttft_ms", "mean_tpot_ms")


def main(repeats: str, *argv: str) -> None:
    arguments = Parser("", __doc__).parse(list(argv))
    plan = plan_for(arguments.overrides, arguments.catalog)
    (cell,), (launch,) = plan.cells, plan.groups
    python, model_folder = prepare(cell.setup, plan.config)
    theirs = {
        "vllm": partial(clients.vllm, [python, "-c", clients.VLLM_PYTHON]),
        "sglang": partial(clients.sglang, python),
    }[cell.setup.backend.kind]
    runs = {"ours": [], "its own": []}
    with serve(launch, plan.config, str(Path.cwd())) as server:
        name = wait_until_listed(server, cell.setup, time.monotonic() + plan.config.timeouts.start_s)
        shape = cell.workload.requests, cell.workload.input_len, cell.workload.output_len

        def one_round(client, seed: int) -> dict:
            figures = clients.run(
                partial(client, clients.Job(server.target.url, model_folder, *shape, seed, name))
            )
            if figures["completed"] != shape[0]:
                sys.exit(f"not a clean run: {figures}")
            return figures

        one_round(clients.ours, seed=0)  # warm-up
        for seed in range(1, int(repeats) + 1):
            runs["ours"].append(one_round(clients.ours, seed))
            runs["its own"].append(one_round(theirs, seed))
    for client, figures in runs.items():
        columns = [[run[metric] for run in figures] for metric in METRICS]
        spreads = " | ".join(f"{fmean(column):.2f} ± {stdev(column):.2f}" for column in columns)
        print(f"| {cell.setup.backend_name} | {client} | {spreads} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
