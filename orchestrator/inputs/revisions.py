"""Ties a backend to the code that it runs now, so that a branch or a checkout may move on meanwhile."""

import os
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from orchestrator.engines import engine_for
from orchestrator.engines.builds import COMMIT
from orchestrator.errors import UsageError
from orchestrator.inputs.checkouts import checkout_at, imported_checkout
from orchestrator.inputs.git import GitError, git
from orchestrator.records.config import BackendConfig, Revision
from orchestrator.records.plan import Plan

LISTING_S = 30


class Pin(Struct, frozen=True):
    """What a backend came to when its sweep began."""

    version: str | None = None
    commit: str | None = None
    uncommitted_changes: str | None = None


_pins: ContextVar[Mapping[str, Pin]] = ContextVar("pins")


@contextmanager
def pinned(by_label: Mapping[str, Pin]) -> Iterator[None]:
    """While a sweep is planned again."""
    token = _pins.set(by_label)
    try:
        yield
    finally:
        _pins.reset(token)


def pins_of(plan: Plan) -> dict[str, Pin]:
    pins = {}
    for group in plan.groups:
        backend = group.setup.backend
        version = backend.version if COMMIT.fullmatch(backend.version or "") else None
        pins[group.setup.backend_name] = Pin(version, backend.commit, backend.uncommitted_changes)
    return pins


def _pin_of(label: str) -> Pin:
    return _pins.get({}).get(label, Pin())


def remote_commit(repository: str, ref: str, label: str) -> str | None:
    """None if the repository is out of reach, which stops a sweep but not a plan."""
    earlier = _pin_of(label).version
    if earlier:
        return earlier
    if ref.startswith("pr/"):
        number = ref.removeprefix("pr/")
        names = [f"refs/pull/{number}/head", f"refs/merge-requests/{number}/head", f"refs/heads/{ref}"]
    else:
        names = [f"refs/{ref}", f"refs/tags/{ref}", f"refs/heads/{ref}"]
    # An annotated tag is an object of its own, and NAME^{} is its commit.
    wanted = [form for name in names for form in (f"{name}^{{}}", name)]
    try:
        listing = git(Path(), "ls-remote", "--", repository.partition("#")[0], *wanted, timeout_s=LISTING_S)
    except GitError:
        return None
    commits = {name: commit for commit, name in map(str.split, listing.splitlines())}
    for name in wanted:
        if name in commits:
            return commits[name]
    raise UsageError(
        f"backend '{label}': '{ref}' is no release number, and its repository has no such branch, tag or "
        "pull request; correct it, or write a local checkout as ./PATH"
    )


def with_revision(backend: BackendConfig, label: str) -> BackendConfig:
    """Fills in `commit` and `uncommitted_changes`, if the engine's code comes from a checkout."""
    try:
        if backend.checkout:
            return _with_named_checkout(backend, Path(backend.checkout).expanduser().absolute(), label)
        return _with_imported_checkout(backend, label)
    except GitError as error:
        raise UsageError(
            f"backend '{label}': cannot read {backend.checkout or 'its checkout'} ({error}); "
            f"name a git clone of {backend.kind}, and a ref that it has"
        ) from None


def _with_named_checkout(backend: BackendConfig, folder: Path, label: str) -> BackendConfig:
    checkout, pin = checkout_at(folder, engine_for(backend.kind)), _pin_of(label)
    if pin.commit:
        revision = Revision(pin.commit, pin.uncommitted_changes)
    elif backend.commit:
        revision = Revision(checkout.commit_of(backend.commit), backend.uncommitted_changes)
    else:
        revision = checkout.revision()
    return _at(revision, replace(backend, checkout=str(folder)))


def _with_imported_checkout(backend: BackendConfig, label: str) -> BackendConfig:
    """Such a checkout runs where it lies, so it cannot be held at an earlier revision."""
    engine = engine_for(backend.kind)
    python = _python_with_its_path(backend)
    if not python or engine.module in backend.borrowed:  # only a node can tell
        return replace(backend, commit=None, uncommitted_changes=None)
    env = os.environ | {"PYTHONSAFEPATH": "1"}
    if "PYTHONPATH" in backend.env:
        env["PYTHONPATH"] = str(backend.env["PYTHONPATH"])
    checkout = imported_checkout(python, env, engine)
    found = checkout.revision() if checkout else None
    if backend.revision not in (None, found):
        raise UsageError(
            f"backend '{label}' asks for {backend.revision}, but its Python imports "
            f"{found or 'no checkout'}; remove `commit`, or name the clone in `checkout`"
        )
    return _at(found, backend) if found else backend


def _python_with_its_path(backend: BackendConfig) -> list[str] | None:
    if backend.python:
        return [backend.python] if shutil.which(backend.python) else None
    if not backend.version:
        return [sys.executable]
    # Its own Python may not be installed yet, but PYTHONPATH comes before that one's packages.
    return [sys.executable, "-S"] if "PYTHONPATH" in backend.env else None


def _at(revision: Revision, backend: BackendConfig) -> BackendConfig:
    return replace(backend, commit=revision.commit, uncommitted_changes=revision.uncommitted_changes)
