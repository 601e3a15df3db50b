"""List the sweeps in MLflow, newest first."""

from orchestrator.cli.arguments import Parser
from orchestrator.cli.output import print_json, print_table
from orchestrator.results.store import locate_store


def main(argv: list[str]) -> int:
    parser = Parser("list", __doc__)
    parser.add_format("table", "json")
    arguments = parser.parse(argv)
    sweeps = []
    if not (store := locate_store(arguments.config().output_dir)).absent:
        from orchestrator.results.tracking import Tracker

        sweeps = Tracker(store, create=False).sweeps(side_sweeps=True)
    if arguments.format == "json":
        print_json(sweeps)
    else:
        print_table({name: name for name in ("id", "name", "started", "status", "cells")}, sweeps)
    return 0
