"""The command line that serves a launch's setup outside a sweep."""

import shlex
from contextlib import suppress

from msgspec.structs import replace

from orchestrator.engines import engine_for
from orchestrator.engines.base import Site
from orchestrator.records.failure import LaunchError
from orchestrator.records.plan import Launch

PORT = 8000


def serve_command(launch: Launch) -> str | None:
    """With real weights, and the context that was measured. None for a server that is not ours to start."""
    setup, backend = launch.setup, launch.setup.backend
    engine = engine_for(backend.kind)
    site = Site(
        python=backend.python or "python",
        packages={backend.kind: backend.version or "1"},  # of an unknown release, the newest flags
        model_path=setup.model.path,
        port=PORT,
        served_model=setup.model.path,
        version=backend.version or "",
    )
    with suppress(LaunchError):
        words = engine.command(replace(launch, setup=replace(setup, dummy_weights=False)), site)
        variables = [f"{name}={shlex.quote(str(value))}" for name, value in backend.env.items()]
        return " ".join([*variables, shlex.join(words)]) if words else None
    return None
