"""Simulates A/B sweeps through the real planning, stopping and verdict code, with known noise and truth."""

import argparse
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from statistics import fmean

import numpy as np
from msgspec.structs import replace

from orchestrator.analysis.judge import compare
from orchestrator.analysis.planned import planned_result
from orchestrator.analysis.policy import policy_for
from orchestrator.config.catalog import Catalog
from orchestrator.config.compose import compose
from orchestrator.plan.next_work import Measured, missing_repeats, next_work
from orchestrator.records.plan import Hardware
from orchestrator.workflows.planning import plan_of

# 24 cells a side, in 4 launch groups.
GRID = (
    "model=qwen2.5-3b,qwen2.5-7b",
    "backend=vllm@1,vllm@2",
    "compression=1,2",
    "grid.input_len=1,2,3,4,5,6",
)
LAUNCH_NOISE = {
    "output_throughput": 0.013,
    "mean_tpot_ms": 0.013,
    "p99_tpot_ms": 0.013,
    "mean_ttft_ms": 0.04,
    "p99_ttft_ms": 0.04,
    "kv_capacity_tokens": 0.0,
}
ROUND_NOISE_SHARE, LOSS = 1 / 3, 0.05
NOISES = {
    "normal": lambda random, size: random.normal(size=size),
    "heavy tails (t, 3 d.f.)": lambda random, size: random.standard_t(3, size) / 3**0.5,
    "three times the noise": lambda random, size: 3 * random.normal(size=size),
}


def simulate(plan, draw, random, loss: float):
    """Returns the comparison, the position of the pair with the loss, and the mean launches of a group."""
    slowed = random.integers(len(plan.pairs))
    results, launches, scale = Measured(), 0, np.array(list(LAUNCH_NOISE.values()))
    while work := next_work(plan, results, missing_repeats(plan, results)):
        launches += len(work)
        for launch in work:
            shared = draw(random, len(scale))  # by all the cells of this launch
            noise = scale * (shared + ROUND_NOISE_SHARE * draw(random, (len(launch.cells), len(scale))))
            for cell, values in zip(launch.cells, (100 * np.exp(noise)).tolist(), strict=True):
                values[0] *= 1 - loss * (cell.index == plan.pairs[slowed][1])
                results.figures.setdefault(cell.index, {})[launch.repeat] = dict(
                    zip(LAUNCH_NOISE, values, strict=True)
                )
    rows = []
    for cell in plan.cells:
        per_launch = {
            name: [one[name] for one in results.figures[cell.index].values()] for name in LAUNCH_NOISE
        }
        means = {name: fmean(values) for name, values in per_launch.items()}
        rows.append(replace(planned_result(cell), **means, status="ok", per_launch=per_launch))
    compared = compare([(rows[base], rows[new]) for base, new in plan.pairs], policy_for(plan.config.compare))
    return compared, slowed, launches / len(plan.groups)


def calibrate(sweeps: int, noise: str, question: str) -> dict[str, float]:
    plan = plan_of(
        compose([*GRID, f"compare.question={question}"], Catalog()), Catalog(), Hardware(has_gpu=True)
    )
    random = np.random.default_rng(0)
    alarms, caught, launches, inconclusive = [], [], [], []
    for _ in range(sweeps):
        compared, _, mean_launches = simulate(plan, NOISES[noise], random, loss=0)
        verdicts = [found.verdict for pair in compared for found in pair.judgements]
        alarms.append("regressed" in verdicts or "improved" in verdicts)
        inconclusive.append(verdicts.count("inconclusive") / len(verdicts))
        launches.append(mean_launches)
        compared, slowed, _ = simulate(plan, NOISES[noise], random, LOSS)
        caught.append(any(found.metric == "output_throughput" for found in compared[slowed].regressed))
    return {
        "alarms": fmean(alarms),
        "caught": fmean(caught),
        "launches": fmean(launches),
        "inconclusive": fmean(inconclusive),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sweeps", type=int, default=1000)
    cases = [(noise, question) for noise in NOISES for question in ("regressions", "changes")]
    print(
        "| Noise | Question | False alarms | 5% loss caught | Launches a side | Inconclusive |\n"
        + "|---" * 6
        + "|"
    )
    with ProcessPoolExecutor() as pool:
        found = pool.map(partial(calibrate, parser.parse_args().sweeps), *zip(*cases, strict=True))
        for case, figures in zip(cases, found, strict=True):
            print(
                "| {} | `{}` | {alarms:.1%} | {caught:.1%} | {launches:.1f} | {inconclusive:.0%} |".format(
                    *case, **figures
                )
            )
