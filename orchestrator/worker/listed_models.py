"""Asks a server for the names of its models."""

import json

from orchestrator.load.target import Target


def listed_models(target: Target) -> list[str]:
    """Raises OSError unless it answers. Empty if the answer is no list of models."""
    page = target.get("/v1/models")
    try:
        listed = json.loads(page)["data"]
    except (ValueError, KeyError, TypeError):
        return []
    models = listed if isinstance(listed, list) else [listed]
    return [str(model.get("id")) for model in models if isinstance(model, dict)]
