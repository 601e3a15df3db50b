"""Store another tool's results as a sweep in MLflow, and print its id. Each PATH is one backend."""

import sys
from pathlib import Path

from orchestrator.analysis.conclusions import conclusions
from orchestrator.analysis.findings import annotate
from orchestrator.analysis.pairing import snapped
from orchestrator.analysis.policy import policy_for
from orchestrator.cli.arguments import Parser
from orchestrator.errors import UsageError
from orchestrator.redaction import Redactor
from orchestrator.results.fields import Row
from orchestrator.results.foreign import read_results
from orchestrator.results.store import IMPORTED, writable_store
from orchestrator.text import counted


def main(argv: list[str]) -> int:
    parser = Parser("import", __doc__)
    parser.add_argument("path", metavar="PATH", help="a result file, or a folder of them; more may follow")
    parser.add_argument("--backend", help="what was measured, such as vllm@0.8.4 (default: the name of PATH)")
    parser.add_argument(
        "--model", help="in place of the files' own, as to compare a model with its conversion"
    )
    parser.add_argument("--name", default=IMPORTED, help="the sweep's name")
    arguments = parser.parse(argv)
    paths = [
        arguments.path,
        *(word for word in arguments.overrides if "=" not in word or Path(word).exists()),
    ]
    arguments.overrides = [word for word in arguments.overrides if word not in paths]
    config = arguments.config()
    rows = annotate(Redactor().data(_read(paths, arguments.backend, arguments.model)))
    answer = conclusions(rows, policy_for(config.compare))
    store = writable_store(config.output_dir)
    from orchestrator.report.in_mlflow import present
    from orchestrator.results.journal import new_sweep_id
    from orchestrator.results.records import Stored
    from orchestrator.results.tracking import Tracker
    from orchestrator.results.whole_sweep import store_whole

    tracker, sweep_id = Tracker(store, create=True), new_sweep_id()
    store_whole(tracker, sweep_id, arguments.name, Stored(rows, conclusions=answer))
    if problem := present(tracker, sweep_id, config):
        print(Redactor().text(problem), file=sys.stderr)
    runs = sum(row["rounds"] for row in rows)
    print(f"Imported {counted(len(rows), 'cell')} from {counted(runs, 'run')}.", file=sys.stderr)
    print(sweep_id)
    return 0


def _read(paths: list[str], backend: str | None, model: str | None) -> list[Row]:
    rows: list[Row] = []
    for path in paths:
        found, passed_over = read_results(Path(path).expanduser().absolute(), backend)
        for line in passed_over:
            print(line, file=sys.stderr)
        if any(row["backend"] == found[0]["backend"] for row in rows):
            raise UsageError(
                f"two PATHs would both be the backend {found[0]['backend']}; give them different names and "
                "no --backend, or if they are repeats, put them in one folder"
            )
        if model and len({row["model"] for row in found}) > 1:
            raise UsageError(f"{path} has several models, which --model would merge; give each a PATH")
        rows += [row | {"model": model or row["model"]} for row in found]
    return snapped(rows)
