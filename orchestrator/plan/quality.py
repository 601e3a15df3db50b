"""Decides which cells have their quality checked, and the context that the checks need."""

import math

from orchestrator.records.config import Quality
from orchestrator.records.method import BOUND, Method
from orchestrator.records.plan import Cell, Setup

ANSWER_TOKENS = 12
SPARE_TOKENS = 16  # the length of an item is estimated
SHORTEST_ITEM_TOKENS = 64


def is_probed(quality: Quality, setup: Setup, method: Method | None, compressed_or_baseline: bool) -> bool:
    if not has_quality(setup, method):
        return False
    return compressed_or_baseline if quality.probe == "auto" else bool(quality.probe)


def has_quality(setup: Setup, method: Method | None) -> bool:
    """The serving bound compresses nothing, so its answers would be the uncompressed ones."""
    return not setup.dummy_weights and not (method and method.kind == BOUND)


def items_per_launch(quality: Quality, cell: Cell) -> int:
    """Two versions mostly answer alike, so they get a few, and more only on a suspicion."""
    return math.ceil(quality.items / 3) if cell.is_spot_checked else quality.items


def least_context_tokens(quality: Quality, cell: Cell) -> int:
    item_tokens = max(cell.workload.input_len or 0, SHORTEST_ITEM_TOKENS)
    for_probe = item_tokens + ANSWER_TOKENS + SPARE_TOKENS if cell.probed else 0
    return max(for_probe, quality.context_tokens if quality.tasks and not cell.setup.dummy_weights else 0)
