"""Store another tool's results as a sweep in MLflow, and print its id. Each setup is a backend."""

from pathlib import Path

from orchestrator.cli.arguments import Parser
from orchestrator.store.location import IMPORTED
from orchestrator.terminal import say, show
from orchestrator.text import counted
from orchestrator.workflows.importing import read_backends, store_imported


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
    results = read_backends(paths, arguments.backend, arguments.model)
    sweep_id = store_imported(results, arguments.name, config)
    runs = sum(result.rounds or 0 for result in results)
    say(f"Imported {counted(len(results), 'cell')} from {counted(runs, 'run')}.")
    show(sweep_id)
    return 0
