"""Decides which cells have their quality checked, and the context that the checks need."""

from orchestrator.records.config import Quality
from orchestrator.records.plan import Cell, Setup

ANSWER_TOKENS = 12
SPARE_TOKENS = 16  # the length of a question is estimated


def is_probed(quality: Quality, setup: Setup, compressed_or_baseline: bool) -> bool:
    return not setup.dummy_weights and (
        compressed_or_baseline if quality.probe == "auto" else bool(quality.probe)
    )


def least_context_tokens(quality: Quality, cell: Cell) -> int:
    for_probe = (cell.workload.input_len or 0) + ANSWER_TOKENS + SPARE_TOKENS if cell.probed else 0
    return max(for_probe, quality.context_tokens if quality.tasks and not cell.setup.dummy_weights else 0)
