"""Print a sweep's results, one row for each cell."""

import sys

from orchestrator.cli.arguments import Parser
from orchestrator.cli.output import print_csv, print_json, print_results
from orchestrator.results.store import existing_store


def main(argv: list[str]) -> int:
    parser = Parser("export", __doc__)
    parser.add_optional_sweep("latest", "latest")
    parser.add_format("table", "json", "csv")
    arguments = parser.parse(argv)
    store = existing_store(arguments.config().output_dir)

    from orchestrator.results.tracking import Tracker

    tracker = Tracker(store, create=False)
    sweep = tracker.find_sweep(arguments.sweep)
    stored = tracker.results(sweep)
    rows = stored.cells
    if len(rows) < sweep["cells"]:
        print(
            f"MLflow has {len(rows)} of this sweep's {sweep['cells']} cells ({sweep['status']}).",
            file=sys.stderr,
        )
    if arguments.format == "table":
        print_results(stored)
    else:
        (print_json if arguments.format == "json" else print_csv)(rows)
    return 0
