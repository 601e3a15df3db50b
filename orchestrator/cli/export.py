"""Print a sweep's results, one row for each cell."""

from orchestrator.cli.arguments import Parser
from orchestrator.cli.output import print_results
from orchestrator.report.formats import result_rows
from orchestrator.report.pricing import priced
from orchestrator.store.location import existing_store
from orchestrator.terminal import say
from orchestrator.terminal.tables import show_csv, show_json


def main(argv: list[str]) -> int:
    parser = Parser("export", __doc__)
    parser.add_optional_sweep("latest", "latest")
    parser.add_format("table", "json", "csv")
    arguments = parser.parse(argv)
    config = arguments.config()
    store = existing_store(config.output_dir)

    from orchestrator.store.tracking import Tracker

    tracker = Tracker(store, create=False)
    sweep = tracker.find_sweep(arguments.sweep)
    stored = priced(tracker.results(sweep), config)
    if len(stored.cells) < sweep.cells:
        say(f"MLflow has {len(stored.cells)} of this sweep's {sweep.cells} cells ({sweep.status}).")
    if arguments.format == "json":
        show_json(result_rows(stored.cells))
    elif arguments.format == "csv":
        show_csv(result_rows(stored.cells))
    else:
        print_results(stored)
    return 0
