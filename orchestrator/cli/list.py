"""List the sweeps in MLflow, newest first."""

from orchestrator.cli.arguments import Parser
from orchestrator.report.formats import sweep_rows
from orchestrator.store.location import locate_store
from orchestrator.terminal.tables import show_json, show_table


def main(argv: list[str]) -> int:
    parser = Parser("list", __doc__)
    parser.add_format("table", "json")
    arguments = parser.parse(argv)
    sweeps = []
    store = locate_store(arguments.config().output_dir)
    if not store.absent:
        from orchestrator.store.tracking import Tracker

        sweeps = Tracker(store, create=False).all_sweeps()
    if arguments.format == "json":
        show_json(sweep_rows(sweeps))
    else:
        show_table(
            {
                "id": [sweep.id for sweep in sweeps],
                "name": [sweep.name for sweep in sweeps],
                "started": [sweep.started for sweep in sweeps],
                "status": [sweep.status for sweep in sweeps],
                "cells": [sweep.cells for sweep in sweeps],
            }
        )
    return 0
