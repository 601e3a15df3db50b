"""A conversation's figures by turn, and the cache hits that its history should give."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from orchestrator.analysis.metrics import latencies, measured
from orchestrator.records.result import MEAN_LATENCIES, CellResult

INPUT, HITS, EXPECTED_HITS = "mean_input_tokens", "prefix_cache_hit_ratio", "prefix_cache_hit_ratio_expected"


def with_turns(result: CellResult, whole_rounds: pa.Table) -> CellResult:
    if result.turns == 1:
        return result
    requests = _with_expected_hits(whole_rounds)
    counted = measured(requests)
    tells_hits = bool(pc.sum(requests["cached_tokens"]).as_py())
    turns = [
        _figures(counted.filter(pc.equal(counted["turn"], turn)), tells_hits)
        for turn in range(1, result.turns + 1)
    ]
    by_turn = {
        name: [float(f"{figures[name]:.4g}") for figures in turns]
        for name in turns[0]
        if all(name in figures for figures in turns)
    }
    return replace(result, by_turn=by_turn, prefix_cache_hit_ratio_expected=_share(requests, "expected_hits"))


def _with_expected_hits(requests: pa.Table) -> pa.Table:
    """The turn before, but for its last token, which was never fed to the model."""
    history = requests["cacheable_tokens"].to_numpy() - 1
    expected = np.minimum(history, requests["input_tokens"].to_numpy() - 1)
    return requests.append_column("expected_hits", pa.array(expected * (requests["turn"].to_numpy() > 1)))


def _figures(requests: pa.Table, tells_hits: bool) -> dict[str, float]:
    times = latencies(requests)
    figures = {INPUT: pc.mean(requests["input_tokens"]).as_py()}
    figures |= {field.name: times[field.name] for field in MEAN_LATENCIES if field.name in times}
    figures[EXPECTED_HITS] = _share(requests, "expected_hits")
    if tells_hits:
        figures[HITS] = _share(requests, "cached_tokens")
    return figures


def _share(requests: pa.Table, tokens: str) -> float:
    return float((pc.sum(requests[tokens]).as_py() or 0) / pc.sum(requests["input_tokens"]).as_py())
