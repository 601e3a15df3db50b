"""The command line that serves a launch's setup outside a sweep."""

import shlex
from typing import Any

from msgspec.structs import replace

from orchestrator.engines import engine_for
from orchestrator.engines.base import Site
from orchestrator.engines.command import fill
from orchestrator.known_secrets import is_secret_name, with_flags
from orchestrator.records.config import BackendConfig
from orchestrator.records.failure import LaunchError
from orchestrator.records.plan import Launch
from orchestrator.text import REDACTED

PORT = 8000


def serve_command(launch: Launch) -> str | None:
    """With real weights, and the context that was measured. None if there is nothing to serve or to start."""
    setup, backend = launch.setup, _without_secrets(launch.setup.backend)
    if setup.model.is_derived or any(cell.method.needs_dummy_weights for cell in launch.cells):
        return None
    site = Site(
        python=backend.python or "python",
        packages={backend.kind: backend.version or "1.0"},  # of an unknown release, the newest flags
        model_path=setup.model.path,
        port=PORT,
        served_model=setup.model.path,
        version=backend.version or "",
    )
    served = replace(launch, setup=replace(setup, backend=backend, dummy_weights=False))
    try:
        words = engine_for(backend.kind).command(served, site)
    except LaunchError:
        return None
    words = [*(fill(str(word), site) for word in backend.launcher), *words]
    words = [REDACTED if is_secret else str(word) for word, is_secret in with_flags(words)]
    variables = [f"{name}={shlex.quote(fill(text, site))}" for name, text in backend.variables.items()]
    return " ".join([*variables, shlex.join(words)]) if words else None


def _without_secrets(backend: BackendConfig) -> BackendConfig:
    """Once it is one quoted line, redaction can no longer tell them by their names."""

    def hidden(settings: dict[str, Any]) -> dict[str, Any]:
        return {name: REDACTED if is_secret_name(name) else value for name, value in settings.items()}

    return replace(backend, args=hidden(backend.args), env=hidden(backend.env))
