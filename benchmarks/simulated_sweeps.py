"""Runs the real planning and stopping code on launches with known noise and a known loss."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from msgspec.structs import replace

from orchestrator.analysis.planned import planned_result
from orchestrator.config.catalog import Catalog
from orchestrator.config.compose import compose
from orchestrator.plan.measured import Measured
from orchestrator.plan.next_work import missing_repeats, next_work
from orchestrator.records.plan import Hardware
from orchestrator.workflows.planning import plan_of

# Each metric's noise, in units of throughput's. The ratios are those of vLLM on an H200.
RELATIVE_NOISE = {
    "output_throughput": 1,
    "mean_tpot_ms": 1,
    "p99_tpot_ms": 1,
    "mean_ttft_ms": 3,
    "p99_ttft_ms": 3,
    "kv_capacity_tokens": 0,
}
CELL_SHARE = 1 / 3  # a cell's own noise, beside that of its launch
DRIFT_PER_LAUNCH = 0.5  # a random walk, in units of the noise


@dataclass(frozen=True)
class Machine:
    noise: float
    kind: str = "normal"  # or "heavy tails", "drift" or "uneven"

    def draw(self, random, size):
        if self.kind == "heavy tails":
            return random.standard_t(3, size) / 3**0.5
        return random.normal(size=size)


@cache
def plan_with(*overrides: str):
    return plan_of(compose(overrides, Catalog()), Catalog(), Hardware(has_gpu=True))


def simulate(plan, machine: Machine, random, changes: dict[int, float], sweep_id: str = "sweep"):
    """The sweep's results. `changes` are factors on the throughput of some cells, by index."""
    measured, levels = Measured(), {}
    scale = machine.noise * np.array(list(RELATIVE_NOISE.values()))
    while work := next_work(plan, measured, missing_repeats(plan, measured)):
        for launch in sorted(work, key=lambda one: (one.repeat, -one.group if one.repeat % 2 else one.group)):
            shared = machine.draw(random, len(scale))
            if machine.kind == "drift":
                levels[launch.family] = levels.get(launch.family, 0) + DRIFT_PER_LAUNCH * random.normal()
                shared += levels[launch.family]
            noise = scale * (shared + CELL_SHARE * machine.draw(random, (len(launch.cells), len(scale))))
            if machine.kind == "uneven" and launch.family:
                noise /= 4
            for cell, values in zip(launch.cells, (100 * np.exp(noise)).tolist(), strict=True):
                values[0] *= changes.get(cell.index, 1)
                figures = dict(zip(RELATIVE_NOISE, values, strict=True))
                measured.figures.setdefault(cell.index, {})[launch.repeat] = figures
    return [_result(cell, measured.figures.get(cell.index), sweep_id) for cell in plan.cells]


def _result(cell, by_repeat, sweep_id: str):
    if not by_repeat:
        return planned_result(cell)
    per_launch = {name: [figures[name] for figures in by_repeat.values()] for name in RELATIVE_NOISE}
    measured = {"status": "ok", "per_launch": per_launch, "launches": len(by_repeat), "sweep_id": sweep_id}
    return replace(planned_result(cell), **measured)
