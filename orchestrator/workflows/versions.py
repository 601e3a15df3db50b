"""Gives each backend that names no version its newest release."""

from msgspec import Struct

from orchestrator.config.catalog import Catalog
from orchestrator.config.compose import override
from orchestrator.engines import engine_for
from orchestrator.engines.builds import dotted, first_past_driver
from orchestrator.engines.containers import is_contained
from orchestrator.inputs.backends import backend_settings
from orchestrator.records.config import BackendConfig, Config
from orchestrator.records.plan import Plan, Setup
from orchestrator.worker.releases import newest_installable, newest_release


class Newest(Struct, frozen=True):
    overrides: list[str]  # with every version in its label, so that a later night can launch it again
    found: dict[str, str]  # the versions that were looked up, by the backend's name
    notes: list[str]  # on newer releases that cannot run


def newest_versions(plan: Plan, catalog: Catalog) -> Newest:
    setups = {cell.setup.backend_name: cell.setup for cell in plan.cells}
    labels, found, notes = {}, {}, []
    for label, setup in setups.items():
        backend = None if "@" in label else versioned_backend(label, plan.config, catalog)
        version = backend and backend.version
        if backend and backend.packages and not version:
            version, note = _newest(label, backend, setup, plan)
            found[label] = version
            notes += [note] if note else []
        labels[label] = f"{label}@{version}" if version else label
    base = plan.config.compare.base
    overrides = [
        override("grid.backend", list(labels.values())),
        override("compare.base", labels.get(base or "", base)),
    ]
    return Newest(overrides, found, notes)


def versioned_backend(name: str, config: Config, catalog: Catalog) -> BackendConfig | None:
    """Its settings, if `name@VERSION` runs that version."""
    if name not in (*catalog.files("backend"), *config.backends):
        return None
    backend = backend_settings(name, config, catalog)
    installs = backend.packages and not (backend.python or backend.checkout or is_contained(backend))
    return (
        backend if installs or "{version}" in repr([backend.command, backend.env, backend.launcher]) else None
    )


def _newest(label: str, backend: BackendConfig, setup: Setup, plan: Plan) -> tuple[str, str | None]:
    """The version, and why it is not the newest there is."""
    if " @ " in backend.packages[0] and setup.backend.version:  # an address lists no releases
        return setup.backend.version, None
    engine = engine_for(backend.kind)
    failure = f"cannot find the newest release of backend '{label}'; name one, as {label}@VERSION"
    too_new = first_past_driver(engine.builds, plan.hardware.cuda) if setup.gpus else None
    limits = f"<{dotted(too_new)}" if too_new else ""
    version = newest_installable(backend, engine.excludes(setup), failure, limits)
    newest = newest_release(backend, failure)
    if newest == version:
        return version, None
    why = "it needs a newer driver" if too_new else "its dependencies cannot be had here"
    return version, f"{label} {newest} is out, but {why}, so {version} runs."
