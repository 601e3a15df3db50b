"""Finds an interrupted sweep, makes its plan again, and finishes it."""

import os
from pathlib import Path

from orchestrator.analysis.judge import compare
from orchestrator.analysis.policy import policy_for
from orchestrator.config.catalog import Catalog
from orchestrator.config.compose import key_and_value, override
from orchestrator.engines.builds import COMMIT
from orchestrator.errors import UsageError, unknown
from orchestrator.inputs.revisions import Pin, pinned
from orchestrator.records.config import Config
from orchestrator.records.plan import Plan
from orchestrator.store.earlier import implied_overrides
from orchestrator.store.header import changes, header_of
from orchestrator.store.journal import Header, Journal
from orchestrator.store.location import writable_store
from orchestrator.store.tracking import Tracker
from orchestrator.terminal import say
from orchestrator.text import REDACTED, one_line
from orchestrator.workflows.ending import Ending
from orchestrator.workflows.extending import extend, in_stored_order, take_back_extension
from orchestrator.workflows.planning import plan_for


def resume(journal: Journal, overrides: list[str], catalog: Catalog) -> Ending:
    output_dir = str(journal.output_dir)
    with journal.locked():
        header, was_done = journal.header(), journal.is_done
        plan = _plan_again(journal, [*overrides, override("output_dir", output_dir)], catalog)
        tracker = Tracker(writable_store(output_dir), create=True)
        ending = _ending_if_whole(journal, tracker, plan.config)
        if ending:
            return ending
        from orchestrator.workflows.sweep import continue_sweep  # slow, so not before a mistake is named

        try:
            return continue_sweep(plan, journal, tracker)
        except UsageError:
            take_back_extension(journal, header, was_done)
            raise


def _ending_if_whole(journal: Journal, tracker: Tracker, config: Config) -> Ending | None:
    """Saves summarising every cell again, only to find that MLflow has it."""
    if not journal.is_done:
        return None
    try:
        digest = journal.digest(config)
    except OSError:  # an entry that cannot be read is measured again
        return None
    stored = tracker.results_if_whole(journal.sweep_id, digest)
    if not stored:
        return None
    say(f"Sweep {journal.sweep_id} has nothing left to measure or to publish.")
    compared = compare(stored.paired_cells, policy_for(config.compare))
    return Ending(journal, stored, compared, in_mlflow=True, stop=None)


def find_journal(output_dir: Path, reference: str | None) -> Journal | None:
    journals = Journal.all_in(output_dir)
    if not journals:
        raise UsageError(f"there is no sweep in {output_dir}; give its output_dir=DIR")
    if reference is None:
        unfinished = [journal for journal in journals if not journal.is_done]
        idle = (journal for journal in unfinished if not journal.is_running())
        return next(idle, unfinished[0] if unfinished else None)
    by_id = {journal.sweep_id: journal for journal in journals}
    if reference not in by_id:
        main_sweeps = (journal for journal in journals if journal.purpose() == "sweep")
        by_id = dict(zip(("latest", "previous"), main_sweeps, strict=False)) | by_id
    if reference not in by_id:
        raise unknown("sweep", reference, list(by_id)[:12])
    return by_id[reference]


def _pins(header: Header) -> dict[str, Pin]:
    """So that it goes on with the same code, though a branch has moved or a checkout was edited."""
    pins = {}
    for cell in {cell.backend: cell for cell in header.cells}.values():
        launches = (header.setups or {}).items()
        backends = (setup["backend"] for name, setup in launches if f" {cell.backend} kv=" in name)
        backend: dict[str, str | None] = next(backends, {})  # none if all its cells are skipped
        version = cell.backend_version if COMMIT.fullmatch(cell.backend_version or "") else None
        pins[cell.backend] = Pin(version, backend.get("commit"), backend.get("uncommitted_changes"))
    return pins


def _plan_again(journal: Journal, given: list[str], catalog: Catalog) -> Plan:
    """From the files and command line that it began with, which also hold the secrets that we do not keep."""
    header = journal.header()
    if not header.config:
        raise UsageError(f"sweep {journal.sweep_id} was imported; to give it to MLflow, use `rebuild`")
    began = header.invocation
    if began and Path(began.cwd).is_dir():
        os.chdir(began.cwd)
    if began and began.config_dir and not catalog.user_dir:
        catalog = Catalog(Path(began.config_dir))
    words = [*(began.overrides if began else []), *implied_overrides(header.config), *given]
    by_key = {key_and_value(word)[0]: word for word in words}
    hidden = [key for key, word in by_key.items() if word.endswith(f"={REDACTED}")]
    if hidden:
        raise UsageError(f"{hidden[0]} held a secret, which was not stored; give it again: {hidden[0]}=...")
    try:
        with pinned(_pins(header)):
            plan = plan_for(list(by_key.values()), catalog, began.hardware if began else None)
    except UsageError as error:
        raise UsageError(
            f"cannot plan sweep {journal.sweep_id} again ({error}); give `resume` the arguments "
            f"that it began with"
        ) from None
    plan = in_stored_order(plan, header)
    now = header_of(plan, journal.sweep_id, "sweep", list(by_key.values()), catalog)
    change = next(changes(header, now), None)
    if change:
        raise UsageError(
            f"sweep {journal.sweep_id} cannot go on with other settings: {one_line(change, 400)}; "
            f"put it back, or run the sweep afresh"
        )
    if len(now.cells) > len(header.cells):
        extend(journal, header, now)
    return plan
