"""Does a forked launch behave as a plain one does? For a real engine on a CPU.

start_equality.py BLOCKS OVERRIDES...     the overrides must give a grid of one cell

A block keeps two launches of each kind up, and gives them short rounds in turn while the others are paused.
The machine's noise then strikes all four alike. The launch is the replicate.
"""

import math
import sys
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean, median

from msgspec.structs import replace
from scipy import stats

from orchestrator.analysis.metrics import timings
from orchestrator.analysis.setups import describe_setup
from orchestrator.cli.arguments import Parser
from orchestrator.engines import engine_for
from orchestrator.load.schedule import schedule
from orchestrator.records.measurement import Provenance
from orchestrator.worker.bench import Bench
from orchestrator.worker.fork_servers import SERVERS_OF_THIS_DRIVER, ForkServers
from orchestrator.worker.gpus import Gpus
from orchestrator.worker.readiness import wait_until_generating, wait_until_listed
from orchestrator.worker.sampler import Sampler
from orchestrator.worker.server import Server, serve
from orchestrator.workflows.planning import plan_for

METRICS = ("output_throughput", "mean_ttft_ms", "mean_tpot_ms")
WARMUP_ROUNDS, ROUNDS = 2, 60
TRIMMED = 0.1  # of the rounds, at either end: a shared machine stalls now and then
QUESTIONS = ("The capital of France is", "Once upon a time", "def fibonacci(n):")
ORDERS = (("plain", "fork", "fork", "plain"), ("fork", "plain", "plain", "fork"))


@dataclass
class Engine:
    start: str
    server: Server
    bench: Bench
    ready_s: float
    constants: dict
    rounds: list[dict] = field(default_factory=list)
    paused: ExitStack = field(default_factory=ExitStack)

    def pause(self) -> None:
        self.paused.enter_context(self.server.process.paused())

    @contextmanager
    def running(self):
        self.paused.close()
        yield
        self.pause()

    def log_figure(self, metric: str) -> float:
        logarithms = [math.log(figures[metric]) for figures in self.rounds[WARMUP_ROUNDS:]]
        return stats.trim_mean(logarithms, TRIMMED)


def start_engine(stack: ExitStack, plan, start: str) -> Engine:
    (cell,), (launch,) = plan.cells, plan.groups
    fork_servers = SERVERS_OF_THIS_DRIVER if start == "fork" else None
    server = stack.enter_context(serve(launch, plan.config, str(Path.cwd()), fork_servers))
    deadline_s = time.monotonic() + plan.config.timeouts.start_s
    name = wait_until_listed(server, cell.setup, deadline_s)
    sampler = Sampler(server.target, engine_for(cell.setup.backend.kind), Gpus(""))
    bench = Bench(plan.config, server.target, name, cell.model.config["vocab_size"], "", 0, sampler)
    wait_until_generating(server, bench, [cell], deadline_s)
    ready_s = time.monotonic() - server.started_s
    if "starts plainly" in server.log():
        sys.exit(server.log())

    facts = sampler.engine.facts(cell.setup, sampler.series(), server.target.get_json, server.log())
    _, settings = describe_setup(Provenance(engine_settings=facts.settings, kernels=facts.kernels))
    prompter = bench.text_prompter(cell, deadline_s)
    texts = bench.answers_to([prompter.question(text, 8, 24) for text in QUESTIONS], deadline_s)
    constants = {
        "KV capacity": facts.kv_capacity_tokens,
        "Settings and kernels": settings,
        "Greedy text": texts,
    }
    engine = Engine(start, server, bench, ready_s, constants)
    engine.pause()
    stack.callback(engine.paused.close)
    return engine


def run_block(plan, order: tuple[str, ...]) -> list[Engine]:
    (cell,) = plan.cells
    items = schedule(cell.load, plan.config.seed, None)
    with ExitStack() as stack:
        # Its forks share a hash seed and an address layout, so each block gets a server of its own.
        servers = stack.enter_context(ForkServers(SERVERS_OF_THIS_DRIVER, plan.config, str(Path.cwd())))
        began_s = time.monotonic()
        problem = servers.start_and_wait([replace(plan.groups[0], forks=True)])
        if problem:
            sys.exit(problem)
        print(f"Import: {time.monotonic() - began_s:.1f} s", flush=True)
        engines = [start_engine(stack, plan, start) for start in order]
        for number in range(WARMUP_ROUNDS + ROUNDS):
            for engine in engines if number % 2 else reversed(engines):
                deadline_s = time.monotonic() + plan.config.timeouts.cell_s
                with engine.running():
                    requests = engine.bench.prompter(cell, deadline_s).requests(items, number)
                    sent = engine.bench.send(requests, cell.workload.concurrency, number, deadline_s)
                if sent.failures:
                    sys.exit(str(sent.failures))
                engine.rounds.append(timings(sent.requests))
    speeds = (f"{engine.start} {math.exp(engine.log_figure(METRICS[0])):.1f}" for engine in engines)
    print("Output tokens/s:", ", ".join(speeds), flush=True)
    return engines


def speed_row(blocks: list[list[Engine]], metric: str) -> str:
    """A two-way analysis of variance, by block and kind of start."""
    gaps = {"plain": [], "fork": []}  # between the two launches of a kind
    ratios = []
    for engines in blocks:
        values = {start: [e.log_figure(metric) for e in engines if e.start == start] for start in gaps}
        ratios.append(fmean(values["fork"]) - fmean(values["plain"]))
        for start, (first, second) in values.items():
            gaps[start].append(first - second)
    spread = {start: math.sqrt(fmean(gap**2 / 2 for gap in found)) for start, found in gaps.items()}
    ratio = fmean(ratios)
    squares = sum(gap**2 / 2 for found in gaps.values() for gap in found)
    squares += sum((one - ratio) ** 2 for one in ratios)
    degrees = 3 * len(blocks) - 1
    margin = stats.t.ppf(0.975, degrees) * math.sqrt(squares / degrees / len(blocks))
    interval = f"{math.exp(ratio):.3f} ({math.exp(ratio - margin):.3f} to {math.exp(ratio + margin):.3f})"
    return f"| {metric} | {interval} | {spread['plain']:.1%} | {spread['fork']:.1%} |"


def main(count: str, *argv: str) -> None:
    arguments = Parser("", __doc__).parse(list(argv))
    plan = plan_for(arguments.overrides, arguments.catalog)
    blocks = [run_block(plan, ORDERS[number % 2]) for number in range(int(count))]
    engines = [engine for block in blocks for engine in block]
    for start in ("plain", "fork"):
        print(f"Start, {start}: {median(e.ready_s for e in engines if e.start == start):.1f} s")
    for name, first in engines[0].constants.items():
        differing = [engine.constants[name] for engine in engines if engine.constants[name] != first]
        print(f"{name}: {f'DIFFERENT: {first} and {differing[0]}' if differing else 'equal'}")
    print("| | Fork over plain (95%) | Spread of plain launches | Of forked ones |\n|---|---|---|---|")
    for metric in METRICS:
        print(speed_row(blocks, metric))


if __name__ == "__main__":
    main(*sys.argv[1:])
