"""List the sweeps in MLflow, newest first."""

from orchestrator.cli.arguments import Parser, store_of
from orchestrator.cli.output import print_json, print_table


def main(argv: list[str]) -> int:
    parser = Parser("list", __doc__)
    parser.add_format("table", "json")
    arguments = parser.parse(argv)
    sweeps = []
    if not (store := store_of(arguments)).absent:
        from orchestrator.results.tracking import Tracker

        sweeps = Tracker(store, create=False).sweeps(side_sweeps=True)
    if arguments.format == "json":
        print_json(sweeps)
    else:
        print_table({name: name for name in ("id", "name", "started", "status", "cells")}, sweeps)
    return 0
