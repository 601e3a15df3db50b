"""Store another tool's results as a sweep in MLflow, and print its id."""

import sys
from pathlib import Path

from orchestrator.cli.arguments import Parser
from orchestrator.config.compose import compose
from orchestrator.redaction import Redactor
from orchestrator.results.fields import blank_row
from orchestrator.results.foreign import read_results
from orchestrator.results.store import writable_store


def main(argv: list[str]) -> int:
    parser = Parser("import", __doc__)
    parser.add_argument("path", metavar="PATH", type=Path, help="a result file, or a folder of them")
    parser.add_argument("--backend", help="what was measured, such as vllm@0.8.4 (default: the name of PATH)")
    parser.add_argument("--name", default="imported", help="the sweep's name")
    arguments = parser.parse(argv)
    rows, passed_over = read_results(arguments.path.expanduser().absolute(), arguments.backend)
    rows = Redactor().data(rows)
    for line in passed_over:
        print(line, file=sys.stderr)
    store = writable_store(compose(arguments.overrides, arguments.catalog).output_dir)

    from orchestrator.results.journal import new_sweep_id
    from orchestrator.results.records import Stored
    from orchestrator.results.tracking import Tracker

    tracker, sweep_id, results = Tracker(store, create=True), new_sweep_id(), blank_row({})
    backends = list(dict.fromkeys(row["backend"] for row in rows))
    parent_id = tracker.start_sweep(sweep_id, arguments.name, backends, len(rows), {})
    for index, row in enumerate(rows):
        params = {key: value for key, value in row.items() if key not in results}
        run_id = tracker.start_cell(
            parent_id, sweep_id, index, f"{row['backend']} in={row['input_len']}", params
        )
        tracker.finish_cell(run_id, params, row, [], {})
    tracker.end_sweep(parent_id, "FINISHED", Stored(rows))
    print(f"Imported {len(rows)} cells from {sum(row['rounds'] for row in rows)} runs.", file=sys.stderr)
    print(sweep_id)
    return 0
