"""The lengths and arrival times of a round. They depend on the seed alone, so every round, launch and
backend gets the same."""

from itertools import cycle, islice

import numpy as np
from msgspec.structs import replace

from orchestrator.records.config import Workload, length_range
from orchestrator.records.plan import Item, Load

WARMUP_S = 5.0


def schedule(load: Load, seed: int, rate: float | None) -> list[Item]:
    """With no rate and no trace, the items have no due time."""
    workload = load.workload
    if workload.trace:
        return [replace(item, due_s=(item.due_s or 0) / workload.trace_speed) for item in load.items]
    for_inputs, for_outputs, for_arrivals = np.random.default_rng(seed).spawn(3)
    count, items = workload.requests or 1, list(load.items)
    if not items:
        items = _synthetic(workload, workload.input_len or 1, count, for_inputs, for_outputs)
    if workload.turns > 1 and not load.items:
        items = [replace(item, later_turns=_later_turns(workload, for_inputs, for_outputs)) for item in items]
    if rate is None:
        first_wave = islice(cycle(items), workload.wave_requests)
        filler = islice(cycle(items), load.filler_requests)
        return [*first_wave, *items, *filler]
    gaps = (
        np.ones(count - 1)
        if workload.burstiness == "constant"
        else for_arrivals.gamma(workload.burstiness, 1, count - 1)
    )
    # Scaled, so that a short round offers the stated rate and not one near it.
    due_s = [0.0, *(np.cumsum(gaps) * ((count - 1) / rate / (gaps.sum() or 1))).tolist()]
    return [replace(item, due_s=at_s) for item, at_s in zip(items, due_s, strict=True)]


def _later_turns(
    workload: Workload, for_inputs: np.random.Generator, for_outputs: np.random.Generator
) -> tuple[Item, ...]:
    input_len, count = workload.later_input_len or workload.input_len or 1, workload.turns - 1
    return tuple(_synthetic(workload, input_len, count, for_inputs, for_outputs))


def _synthetic(
    workload: Workload,
    input_len: int,
    count: int,
    for_inputs: np.random.Generator,
    for_outputs: np.random.Generator,
) -> list[Item]:
    low_in, high_in = length_range(input_len, workload.input_range_ratio)
    low_out, high_out = length_range(workload.output_len or 1, workload.output_range_ratio)
    inputs = for_inputs.integers(low_in, high_in + 1, count).tolist()
    outputs = for_outputs.integers(low_out, high_out + 1, count).tolist()
    return [Item(input_len=n_in, output_len=n_out) for n_in, n_out in zip(inputs, outputs, strict=True)]


def warmup(load: Load, items: list[Item]) -> list[Item]:
    """One full batch, or the first seconds of an open loop, with the longest request among them."""
    workload = load.workload
    if items[0].due_s is None:
        chosen = items[: workload.slots]
    else:
        chosen = [item for item in items if (item.due_s or 0) <= WARMUP_S]
    longest = replace(max(items, key=lambda item: item.input_size), due_s=chosen[-1].due_s)
    if workload.prefix_ratio:  # every shared prefix must be in the cache, at its full length
        return chosen + [longest] * workload.prefixes if len(chosen) < len(items) else chosen
    return chosen if any(item.input_size == longest.input_size for item in chosen) else [*chosen, longest]
