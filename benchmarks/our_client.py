"""A worker's measuring code without Ray: our_client.py URL SERVED_MODEL RESULT_FILE [overrides]

Sends one round. With `rounds=N`, runs the whole cell, and adds the longest pause between two rounds.
"""

import json
import sys
import time
from pathlib import Path

from orchestrator.analysis.metrics import duration_s, timings
from orchestrator.analysis.validity import why_invalid
from orchestrator.config.catalog import Catalog
from orchestrator.config.compose import compose
from orchestrator.engines import engine_for
from orchestrator.load.schedule import schedule
from orchestrator.load.table import to_parquet
from orchestrator.load.target import Target
from orchestrator.records.plan import Hardware
from orchestrator.worker.bench import Bench
from orchestrator.worker.gpus import Gpus
from orchestrator.worker.measure import MEASURED_SCRAPE_SHARE, CellRun
from orchestrator.worker.sampler import Sampler
from orchestrator.workflows.planning import plan_of


def main(url: str, served_model: str, result: str, *overrides: str) -> None:
    config = compose(["model=qwen2.5-vl-3b", "backend=vllm", *overrides], Catalog())
    (cell,) = plan_of(config, Catalog(), Hardware(has_gpu=False)).cells
    target, vocab_size = Target(url), cell.setup.model.config["vocab_size"]
    sampler = Sampler(target, engine_for("endpoint"), Gpus(""))
    bench = Bench(config, target, served_model, vocab_size, str(config.seed), 0, sampler)
    if config.rounds != "auto":
        Path(result).write_text(json.dumps({"pause_s": longest_pause_s(CellRun(bench, cell))}))
        return
    deadline_s = time.monotonic() + config.timeouts.cell_s
    prompter, started_s = bench.prompter(cell, deadline_s), time.monotonic()
    requests = prompter.requests(schedule(cell.load, config.seed, None), 0)
    encoding_s = time.monotonic() - started_s
    sampler.read()
    with sampler.during(1, interval_s=0.5, scrape_share=MEASURED_SCRAPE_SHARE):
        sent = bench.send(requests, None, 0, deadline_s)
    table = sent.requests
    to_parquet(table)  # part of a worker's cost
    invalid = why_invalid(table, sent.failures, None)
    figures = {"completed": table["error"].null_count, "invalid": invalid and invalid.reason}
    figures["encoding_s"] = encoding_s
    figures["mean_dispatch_lag_ms"] = table["dispatch_lag_ms"].to_numpy().mean()
    Path(result).write_text(json.dumps(figures | timings(table)))


def longest_pause_s(cell_run: CellRun) -> float:
    """Each round's wall time, less the time from its first send to its last token."""
    steps, marks_s = cell_run.run(), []
    try:
        while True:
            next(steps)
            marks_s.append(time.monotonic())
    except StopIteration as end:
        marks_s.append(time.monotonic())
        table = end.value[1]
    rounds = [table.filter(table["round"].to_numpy() == number) for number in range(len(marks_s) - 1)]
    return max(marks_s[n + 1] - marks_s[n] - duration_s(rounds[n]) for n in range(1, len(rounds)))


if __name__ == "__main__":
    main(*sys.argv[1:])
