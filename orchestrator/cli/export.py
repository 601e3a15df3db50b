"""Print a sweep's results, one row for each cell."""

import sys

from orchestrator.cli.arguments import Parser, existing_store_of
from orchestrator.cli.output import print_csv, print_json, print_results


def main(argv: list[str]) -> int:
    parser = Parser("export", __doc__)
    parser.add_argument("sweep", metavar="SWEEP", help="an id from `list`, `latest` or `previous`")
    parser.add_format("table", "json", "csv")
    arguments = parser.parse(argv)
    store = existing_store_of(arguments)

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
