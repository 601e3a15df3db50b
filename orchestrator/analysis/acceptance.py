"""The acceptance of drafts in speculative decoding, by one definition for every engine."""

from collections.abc import Sequence

from orchestrator.records.measurement import Measurement
from orchestrator.records.result import ACCEPTANCE_LENGTH, ACCEPTANCE_RATE


def acceptance(launches: Sequence[Measurement]) -> dict[str, float]:
    """Of them all together, by the names of the fields. Empty unless each has verified drafts."""
    if not all(launch.drafts and launch.accepted_tokens is not None for launch in launches):
        return {}
    accepted_tokens = sum(launch.accepted_tokens or 0 for launch in launches)
    drafts = sum(launch.drafts or 0 for launch in launches)
    figures = {ACCEPTANCE_LENGTH.name: 1 + accepted_tokens / drafts}
    drafted_tokens = list(map(_drafted_tokens, launches))
    if all(drafted_tokens):
        figures[ACCEPTANCE_RATE.name] = accepted_tokens / sum(drafted_tokens)
    return figures


def _drafted_tokens(launch: Measurement) -> int:
    """An engine that does not count them fills every draft. 0 is unknown."""
    return launch.drafted_tokens or (launch.drafts or 0) * (launch.facts.tokens_per_draft or 0)
