"""How near a search comes to the best of 240 settings, in a fifth of the device time of running them all.

It runs the real planning, search and ranking code on a simulated engine.
"""

import argparse
import math
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
from msgspec.structs import replace
from simulated_sweeps import plan_with

from orchestrator.analysis.choice import rank
from orchestrator.analysis.policy import policy_for
from orchestrator.plan.measured import ATTAINMENT, Measured
from orchestrator.plan.next_work import missing_repeats, next_work
from orchestrator.records.config import Search

GRID = (
    "model=qwen2.5-7b",
    "backend=vllm",
    "grid.args.max_num_seqs=[8,16,32,64,128,256]",
    "grid.args.max_num_batched_tokens=[512,1024,2048,4096,8192]",
    "grid.args.block_size=[16,32]",
    "grid.tensor_parallel=[1,2]",
    "compression=[1,fp8]",
)
# Users, input and output tokens, the limit on TPOT in ms, and the tokens that one GPU's cache holds.
SCENARIOS = {
    "chat": (256, 1024, 256, 30, 150_000),
    "long prompts": (64, 8192, 256, 60, 150_000),
    "tight limit": (128, 512, 512, 9, 400_000),
    "long replies": (200, 300, 2000, 14, 120_000),
    "small cache": (96, 3000, 400, 25, 60_000),
}
START_S, NOISE, NEAR = 60, 0.013, 0.97


def respond(setup, scenario) -> tuple[float, float] | None:
    """Output tokens/s and mean TPOT in ms, by a roofline with chunked prefill. None: out of memory."""
    users, input_len, output_len, _, cache_tokens = scenario
    args, gpus, is_fp8 = setup.backend.args, setup.tensor_parallel, setup.kv_name == "fp8"
    chunk = args["max_num_batched_tokens"]
    if chunk * args["max_num_seqs"] > 2**20 * gpus:
        return None
    capacity = cache_tokens * (2.4 if gpus == 2 else 1) * (2 if is_fp8 else 1) * (1 - chunk / 65536)
    context = input_len + output_len / 2 + args["block_size"] / 2
    batch = min(users, args["max_num_seqs"], capacity / (input_len + output_len))
    speedup = 1.7 if gpus == 2 else 1
    attention_ms = (
        batch * context * 1.4e-5 * (0.6 if is_fp8 else 1) * (0.96 if args["block_size"] == 32 else 1)
    )
    step_ms = (4.2 + 0.012 * batch + attention_ms) / speedup + 0.6
    prefill_ms = input_len * 0.021 * (1 + 350 / chunk) * (1.05 if is_fp8 else 1) / speedup
    tpot_ms = step_ms + (batch - 1) * prefill_ms / output_len * (0.8 + 0.2 * math.log2(chunk / 512) / 4)
    return 1e3 * batch / (step_ms + batch * prefill_ms / output_len), tpot_ms


def launch_s(setup, scenario) -> float:
    response = respond(setup, scenario)
    rounds_s = 3 * scenario[0] * scenario[2] / response[0] if response else 0
    return setup.gpus * (START_S + rounds_s)


def share_of_the_best(name: str, seed: int) -> tuple[float, float]:
    """Of the setting that the search recommends, and the share of the grid's time that it took."""
    scenario, random = SCENARIOS[name], np.random.default_rng(seed)
    limit_ms = scenario[3]
    plan = plan_with(*GRID, f"workload.max_tpot_ms={limit_ms}", "search.budget_s=1")
    whole_s = sum(launch_s(group.setup, scenario) for group in plan.groups)
    longest_s = max(launch_s(group.setup, scenario) for group in plan.groups)
    search = Search(budget_s=whole_s / 5 - longest_s)  # the last launch ends past the budget
    plan = replace(plan, config=replace(plan.config, seed=seed, search=search))

    measured, spent_s = Measured(), 0.0
    while work := next_work(plan, measured, missing_repeats(plan, measured)):
        launch = work[0]
        (cell,), response = launch.cells, respond(launch.setup, scenario)
        spent_s += launch_s(launch.setup, scenario)
        measured.spent_s.setdefault(launch.family, {})[launch.repeat] = launch_s(launch.setup, scenario)
        if not response:
            measured.broken[cell.index] = launch.repeat
            continue
        factor = math.exp(random.normal(0, NOISE))
        attainment = _attainment(response[1] / factor, limit_ms)
        figures = {"output_throughput": response[0] * factor, ATTAINMENT: attainment}
        measured.figures.setdefault(cell.index, {})[launch.repeat] = figures

    def truth(setup) -> float:
        response = respond(setup, scenario)
        is_within = response and _attainment(response[1], limit_ms) >= 0.95
        return response[0] / setup.gpus if is_within else 0

    results = {cell.index: measured.result(cell) for cell in plan.cells if cell.index in measured.figures}
    leader = rank(list(results.values()), policy_for(plan.config.compare), None).leader
    chosen = [plan.cells[index].setup for index, result in results.items() if result is leader]
    return sum(map(truth, chosen)) / max(truth(cell.setup) for cell in plan.cells), spent_s / whole_s


def _attainment(tpot_ms: float, limit_ms: float) -> float:
    """Requests lie about their mean with a deviation of 5%."""
    return (1 + math.erf(math.log(limit_ms / tpot_ms) / 0.05 / math.sqrt(2))) / 2


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=50)
    runs = parser.parse_args().runs
    print("| Load | Within 3% of the best | Worst run | Most of the grid's time |\n" + "|---" * 4 + "|")
    with ProcessPoolExecutor() as pool:
        for name in SCENARIOS:
            shares, times = zip(*pool.map(partial(share_of_the_best, name), range(runs)), strict=True)
            near = sum(share >= NEAR for share in shares)
            print(f"| {name} | {near} of {runs} | {min(shares):.0%} | {max(times):.0%} |", flush=True)
