"""Which commit a launch runs, and whether it still does."""

from dataclasses import dataclass

from orchestrator.engines import engine_for
from orchestrator.engines.containers import is_contained
from orchestrator.inputs.checkouts import Checkout, imported_checkout
from orchestrator.inputs.git import GitError
from orchestrator.inputs.sources import installed_commit
from orchestrator.records.config import BackendConfig, Revision
from orchestrator.records.failure import LaunchError


@dataclass(frozen=True)
class RunningCode:
    revision: Revision | None = None
    editable: Checkout | None = None  # that the engine imports where it lies

    def refuse_edits(self) -> None:
        """An engine imports some modules late, so an edit can reach one that runs."""
        if not self.editable:
            return
        now = _revision_of(self.editable)
        if now != self.revision:
            raise LaunchError(
                f"{self.editable.root} was {self.revision} and is now {now}, and one sweep cannot mix the "
                "two; put it back and resume, or name it as the backend's `checkout`, which runs a copy"
            )


def running_code(backend: BackendConfig, python: str, variables: dict[str, str]) -> RunningCode:
    engine = engine_for(backend.kind)
    if is_contained(backend):
        return RunningCode()
    is_borrowed = engine.module in backend.borrowed
    if backend.checkout and not is_borrowed:
        return RunningCode(backend.revision)
    editable = imported_checkout([python], variables, engine)
    if editable:
        planned = None if is_borrowed else backend.revision
        return RunningCode(planned or _revision_of(editable), editable)
    if is_borrowed and backend.lender:
        return RunningCode(backend.lender.revision or _installed_revision(backend.lender))
    return RunningCode(_installed_revision(backend))


def _installed_revision(backend: BackendConfig) -> Revision | None:
    commit = installed_commit(backend)
    return Revision(commit) if commit else None


def _revision_of(checkout: Checkout) -> Revision:
    try:
        return checkout.revision()
    except GitError as error:
        raise LaunchError(f"cannot read the checkout {checkout.root}: {error}") from None
