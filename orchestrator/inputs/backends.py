"""Resolves `name[@version]` to a backend's full settings."""

from importlib import metadata
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from orchestrator.config.axes import argument_name
from orchestrator.config.catalog import Catalog
from orchestrator.config.check import checked
from orchestrator.config.kinds import is_import_path
from orchestrator.engines import engine_for
from orchestrator.engines.builds import Release, first_past_driver, release_of
from orchestrator.engines.containers import is_contained
from orchestrator.errors import UsageError, unknown
from orchestrator.inputs.revisions import with_revision
from orchestrator.inputs.sources import names_a_checkout, with_source
from orchestrator.known_secrets import remember_backend_secrets
from orchestrator.records.config import BackendConfig, Config


def backend_settings(name: str, config: Config, catalog: Catalog) -> BackendConfig:
    """Layers, weakest first: the kind's file, the name's file, `backends.NAME`."""
    layers = [catalog.load("backend", name) or {}, config.backends.get(name, {})]
    names = [*catalog.files("backend"), *config.backends]
    kind = layers[1].get("kind") or layers[0].get("kind")
    if kind is None and layers[1]:
        checked({"kind": "", **layers[1]}, BackendConfig, f"backends.{name}.")
        raise UsageError(
            f"backends.{name} needs a kind; or {unknown('backend', name, catalog.files('backend'))}"
        )
    if kind is None:
        raise unknown("backend", name, names)
    kind = str(kind) if is_import_path(str(kind)) else str(kind).lower()
    engine_for(kind)
    merged: dict[str, Any] = {"args": {}, "env": {}}
    for layer in [catalog.load("backend", kind) or {}, *layers]:
        given = checked({**layer, "kind": kind}, BackendConfig, f"backends.{name}.")
        args = {argument_name(key): value for key, value in given.args.items()}
        merged |= {**layer, "args": merged["args"] | args, "env": merged["env"] | given.env}
    backend = checked({**merged, "kind": kind}, BackendConfig)
    remember_backend_secrets(backend)
    return backend


def resolve_backend(label: str, config: Config, catalog: Catalog, cuda: Release | None) -> BackendConfig:
    """An engine with neither `version` nor `python` afterwards runs in the worker's own environment.

    `cuda` is the newest version that the driver supports, if that is known.
    """
    name, at, version = label.partition("@")
    backend = backend_settings(name, config, catalog)
    engine = engine_for(backend.kind)
    if names_a_checkout(version) and "checkout" in engine.fields:
        folder, _, ref = version.partition(":")
        backend = replace(backend, checkout=folder, commit=ref or None, uncommitted_changes=None)
    elif at:
        backend = replace(backend, version=version)
    if "CUDA_VISIBLE_DEVICES" in backend.env:
        raise UsageError(
            f"backends.{name}.env: Ray assigns CUDA_VISIBLE_DEVICES; set it for the whole command"
        )
    engine.check(backend, f"backends.{name}")
    if not engine.installable:
        return backend
    if is_contained(backend):
        return _in_its_image(backend, label, cuda)
    backend = _with_loan(backend, f"backends.{name}")
    return with_revision(_with_environment(backend, label, cuda), label)


def _in_its_image(backend: BackendConfig, label: str, cuda: Release | None) -> BackendConfig:
    """Nothing is installed, and a version only goes into the image's name."""
    takes_version = "{version}" in repr(backend.launcher)
    if backend.version and not takes_version:
        raise UsageError(
            f"backend '{label}': its image decides the version; put {{version}} in the image's name"
        )
    if backend.overrides and backend.is_standard_build:
        raise UsageError(f"backend '{label}': `overrides` cannot change an image; build another")
    version = backend.version or (_default_version(backend, cuda) if takes_version else None)
    return replace(backend, python=backend.python or "python3", version=version, packages=(), overrides=())


def _with_environment(backend: BackendConfig, label: str, cuda: Release | None) -> BackendConfig:
    engine = engine_for(backend.kind)
    if backend.python:
        # A build of one's own, with the overrides that it needs, is replaced as a whole.
        if backend.overrides and backend.is_standard_build:
            raise UsageError(
                f"backend '{label}': `overrides` cannot change an existing environment; give a version"
            )
        if backend.version and engine.builds_environment:
            raise UsageError(f"backend '{label}' has both a version and `python`; give one of them")
        # Not resolve(): a virtual environment's python is a link that leads out of it.
        python = Path(backend.python).expanduser().absolute() if "/" in backend.python else backend.python
        return replace(backend, python=str(python))
    if not engine.builds_environment or (backend.version is None and _installed_here(backend)):
        return backend
    if not backend.packages:
        raise UsageError(f"backend '{label}' has nothing to install; give it `packages` or `python`")
    return with_source(replace(backend, default_version=_default_version(backend, cuda)), label)


def _with_loan(backend: BackendConfig, where: str) -> BackendConfig:
    lender = backend.lender
    if backend.borrowed and not lender:
        raise UsageError(f"{where}.borrowed needs a `lender`: the settings of the backend that has them")
    if not (backend.borrowed and lender):
        return replace(backend, lender=None)
    if not engine_for(lender.kind).installable or is_contained(lender):
        raise UsageError(f"{where}.lender has no packages on the node to lend; name an installed engine")
    if not lender.python and bool(lender.version) != bool(lender.packages) and not _installed_here(lender):
        raise UsageError(f"{where}.lender needs `python`, or both `version` and `packages`")
    names = {name.lower().replace("_", "-") for name in backend.borrowed}
    return replace(backend, borrowed=tuple(sorted(names)))


def _default_version(backend: BackendConfig, cuda: Release | None) -> str | None:
    """The first that the driver can run. If none can, the check of the machine says so."""
    if not isinstance(backend.default_version, tuple):
        return backend.default_version
    too_new = None if backend.gpus == 0 else first_past_driver(engine_for(backend.kind).builds, cuda)
    suitable = (
        version for version in backend.default_version if not too_new or release_of(version) < too_new
    )
    return next(suitable, next(reversed(backend.default_version), None))


def _installed_here(backend: BackendConfig) -> bool:
    default_packages = backend.is_standard_build and len(backend.packages) == 1 and not backend.overrides
    return default_packages and any(True for _ in metadata.distributions(name=backend.kind))
