"""Names the model of a sweep that gives only a server's address."""

import os

from msgspec.structs import replace

from orchestrator.config.catalog import Catalog
from orchestrator.errors import UsageError
from orchestrator.inputs.backends import resolve_backend
from orchestrator.inputs.models import WITHOUT_SHAPE
from orchestrator.load.target import Target
from orchestrator.records.config import BackendConfig, Config
from orchestrator.worker.listed_models import listed_models


def with_served_model(config: Config, catalog: Catalog) -> Config:
    labels = config.grid.get("backend")
    if config.grid.get("model") or not labels:
        return config
    labels = labels if isinstance(labels, list) else [labels]
    backends = [resolve_backend(str(label), config, catalog, None) for label in labels]
    if not all(backend.url for backend in backends):
        return config
    name, *others = dict.fromkeys(backend.served_model or _ask(backend) for backend in backends)
    if others:
        raise UsageError(
            f"the servers have the models {[name, *others]}; if those are one, name it: model=NAME"
        )
    return replace(config, grid=config.grid | {"model": [name]}, models=config.models | {name: WITHOUT_SHAPE})


def _ask(backend: BackendConfig) -> str:
    target = Target(backend.url or "", os.environ.get(backend.api_key_env or "", "").strip() or None)
    try:
        names = listed_models(target)
    except OSError as error:
        raise UsageError(
            f"{target.url} does not list its models ({error}); check the address, and for a key, "
            "add backends.endpoint.api_key_env=VARIABLE"
        ) from None
    if len(names) != 1:
        raise UsageError(
            f"{target.url} lists the models {names}; name one: backends.endpoint.served_model=NAME"
        )
    return names[0]
