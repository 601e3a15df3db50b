"""Give MLflow, from the journals, every sweep that it lacks. It measures nothing."""

from orchestrator.cli.arguments import Parser
from orchestrator.errors import EXIT_INCOMPLETE
from orchestrator.store.journal import Journal
from orchestrator.store.location import output_folder, writable_store
from orchestrator.workflows.resuming import find_journal


def main(argv: list[str]) -> int:
    parser = Parser("rebuild", __doc__)
    parser.add_optional_sweep(None, "all that MLflow lacks")
    arguments = parser.parse(argv)
    config = arguments.config()
    output_dir = output_folder(config.output_dir)
    named = find_journal(output_dir, arguments.sweep)

    from orchestrator.store.tracking import Tracker
    from orchestrator.workflows.rebuilding import rebuild, rebuild_missing

    tracker = Tracker(writable_store(config.output_dir), create=True)
    if arguments.sweep and named:
        went_well = rebuild(named, tracker, config)
    else:
        went_well = rebuild_missing(Journal.all_in(output_dir), tracker, config)
    return 0 if went_well else EXIT_INCOMPLETE
