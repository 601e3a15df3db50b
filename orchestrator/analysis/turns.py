"""A conversation's figures by turn, and the cache hits that its history should give."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from orchestrator.analysis.metrics import latencies, measured
from orchestrator.records.result import EXPECTED_HITS, HITS, MEAN_INPUT, MEAN_LATENCIES, CellResult


def with_turns(result: CellResult, whole_rounds: pa.Table) -> CellResult:
    if result.turns == 1:
        return result
    requests = _with_expected_hits(whole_rounds, result.prefix_ratio or 0)
    counted = measured(requests)
    # Engines leave out a count of 0.
    tells_hits = bool(pc.sum(requests["cached_tokens"]).as_py()) or result.prefix_cache_hit_tokens == 0
    turns = [
        _figures(counted.filter(pc.equal(counted["turn"], turn)), tells_hits)
        for turn in range(1, result.turns + 1)
    ]
    by_turn = {
        name: [float(f"{figures[name]:.4g}") for figures in turns]
        for name in turns[0]
        if all(name in figures for figures in turns)
    }
    if tells_hits:
        requests = counted
        result = replace(result, prefix_cache_hit_ratio=_share(counted, "cached_tokens"))
    # The engine's counter also covers filler, whose conversations are cut short.
    return replace(result, by_turn=by_turn, prefix_cache_hit_ratio_expected=_share(requests, "expected_hits"))


def _with_expected_hits(requests: pa.Table, prefix_ratio: float) -> pa.Table:
    """The turn before, but for its last token, which was never fed to the model."""
    input_tokens = requests["input_tokens"].to_numpy()
    history = np.minimum(requests["cacheable_tokens"].to_numpy(), input_tokens) - 1
    expected = np.where(requests["turn"].to_numpy() > 1, history, prefix_ratio * input_tokens)
    return requests.append_column("expected_hits", pa.array(expected))


def _figures(requests: pa.Table, tells_hits: bool) -> dict[str, float]:
    times = latencies(requests)
    figures = {MEAN_INPUT.name: pc.mean(requests["input_tokens"]).as_py()}
    figures |= {field.name: times[field.name] for field in MEAN_LATENCIES if field.name in times}
    figures[EXPECTED_HITS.name] = _share(requests, "expected_hits")
    if tells_hits:
        figures[HITS.name] = _share(requests, "cached_tokens")
    return figures


def _share(requests: pa.Table, tokens: str) -> float:
    return float((pc.sum(requests[tokens]).as_py() or 0) / pc.sum(requests["input_tokens"]).as_py())
