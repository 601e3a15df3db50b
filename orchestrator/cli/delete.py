"""Remove a sweep from MLflow and from its journal, after asking."""

import sys

from orchestrator.cli.arguments import Parser
from orchestrator.errors import EXIT_INCOMPLETE, UsageError
from orchestrator.records.sweep import Sweep
from orchestrator.store.location import existing_store
from orchestrator.terminal import say
from orchestrator.text import as_text, counted


def main(argv: list[str]) -> int:
    parser = Parser("delete", __doc__)
    parser.add_argument("sweep", metavar="SWEEP", help="an id from `list`, `latest` or `previous`")
    parser.add_argument("--yes", "-y", action="store_true", help="do not ask")
    arguments = parser.parse(argv)
    config = arguments.config()
    store = existing_store(config.output_dir)

    from orchestrator.store.journal import Journal
    from orchestrator.store.tracking import Tracker

    tracker = Tracker(store, create=False)
    sweep = tracker.find_sweep(arguments.sweep)
    journal = Journal.of(sweep.id, config.output_dir)
    if journal.is_running():
        raise UsageError(f"sweep {sweep.id} is still running; stop it first")
    if not (arguments.yes or _is_confirmed(sweep, is_baseline=tracker.baseline(sweep.name) == sweep)):
        say("Nothing was deleted.")
        return EXIT_INCOMPLETE
    tracker.delete_sweep(sweep)
    journal.discard()
    say(f"Deleted sweep {sweep.id}.")
    return 0


def _is_confirmed(sweep: Sweep, is_baseline: bool) -> bool:
    baseline = ", and the baseline of its name" if is_baseline else ""
    say(
        f"Delete {sweep.id} ({as_text(sweep.name)}, {counted(sweep.cells, 'cell')}{baseline}) for good? [y/N]"
    )
    answer = sys.stdin.readline()
    if not answer:
        raise UsageError("there is nobody to ask; add --yes")
    return answer.strip().lower() in ("y", "yes")
