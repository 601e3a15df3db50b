"""Store another tool's results as a sweep in MLflow, and print its id."""

import sys
from pathlib import Path

from orchestrator.cli.arguments import Parser
from orchestrator.redaction import Redactor
from orchestrator.results.foreign import read_results
from orchestrator.results.store import IMPORTED, writable_store


def main(argv: list[str]) -> int:
    parser = Parser("import", __doc__)
    parser.add_argument("path", metavar="PATH", type=Path, help="a result file, or a folder of them")
    parser.add_argument("--backend", help="what was measured, such as vllm@0.8.4 (default: the name of PATH)")
    parser.add_argument("--name", default=IMPORTED, help="the sweep's name")
    arguments = parser.parse(argv)
    rows, passed_over = read_results(arguments.path.expanduser().absolute(), arguments.backend)
    rows = Redactor().data(rows)
    for line in passed_over:
        print(line, file=sys.stderr)
    config = arguments.config()
    store = writable_store(config.output_dir)

    from orchestrator.report.in_mlflow import present
    from orchestrator.results.journal import new_sweep_id
    from orchestrator.results.records import Stored
    from orchestrator.results.tracking import Tracker
    from orchestrator.results.whole_sweep import store_whole

    tracker, sweep_id = Tracker(store, create=True), new_sweep_id()
    store_whole(tracker, sweep_id, arguments.name, Stored(rows))
    if problem := present(tracker, sweep_id, config):
        print(Redactor().text(problem), file=sys.stderr)
    print(f"Imported {len(rows)} cells from {sum(row['rounds'] for row in rows)} runs.", file=sys.stderr)
    print(sweep_id)
    return 0
