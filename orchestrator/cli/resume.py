"""Finish an interrupted sweep: measure what is missing, and give MLflow what it lacks."""

import os
import sys
from pathlib import Path

from orchestrator.cli.arguments import Parser
from orchestrator.cli.ending import print_ending
from orchestrator.cli.planning import plan_for
from orchestrator.config.catalog import Catalog
from orchestrator.config.compose import override
from orchestrator.errors import UsageError, one_line, unknown
from orchestrator.plan.records import Plan
from orchestrator.redaction import REDACTED
from orchestrator.results.header import changes, header_of
from orchestrator.results.journal import Journal
from orchestrator.results.store import is_side_sweep, writable_store


def main(argv: list[str]) -> int:
    parser = Parser("resume", __doc__)
    parser.add_optional_sweep(None, "the newest unfinished")
    arguments = parser.parse(argv)
    output_dir = Path(arguments.config().output_dir).expanduser().absolute()
    if not (journal := _find(output_dir, arguments.sweep)):
        print(f"No sweep in {output_dir} is left to finish.", file=sys.stderr)
        return 0
    with journal.locked():
        plan = _plan_again(
            journal, [*arguments.overrides, override("output_dir", str(output_dir))], arguments.catalog
        )

        from orchestrator.cli.sweep import continue_sweep
        from orchestrator.results.tracking import Tracker

        return print_ending(
            continue_sweep(plan, journal, Tracker(writable_store(str(output_dir)), create=True))
        )


def _find(output_dir: Path, reference: str | None) -> Journal | None:
    if not (journals := Journal.all_in(output_dir)):
        raise UsageError(f"there is no sweep in {output_dir}; give its output_dir=DIR")
    if reference is None:
        unfinished = [journal for journal in journals if not journal.is_done]
        idle = (journal for journal in unfinished if not journal.is_running())
        return next(idle, unfinished[0] if unfinished else None)
    by_id = {journal.sweep_id: journal for journal in journals}
    if reference not in by_id:
        main_sweeps = (journal for journal in journals if not is_side_sweep(journal.header().name))
        by_id = dict(zip(("latest", "previous"), main_sweeps, strict=False)) | by_id
    if reference not in by_id:
        raise unknown("sweep", reference, list(by_id)[:12])
    return by_id[reference]


def _plan_again(journal: Journal, given: list[str], catalog: Catalog) -> Plan:
    """From the files and command line that it began with, which also hold the secrets that we do not keep."""
    header = journal.header()
    began = header.invocation
    if began and Path(began.cwd).is_dir():
        os.chdir(began.cwd)
    if began and began.config_dir and not catalog.user_dir:
        catalog = Catalog(Path(began.config_dir))
    by_key = {
        word.lstrip("+").partition("=")[0]: word for word in [*(began.overrides if began else []), *given]
    }
    if hidden := [key for key, word in by_key.items() if word.endswith(f"={REDACTED}")]:
        raise UsageError(f"{hidden[0]} held a secret, which was not stored; give it again: {hidden[0]}=...")
    try:
        plan = plan_for(list(by_key.values()), catalog, began.hardware if began else None)
    except UsageError as error:
        raise UsageError(
            f"cannot plan sweep {journal.sweep_id} again ({error}); give `resume` the arguments "
            f"that it began with"
        ) from None
    if change := next(changes(header, header_of(plan, journal.sweep_id, [], catalog)), None):
        raise UsageError(
            f"sweep {journal.sweep_id} cannot go on with other settings: {one_line(change, 400)}; "
            f"put it back, or run the sweep afresh"
        )
    return plan
