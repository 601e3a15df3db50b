"""What earlier sweeps have shown of each cell's noise."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

from msgspec.structs import replace

from orchestrator.analysis.identity import position_across_sweeps
from orchestrator.analysis.noise import logarithms, mean, noise_of, pooled
from orchestrator.records.result import RULES, CellResult, EarlierNoise

MOST_FREEDOM = 16  # today's machine may be another, so today's launches must still count


def with_earlier_noise(planned: Sequence[CellResult], earlier: Iterable[CellResult]) -> list[CellResult]:
    """Which hardware a cell gets is not known yet, so it takes along what is known of each."""
    runs: dict[Hashable, dict[str, list[CellResult]]] = defaultdict(lambda: defaultdict(list))
    for result in earlier:
        if result.per_launch and result.hardware and result.setup_id:
            runs[_cell_of(result)][result.hardware].append(result)
    results = []
    for result in planned:
        found = {hardware: _noises(its_runs) for hardware, its_runs in runs.get(_cell_of(result), {}).items()}
        results.append(replace(result, earlier_noise={name: found[name] for name in found if found[name]}))
    return results


def _cell_of(result: CellResult) -> Hashable:
    return position_across_sweeps(result), result.kv_budget_bytes, result.dummy_weights


def _noises(runs: list[CellResult]) -> dict[str, EarlierNoise]:
    found = {metric: _noise(runs, metric) for metric in RULES}
    return {metric: noise for metric, noise in found.items() if noise.freedom}


def _noise(runs: list[CellResult], metric: str) -> EarlierNoise:
    launches: dict[Hashable, list[float]] = defaultdict(list)
    sweep_means: dict[Hashable, list[float]] = defaultdict(list)
    for run in runs:
        logs = logarithms(run.per_launch.get(metric, ()))
        if logs:
            setup = run.backend, run.backend_version, run.setup_id, run.weights
            launches[setup] += logs
            sweep_means[setup].append(mean(logs))
    of_launches = pooled(map(noise_of, launches.values()))
    of_sweeps = pooled(map(noise_of, sweep_means.values()))
    return EarlierNoise(
        launches_pct=round(100 * of_launches.deviation, 2),
        freedom=int(min(of_launches.freedom, MOST_FREEDOM)),
        sweeps_pct=round(100 * of_sweeps.deviation, 2),
    )
